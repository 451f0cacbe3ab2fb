"""`down`: stop this cluster's Ray on every host that can be reached, and confirm it."""

import contextlib
from dataclasses import dataclass, replace

from sshcluster.base.errors import AbortError
from sshcluster.base.model import Outcome
from sshcluster.cluster.engine.node import Node
from sshcluster.cluster.engine.parallel import connect, on_each
from sshcluster.cluster.notes import taken_down
from sshcluster.cluster.notes import workers as noted_workers
from sshcluster.cluster.notes.taken_down import TakenDown
from sshcluster.cluster.observe.observer import Depth
from sshcluster.cluster.observe.rehearse import learn_port
from sshcluster.cluster.plan.actions import Action, Policy, make_plan
from sshcluster.cluster.plan.describe import describe_action
from sshcluster.cluster.plan.quota import Quota
from sshcluster.cluster.reconcile.stop import Stopping, shut_down
from sshcluster.cluster.run import Run
from sshcluster.commands.running_jobs import confirm_losing_jobs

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
    keep_min_workers: bool = False


def down(run: Run, options: DownOptions) -> Outcome:
    head = run.head
    observer = run.observer
    hosts = options.hosts
    retry = run.spec.retry
    nodes = run.source.only([head.name, *hosts]) if hosts else run.source.listed
    reached = connect(nodes, replace(retry, deadline=min(retry.deadline, _PATIENCE_SECONDS)))
    learn_port(observer)
    workers = [node for node in reached if node is not head]
    releases = not hosts  # the workers that the source has supplied
    if options.keep_min_workers:
        seen = observer.survey(workers, Depth.PROCESSES)
        kept = [n for n in workers if not seen[n].health.needs_start][: run.spec.min_workers]
        nodes, workers = ([n for n in group if n not in kept] for group in (nodes, workers))
        releases = len(kept) == run.spec.min_workers
    removed = None  # until the head's list of workers has been read
    if head.is_reached:
        run.lock("down", options.dry_run)
        if not (options.yes or hosts):
            confirm_losing_jobs(run, "Stop the cluster", options.dry_run)
        with contextlib.suppress(AbortError):  # the others can still be stopped
            workers += (removed := [] if hosts else run.source.removed_workers())
    drains = bool(hosts) and options.drain and head.is_reached
    how = Stopping(options.workers_only or bool(hosts), options.all_ray, drains)
    if not options.dry_run:
        out = {node.name for node in nodes[1:]}
        out.update([taken_down.UNLISTED] if releases else [])
        noting = [head] if head.is_reached else workers
        on_each(noting, "stop", lambda node: _note(node, out if how.head_stays else None))

    def stop(node: Node) -> None:
        """Each node has a plan of its own, so that a slow one holds up no other."""
        seen = observer.observe(node, Depth.PROCESSES)
        plan = make_plan({node: seen}, {}, Policy.STOP_ALL, Quota(0, 0))
        if plan.actions[node] is Action.LEAVE:
            raise seen.error
        if options.dry_run:
            node.record(plan=tuple(describe_action(plan, node, node.spec, {}, how.all_ray)))
        else:
            shut_down(observer, node, how, seen)

    # The head first: an autoscaler left by `ray up` would start the workers again.
    head_is_stopped = head.is_reached and not how.head_stays and on_each([head], "stop", stop)
    on_each(workers, "stop", stop)
    if releases:
        run.source.release(stop, options.dry_run)
    if head_is_stopped and removed is not None and not options.dry_run:
        noted_workers.write(head, [])
    return run.reporter.outcome


def _note(node: Node, only: set[str] | None) -> None:
    if only is None:
        taken_down.write(node, TakenDown(cluster=True))
        return
    with node.tolerating():
        before = taken_down.read(node)
        taken_down.write(node, replace(before, workers=before.workers | only))
