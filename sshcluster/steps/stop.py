"""Ending this cluster's Ray on one node, and seeing that it has ended."""

from posixpath import dirname

from sshcluster import quoting
from sshcluster.cluster.node import Node
from sshcluster.cluster.session import Session
from sshcluster.errors import TransientError
from sshcluster.model import Finding, State
from sshcluster.observe import ownership
from sshcluster.probes.processes import Listener, Process, Snapshot, send_signal
from sshcluster.probes.session_files import mark_script
from sshcluster.threads import Deadline

_GOODBYE_SECONDS = 3
_STOP_SECONDS = 20


def _doomed(
    session: Session, node: Node, snapshot: Snapshot, all_ray: bool, sessions: set[str]
) -> list[Process]:
    if all_ray:
        return ownership.all_ray(snapshot)
    return ownership.owned(snapshot, session.claim(node), sessions)


def plan_stop(session: Session, node: Node, all_ray: bool) -> None:
    processes = _doomed(session, node, node.snapshot(), all_ray, set())
    daemons = [str(process) for process in processes if process.name in ("raylet", "gcs_server")]
    among = f", among them {' and '.join(daemons)}" if daemons else ""
    line = f"end {len(processes)} Ray processes{among}" if processes else "nothing to stop"
    node.update(plan=(*node.report.plan, line))


def stop_ray(session: Session, node: Node, head_stays: bool, all_ray: bool = False) -> Snapshot:
    """Returns the snapshot in which its processes were gone and their ports free."""
    sessions: set[str] = set()
    ports: set[Listener] = set()
    deadline = Deadline(_STOP_SECONDS)
    while True:
        snapshot = node.snapshot()
        processes = _doomed(session, node, snapshot, all_ray, sessions)
        held = ports.intersection(snapshot.listeners)
        shell = node.runtime.current() if processes or held else None
        if shell is None:
            break
        if deadline.passed:
            left = [*map(str, processes), *(f"port {listener.port}" for listener in held)]
            fix = (
                "A process that outlives SIGKILL is stuck in the kernel: check its disks, "
                "or reboot."
            )
            raise TransientError("stop", "its Ray is still there after SIGKILL", fix, left[:8])
        node.update(state=State.UNKNOWN)
        node.log(f"ending {', '.join(map(str, processes))}")
        raylets = [raylet for raylet in ownership.raylets(processes) if not raylet.frozen]
        if head_stays and raylets and not ports:
            # A raylet that says goodbye is unlisted at once; a killed one haunts the list.
            send_signal(shell, "TERM", raylets, _GOODBYE_SECONDS)
        sessions |= ownership.sessions(processes)
        ports.update(snapshot.listeners_of(processes))
        send_signal(shell, "KILL", processes, 5)
    _close_sessions(session, node, snapshot, sessions, all_ray)
    node.update(state=State.STOPPED, node_id=None, address=None, cpus=None, gpus=None, memory=None)
    return snapshot


def shut_down(session: Session, node: Node, head_stays: bool, all_ray: bool) -> None:
    """Stop Ray and what it ran in, and name what goes on running."""
    node.say("stopping Ray")
    snapshot = stop_ray(session, node, head_stays, all_ray)
    others = ownership.other_clusters(snapshot, session.claim(node))
    left = [f"another Ray cluster ({other}) is still running here" for other in others]
    fix = "If it should go too, use its own file or name, or pass --all-ray."
    if not others:
        node.runtime.shut_down()
        if node.is_head and any(each.port == session.ray_port for each in snapshot.listeners):
            left = [f"port {session.ray_port} is held by something that is not this cluster"]
            fix = "`sshcluster verify` names its holder. Another user's Ray is theirs to stop."
    for message in left:
        session.note(Finding("other-cluster", "warning", (node.name,), message, fix, "stop"))


def retire(session: Session, nodes: list[Node], head_stays: bool, all_ray: bool = False) -> None:
    """Stop workers that the cluster goes on without."""

    def stop(node: Node) -> None:
        shut_down(session, node, head_stays, all_ray)
        listed = node in session.workers
        node.update(state=State.FAILED if node.failed else State.SPARE if listed else State.STOPPED)

    with session.optional(nodes):
        session.step("stop", [node for node in nodes if node.facts], stop)


def _close_sessions(
    session: Session, node: Node, snapshot: Snapshot, sessions: set[str], all_ray: bool
) -> None:
    """Mark its sessions for `clean`, and drop the note that would make address="auto" hang."""
    claim = session.claim(node)
    in_use = ownership.sessions(ownership.all_ray(snapshot))
    marks = "" if all_ray else mark_script(sessions, session.spec.identity)
    if (all_ray or claim.is_head_address(snapshot.last_address)) and snapshot.last_address:
        sessions = sessions | {snapshot.last_session}
    script = marks + "".join(
        f"cd {quoting.quote(dirname(folder))} && [ session_latest -ef {quoting.quote(folder)} ]"
        " && rm -f ray_current_cluster\n"
        for folder in sessions - in_use
    )
    if script and (shell := node.runtime.current()):
        shell.ask(script, node.timeouts.probe)
