"""Ending this cluster's Ray on one node, and seeing that it has ended."""

import contextlib
import time
from dataclasses import dataclass
from posixpath import dirname

from sshcluster import quoting
from sshcluster.engine.node import Node
from sshcluster.errors import TransientError
from sshcluster.model import State
from sshcluster.observe import ownership
from sshcluster.observe.judge import Health, Observation
from sshcluster.observe.observer import Depth, Observer
from sshcluster.probes.processes import Listener, Snapshot, send_signal
from sshcluster.probes.session_files import mark_script
from sshcluster.threads import Deadline

_GOODBYE_SECONDS = 3
_STOP_SECONDS = 20


@dataclass(frozen=True)
class Stopping:
    head_stays: bool
    all_ray: bool = False  # all of this user's, not only this cluster's
    drain: bool = False


def stop_ray(
    observer: Observer, node: Node, how: Stopping, seen: Observation | None = None
) -> Snapshot:
    """Returns the snapshot in which its processes were gone and their ports free.

    `seen` is a look that has just been taken, and saves one.
    """
    if how.drain:
        _drain(observer, node)
    sessions: set[str] = set()
    ports: set[Listener] = set()
    claim, deadline = observer.claim(node), Deadline(_STOP_SECONDS)
    while True:
        snapshot, seen = (seen or observer.processes(node)).snapshot, None
        ours = ownership.owned(snapshot, claim, sessions)
        processes = ownership.all_ray(snapshot) if how.all_ray else ours
        held = ports.intersection(snapshot.listeners)
        if not (processes or held):
            break
        if deadline.passed:
            left = [*map(str, processes), *(f"port {listener.port}" for listener in held)]
            fix = "What outlives SIGKILL is stuck in the kernel: check its disks, or reboot."
            raise TransientError("stop", "its Ray is still there after SIGKILL", fix, left[:8])
        if (shell := node.runtime.current()) is None:
            continue
        node.record(state=State.UNKNOWN)
        node.log(f"ending {', '.join(map(str, processes))}")
        raylets = [raylet for raylet in ownership.raylets(processes) if not raylet.frozen]
        if how.head_stays and raylets and not ports:
            # A raylet that says goodbye is unlisted at once; a killed one haunts the list.
            send_signal(shell, "TERM", raylets, _GOODBYE_SECONDS)
        sessions |= ownership.sessions(processes)
        ports.update(snapshot.listeners_of(processes))
        send_signal(shell, "KILL", processes, 5)
    _close_sessions(node, claim, snapshot, sessions, how.all_ray)
    node.record(state=State.STOPPED, node_id=None, address=None, cpus=None, gpus=None, memory=None)
    return snapshot


def shut_down(
    observer: Observer, node: Node, how: Stopping, seen: Observation | None = None
) -> None:
    """Stop Ray and what it ran in, and name what goes on running."""
    node.say("stopping Ray")
    snapshot = stop_ray(observer, node, how, seen)
    others = ownership.other_clusters(snapshot, observer.claim(node))
    for other in others:
        fix = "If it should go too, use its own file or name, or pass --all-ray."
        node.warn("other-cluster", f"another Ray cluster ({other}) is still running here", fix)
    if not others:
        node.runtime.shut_down()
        if node.is_head and any(each.port == observer.port for each in snapshot.listeners):
            message = f"port {observer.port} is held by something that is not this cluster"
            fix = "`sshcluster verify` names its holder. Another user's Ray is theirs to stop."
            node.warn("other-cluster", message, fix)
    node.say("stopped")


def _drain(observer: Observer, node: Node) -> None:
    """Lets a worker's tasks finish: a draining raylet takes no new work, and leaves once idle."""
    if (seen := observer.observe(node, Depth.LISTING)).health is Health.UNKNOWN:
        node.warn("drain", f"its tasks were not waited for: {seen.error.message}", seen.error.fix)
    if (listed := seen.verdict.listed) is None:
        return
    node.say("draining")
    # With no answer from Ray, or a Ray that cannot drain, there is nothing to wait for.
    with contextlib.suppress(TransientError):
        prover, deadline = observer.prover(), Deadline(node.timeouts.drain)
        if not prover.drain(listed.node_id):
            return
        while any(each.alive and each.node_id == listed.node_id for each in prover.nodes()):
            if deadline.passed:
                message = f"its work was ended after {deadline.seconds:g} s of draining"
                node.warn("drain", message, "Raise provider.sshcluster.timeouts.drain.")
                return
            time.sleep(0.3)


def _close_sessions(
    node: Node, claim: ownership.Claim, snapshot: Snapshot, sessions: set[str], all_ray: bool
) -> None:
    """Mark its sessions for `clean`, and drop the note that would make address="auto" hang."""
    in_use = ownership.sessions(ownership.all_ray(snapshot))
    marks = "" if all_ray else mark_script(sessions, claim.identity)
    if (all_ray or claim.is_head_address(snapshot.last_address)) and snapshot.last_address:
        sessions = sessions | {snapshot.last_session}
    script = marks + "".join(
        f"cd {quoting.quote(dirname(folder))} && [ session_latest -ef {quoting.quote(folder)} ]"
        " && rm -f ray_current_cluster\n"
        for folder in sessions - in_use
    )
    if script and (shell := node.runtime.current()):
        shell.ask(script)
