"""`down`: stop this cluster's Ray on every host that can be reached, and confirm it."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace

from sshcluster.commands.context import Run
from sshcluster.commands.running_jobs import confirm_losing_jobs
from sshcluster.engine.node import Node
from sshcluster.engine.parallel import connect, on_each
from sshcluster.model import Outcome
from sshcluster.notes import taken_down
from sshcluster.notes import workers as noted_workers
from sshcluster.notes.taken_down import TakenDown
from sshcluster.observe.observer import Depth
from sshcluster.observe.rehearse import learn_port
from sshcluster.plan.actions import Action, Policy, make_plan
from sshcluster.plan.describe import describe_action
from sshcluster.plan.quota import Quota
from sshcluster.steps.stop import Stopping, shut_down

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
    head, observer, hosts, retry = run.head, run.observer, options.hosts, run.spec.retry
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
    if head.is_reached:
        run.lock("down", options.dry_run)
        if not (options.yes or hosts):
            confirm_losing_jobs(run, "Stop the cluster", options.dry_run)
        workers += [] if hosts else run.source.removed_workers()
    drains = bool(hosts) and options.drain and head.is_reached
    how = Stopping(options.workers_only or bool(hosts), options.all_ray, drains)
    if not options.dry_run:
        out = {node.name for node in nodes[1:]}
        out.update([taken_down.UNLISTED] if releases else [])
        noting = [head] if head.is_reached else workers
        on_each(noting, "stop", lambda node: _note(node, out if how.head_stays else None))

    def stop(nodes: Sequence[Node], extra: Collection[Node] = ()) -> Collection[Node]:
        seen = observer.survey(nodes, Depth.PROCESSES, optional=extra)
        plan = make_plan(seen, {}, Policy.STOP_ALL, Quota(0, 0))
        for node in nodes if options.dry_run else ():
            node.record(plan=tuple(describe_action(plan, node, node.spec, {}, how.all_ray)))
        doomed = [] if options.dry_run else plan.nodes(Action.STOP)
        return on_each(doomed, "stop", lambda n: shut_down(observer, n, how, seen[n]), None, extra)

    # The head first: an autoscaler left by `ray up` would start the workers again.
    head_is_stopped = head.is_reached and not how.head_stays and stop([head])
    stop(workers)
    if releases:
        run.source.release(lambda supplied: stop(supplied, supplied), options.dry_run)
    if head_is_stopped:
        noted_workers.write(head, [])
    return run.reporter.outcome


def _note(node: Node, only: set[str] | None) -> None:
    if only is None:
        taken_down.write(node, TakenDown(cluster=True))
        return
    with node.tolerating():
        before = taken_down.read(node)
        taken_down.write(node, replace(before, workers=before.workers | only))
