"""Proof that a node has joined: Ray lists its raylet, exactly once, and it runs a task."""

import time
from collections.abc import Sequence

from sshcluster.checks import network
from sshcluster.cluster.node import Node
from sshcluster.cluster.session import Session
from sshcluster.errors import HostError, LinkLostError, TransientError, UnreachableError
from sshcluster.model import State
from sshcluster.observe import ownership
from sshcluster.probes.host import OPEN, reach
from sshcluster.probes.processes import Process, Snapshot
from sshcluster.probes.prover import PROCESS_NAME, NoAnswerError, RayNode
from sshcluster.threads import Deadline

_POLL_SECONDS = 0.5
# A task that takes longer than this is worth a look at the network.
_SUSPICIOUS_SECONDS = 5
SEE_LOGS = "Look at its Ray logs, in Ray's temp dir under session_latest/logs."
_FAILED_LOOKS = ("processes", "shell", "timeout")  # these say nothing about the node's Ray


class NotRunningError(TransientError):
    """The node has no raylet of this cluster."""


def prove(
    session: Session, node: Node, may_be_starting: bool = False, settled: bool = False
) -> None:
    """Mark the node joined, or raise why it is not.

    `settled` is for a node that was started long ago: it is listed now or not at all.
    """
    deadline = Deadline(node.timeouts.join)
    listed = _wait_until_listed(
        session, node, Deadline(0) if settled else deadline, may_be_starting
    )
    node.say("running a task")
    if settled and node.is_head:
        _send_tasks_ahead(session)
    deadline = Deadline(node.timeouts.join)
    while True:
        try:
            if session.prover().runs_task(listed.node_id, min(_SUSPICIOUS_SECONDS, deadline.left)):
                break
        except TransientError as error:
            if error.check == "ray":
                check_still_running(session, node)
                _check_ports(session, node)
            raise
        check_still_running(session, node)
        _check_ports(session, node)
        if deadline.passed:
            message = (
                f"Ray lists it, but a task pinned to it had not run after {deadline.seconds:g} s"
            )
            raise TransientError("task", message, SEE_LOGS)
    resources = listed.resources
    node.update(
        state=State.JOINED,
        node_id=listed.node_id,
        address=listed.address,
        cpus=resources.get("CPU", 0),
        gpus=resources.get("GPU", 0),
        memory=int(resources.get("memory", 0)),
    )
    node.say("joined")


def check_still_running(session: Session, node: Node, in_ray: bool = False) -> None:
    """Raises unless the very raylet that was proven runs, and on the head the GCS too."""
    assert node.raylet is not None
    ours = session.processes(node)
    daemons = {
        "raylet": [p for p in ours if (p.pid, p.started) == (node.raylet.pid, node.raylet.started)]
    }
    if node.is_head:
        daemons["GCS"] = [process for process in ours if process.name == "gcs_server"]
    for name, found in daemons.items():
        if not found or found[0].frozen:
            raise TransientError(
                "join", f"its {name} {'is frozen' if found else 'has died'}", SEE_LOGS
            )
    listing = session.prover().nodes() if in_ray else ()
    if in_ray and not any(each.alive and each.node_id == node.report.node_id for each in listing):
        raise TransientError("join", "it joined, but Ray has since lost it", SEE_LOGS)


def _send_tasks_ahead(session: Session) -> None:
    """The workers' turn comes after the head's, and their tasks can be starting meanwhile."""
    addresses = {a for node in session.workers if node.facts for a in node.facts.addresses}
    for listed in session.prover().nodes():
        if listed.alive and listed.address in addresses:
            session.prover().runs_task(listed.node_id, 0)


def find_healthy(session: Session, nodes: Sequence[Node]) -> list[Node]:
    """Those that are joined as they are. One that cannot be judged fails: unknown is not dead."""

    def look(node: Node) -> None:
        try:
            prove(session, node, settled=True)
        except (LinkLostError, UnreachableError):
            raise
        except HostError as error:
            is_heads_fault = isinstance(error, NoAnswerError) and not node.is_head
            if is_heads_fault or error.check in _FAILED_LOOKS:
                raise
            node.log(f"needs a restart: {error.message}")

    for node in set(nodes) - set(session.step("status", nodes, look)):
        node.update(state=State.UNKNOWN)
    return [node for node in nodes if node.is_joined]


def _wait_until_listed(
    session: Session, node: Node, deadline: Deadline, may_be_starting: bool
) -> RayNode:
    while True:
        snapshot, ours = session.observe(node)
        raylets = ownership.raylets(ours)
        if len(raylets) > 1:
            fix = "Call `ray start` once in the start commands; `sshcluster up` restarts it."
            raise TransientError("join", f"it runs {len(raylets)} raylets, not one", fix)
        if raylets and raylets[0].frozen:
            raise TransientError(
                "join", "its raylet is frozen", "`sshcluster up --no-restart` restarts it."
            )
        if raylets:
            may_be_starting = False
            mine, strays = match_listing(snapshot, raylets[0], session.prover().nodes())
            # On a shared machine, a stray may be a neighbour that has just been ended.
            if len(mine) == 1 and (node.spec.shares_host or not strays):
                node.raylet = raylets[0]
                return mine[0]
            message = (
                "Ray lists it more than once"
                if mine
                else "its raylet runs, but Ray does not list it"
            )
            problem = TransientError("join", message, SEE_LOGS)
        else:
            fix = "The start commands have to start Ray as the user who logs in. " + SEE_LOGS
            problem = NotRunningError(
                "join", "the start commands ended, but no raylet is running", fix
            )
        if deadline.passed or not (raylets or may_be_starting):
            raise problem
        time.sleep(_POLL_SECONDS)


def match_listing(
    snapshot: Snapshot, raylet: Process, listing: Sequence[RayNode]
) -> tuple[list[RayNode], list[RayNode]]:
    """Ray's live entries for this raylet, and those at its address that no raylet stands behind."""
    here = [n for n in listing if n.alive and n.address == raylet.option("--node_ip_address")]
    own_ports = {listener.port for listener in snapshot.listeners_of([raylet])}
    open_ports = {listener.port for listener in snapshot.listeners}
    return [n for n in here if n.port in own_ports], [n for n in here if n.port not in open_ports]


def _check_ports(session: Session, node: Node) -> None:
    """Try the ports that Ray is really listening on, in both directions. A restart opens none."""
    head = session.head
    for source, target in ((head, node), (node, head)) if node is not head else ():
        snapshot, ours = session.observe(target)
        for raylet in ownership.raylets(ours)[:1]:
            address = raylet.option("--node_ip_address") or ""
            low, high = (int(raylet.option(f"--{end}_worker_port") or 0) for end in ("min", "max"))
            own = _public_ports(snapshot, [raylet], address)
            workers = [p for p in ours if PROCESS_NAME in p.argv or p.name.startswith("ray::")]
            theirs = [p for p in _public_ports(snapshot, workers, address) if low <= p <= high][:8]
            outcomes = reach(source.host, [(address, port) for port in own + theirs])
            # A worker process that has just exited refuses connections too.
            still = set(_public_ports(node_now := target.snapshot(), node_now.processes, address))
            blocked = {p: why for (_, p), why in outcomes.items() if why != OPEN and p in still}
            if blocked:
                way = "to head" if target is head else "from head"
                worker_range = None if blocked.keys() & own else f"{low}-{high}"
                found = network.blocked_ports(node.name, way, worker_range, address, blocked)
                raise HostError(found.check, found.message, found.fix, found.output)


def _public_ports(snapshot: Snapshot, processes: Sequence[Process], address: str) -> list[int]:
    listeners = snapshot.listeners_of(processes)
    return sorted({each.port for each in listeners if each.address in ("0.0.0.0", "::", address)})
