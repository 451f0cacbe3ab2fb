"""`down`: stop this cluster's Ray on every host that can be reached, and confirm it."""

from dataclasses import dataclass, replace

from sshcluster.cluster import ownership, roster
from sshcluster.cluster.jobs import confirm_losing_jobs
from sshcluster.cluster.lock import ClusterLock
from sshcluster.cluster.node import Node
from sshcluster.cluster.session import Session
from sshcluster.cluster.status import learn_port
from sshcluster.cluster.stop import plan_stop, stop_ray
from sshcluster.errors import AbortError
from sshcluster.model import Finding, Outcome

# A host that is off should not keep the user waiting as long as `up` would wait for it.
_PATIENCE_SECONDS = 10


@dataclass(frozen=True)
class DownOptions:
    yes: bool = False
    workers_only: bool = False
    all_ray: bool = False
    dry_run: bool = False


def down(session: Session, options: DownOptions) -> Outcome:
    head, policy = session.head, session.spec.retry
    briefly = replace(policy, deadline=min(policy.deadline, _PATIENCE_SECONDS))
    session.connect(session.nodes, briefly)
    learn_port(session)
    if head.facts:
        lock = ClusterLock(session, "down")
        if not options.dry_run and not session.step("lock", [head], lambda _: lock.hold()):
            raise AbortError
        if not options.yes:
            confirm_losing_jobs(session, "Stop the cluster", options.dry_run)
        roster.connect_removed(session)

    def stop(node: Node) -> None:
        if options.dry_run:
            plan_stop(session, node, options.all_ray)
            return
        node.say("stopping Ray")
        snapshot = stop_ray(session, node, options.workers_only, options.all_ray)
        node.runtime.shut_down()
        for other in ownership.other_clusters(snapshot, session.claim(node)):
            message = f"another Ray cluster ({other}) is still running here"
            fix = "If it should go too, use its own file or name, or pass --all-ray."
            session.note(Finding("other-cluster", "warning", (node.name,), message, fix, "stop"))
        node.say("stopped")

    # The head first: an autoscaler left by `ray up` would start the workers again.
    session.step("stop", [head] if head.facts and not options.workers_only else [], stop)
    session.step("stop", [node for node in session.nodes[1:] if node.facts], stop)
    if head.facts and not head.failed and not options.dry_run:
        roster.remember(session, [], options.workers_only)
    asked = [
        node for node in session.nodes if node.facts or node.is_head or node in session.workers
    ]
    return Outcome.FAILED if any(node.failed for node in asked) else Outcome.OK
