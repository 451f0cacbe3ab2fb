"""`down`: stop this cluster's Ray on every host that can be reached, and confirm it."""

from dataclasses import dataclass, replace

from sshcluster.cluster import intent, roster
from sshcluster.cluster.drain import drain
from sshcluster.cluster.intent import Intent
from sshcluster.cluster.lock import ClusterLock
from sshcluster.cluster.node import Node
from sshcluster.cluster.pool import supply
from sshcluster.cluster.rehearse import learn_port
from sshcluster.cluster.running_jobs import confirm_losing_jobs
from sshcluster.cluster.session import Session
from sshcluster.cluster.stop import plan_stop, shut_down
from sshcluster.model import Outcome

# A host that is off should not keep the user waiting as long as `up` would wait for it.
_PATIENCE_SECONDS = 10


@dataclass(frozen=True)
class DownOptions:
    yes: bool = False
    workers_only: bool = False
    all_ray: bool = False
    dry_run: bool = False
    hosts: tuple[str, ...] = ()  # only these workers
    drain: bool = True


def down(session: Session, options: DownOptions) -> Outcome:
    head, policy = session.head, session.spec.retry
    briefly = replace(policy, deadline=min(policy.deadline, _PATIENCE_SECONDS))
    head_stays = options.workers_only or bool(options.hosts)
    if options.hosts:
        session.focus(options.hosts)
    session.connect(session.nodes, briefly)
    learn_port(session)
    if head.facts:
        lock = ClusterLock(session, "down")
        if not options.dry_run:
            session.on_head("lock", lock.hold)
        if not (options.yes or options.hosts):
            confirm_losing_jobs(session, "Stop the cluster", options.dry_run)
        if not options.hosts:
            roster.connect_removed(session)
    if not options.dry_run:
        _note_intent(session, head_stays, [supply.POOL] * options.workers_only)

    def stop(node: Node) -> None:
        if options.dry_run:
            plan_stop(session, node, options.all_ray)
            return
        if options.hosts and options.drain and head.facts:
            drain(session, node)
        shut_down(session, node, head_stays, options.all_ray)
        node.say("stopped")

    # The head first: an autoscaler left by `ray up` would start the workers again.
    session.step("stop", [head] if head.facts and not head_stays else [], stop)
    session.step("stop", [node for node in session.nodes[1:] if node.facts], stop)
    if not options.hosts:
        supply.withdraw(session, stop, options.dry_run)
    if head.facts and not (head.failed or head_stays or options.dry_run):
        roster.forget(session)
    asked = [
        node for node in session.nodes if node.facts or node.is_head or node in session.workers
    ]
    return Outcome.FAILED if any(node.failed for node in asked) else Outcome.OK


def _note_intent(session: Session, head_stays: bool, also_out: list[str]) -> None:
    def note(node: Node) -> None:
        with session.tolerating(node):
            before = intent.read(session, node)
            out = before.out.union((worker.name for worker in session.workers), also_out)
            intent.write(
                session, node, Intent(before.down, out) if head_stays else Intent(down=True)
            )

    reached = [node for node in session.nodes if node.facts]
    session.step("stop", reached[:1] if session.head.facts else reached, note)
