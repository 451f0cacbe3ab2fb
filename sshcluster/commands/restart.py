"""`restart`: stop and rejoin some workers, and leave the others alone. `watch` repairs with it."""

from collections.abc import Sequence

from sshcluster.cluster import intent, roster
from sshcluster.cluster.drain import drain
from sshcluster.cluster.intent import Intent
from sshcluster.cluster.join import find_healthy, prove
from sshcluster.cluster.lock import ClusterLock
from sshcluster.cluster.node import Node
from sshcluster.cluster.preflight import preflight
from sshcluster.cluster.provision import Provisioning, provision
from sshcluster.cluster.rehearse import learn_port
from sshcluster.cluster.session import Session, sound
from sshcluster.cluster.start import start_workers
from sshcluster.cluster.stop import retire
from sshcluster.cluster.tokens import share_token
from sshcluster.errors import AbortError, not_running
from sshcluster.model import Outcome


def restart(session: Session, hosts: Sequence[str], drain_first: bool) -> Outcome:
    workers, lock = take_hold(session, hosts, "restart")
    wanted = intent.of_cluster(session)
    intent.write(session, session.head, Intent(out=wanted.out - {node.name for node in workers}))
    session.step("lock", workers, lambda node: intent.write(session, node, Intent()))
    _rejoin(session, workers, lock, drain_first)
    return _outcome(session)


def repair(session: Session, hosts: Sequence[str]) -> Outcome:
    """Everything is looked at again under the lock: a person may have acted meanwhile."""
    workers, lock = take_hold(session, hosts, "watch")
    wanted = intent.of_cluster(session)
    retire(session, roster.connect_removed(session), head_stays=True)
    allowed: list[Node] = []

    def consult(node: Node) -> None:
        if not (wanted.excludes(node) or intent.read(session, node).excludes(node)):
            allowed.append(node)

    session.step("status", workers, consult)
    find_healthy(session, allowed)
    _rejoin(session, [n for n in sound(allowed) if not n.is_joined], lock, False)
    return _outcome(session)


def take_hold(
    session: Session, hosts: Sequence[str], command: str
) -> tuple[list[Node], ClusterLock]:
    head = session.head
    session.focus(hosts)
    reached = session.connect(session.nodes)
    if head not in reached:
        raise AbortError
    lock = ClusterLock(session, command)
    session.on_head("lock", lock.hold)
    if command == "watch" and intent.of_cluster(session).down:
        raise AbortError
    learn_port(session)
    session.on_head("status", lambda: _prove_head(session))
    session.head_address = head.report.address
    return reached[1:], lock


def _prove_head(session: Session) -> None:
    if not session.raylets(session.head):
        raise not_running()
    prove(session, session.head, settled=True)


def check_beside_head(session: Session, workers: Sequence[Node]) -> None:
    """The head is at work: it is measured for comparison, and its own faults only warn."""
    with session.optional([session.head]):
        preflight(session, [session.head, *sound(workers)], setup_has_run=True)
    share_token(session, sound(workers))


def _rejoin(session: Session, workers: list[Node], lock: ClusterLock, drain_first: bool) -> None:
    if workers:
        provision(session, workers, Provisioning())
        check_beside_head(session, workers)
        session.on_head("lock", lock.hold)
    roster.remember(session, head_stays=True)
    session.step("drain", sound(workers) if drain_first else [], lambda node: drain(session, node))
    start_workers(session, sound(workers))


def _outcome(session: Session) -> Outcome:
    return Outcome.FAILED if any(node.failed for node in session.workers) else Outcome.OK
