"""`down`: stop this cluster's Ray on every host that can be reached, and confirm it."""

import contextlib
import time
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial

from sshcluster.base.errors import AbortError, HostError
from sshcluster.base.model import Outcome, RetryPolicy
from sshcluster.cluster.engine.node import Node
from sshcluster.cluster.engine.parallel import briefly, connect, on_each, on_one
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
from sshcluster.commands.running_jobs import JobGuard
from sshcluster.features.keep_alive.install import pause_keeper


@dataclass(frozen=True)
class DownOptions:
    yes: bool = False
    workers_only: bool = False
    all_ray: bool = False
    dry_run: bool = False
    hosts: tuple[str, ...] = ()  # only these workers
    seconds: float | None = None  # after which those rejoin
    drain: bool = True
    keep_min_workers: bool = False
    forget: tuple[str, ...] = ()  # workers that have left the file, and are gone for good


def down(run: Run, options: DownOptions) -> Outcome:
    head = run.head
    retry = briefly(run.spec.retry)
    nodes = run.source.only([head.name, *options.hosts]) if options.hosts else run.source.listed
    workers = [node for node in connect(nodes, retry) if node is not head]
    learn_port(run.observer)
    kept = _kept_workers(run, workers) if options.keep_min_workers else []
    workers = [node for node in workers if node not in kept]
    needs_supplied = options.keep_min_workers and len(kept) < run.spec.min_workers
    releases_supplied = not (options.hosts or needs_supplied)
    if head.is_reached:
        run.lock("down", options.dry_run)
        workers += _removed_workers(run, options, retry)
        if options.dry_run or not (options.yes or options.hosts):
            JobGuard(run, "Stop the cluster", options.dry_run).confirm()
    drains = bool(options.hosts) and options.drain and head.is_reached
    how = Stopping(options.workers_only or bool(options.hosts), options.all_ray, drains)
    if not options.dry_run:
        out = {node.name for node in nodes[1:] if node not in kept}
        out.update([taken_down.UNLISTED] if releases_supplied else [])
        noting = [head] if head.is_reached else workers
        on_each(noting, "stop", partial(_note, out if how.head_stays else None, options.seconds))

    stop = partial(_stop, run, how, options)
    # The head first: an autoscaler left by `ray up` would start the workers again.
    if head.is_reached and not how.head_stays:
        on_each([head], "stop", stop)
    stopped = on_each(workers, "stop", stop)
    if releases_supplied:
        run.source.release(stop, options.dry_run)
    if head.is_reached and not options.dry_run:
        with head.tolerating():
            noted_workers.update(head, may_run=(), stopped={node.name for node in stopped})
    return run.reporter.outcome


def _kept_workers(run: Run, workers: Sequence[Node]) -> list[Node]:
    seen = run.observer.survey(workers, Depth.PROCESSES)
    return [node for node in workers if not seen[node].health.needs_start][: run.spec.min_workers]


def _removed_workers(run: Run, options: DownOptions, retry: RetryPolicy) -> list[Node]:
    """One that cannot be reached is an error, as it is for a listed worker: its Ray may run."""
    head = run.head

    def forget() -> None:
        if unknown := set(options.forget) - {node.name for node in noted_workers.removed(head)}:
            message = f"{', '.join(sorted(unknown))} is not a worker that has left the file"
            raise HostError("usage", message, "Take it out of the file first, and check its name.")
        if not options.dry_run:
            noted_workers.update(head, may_run=(), stopped=options.forget)

    if options.forget:
        on_one(head, "connect", forget)
    with contextlib.suppress(AbortError):  # the listed workers can still be stopped
        return [] if options.hosts else run.source.removed_workers(options.dry_run, retry)
    return []


def _stop(run: Run, how: Stopping, options: DownOptions, node: Node) -> None:
    """Each node has a plan of its own, so that a slow one holds up no other."""
    seen = run.observer.observe(node, Depth.PROCESSES)
    plan = make_plan({node: seen}, {}, Policy.STOP_ALL, Quota(0, 0))
    if plan.actions[node] is Action.LEAVE:
        raise seen.error
    if options.seconds:
        node.record(away_until=time.time() + options.seconds)
    if options.dry_run:
        node.record(plan=tuple(describe_action(plan, node, how.all_ray)))
        return
    if options.seconds:
        how = replace(how, is_pause=pause_keeper(node, options.seconds))
    shut_down(run.control, node, how, seen)
    if options.seconds and not how.is_pause:
        message = "it has no keeper that can wait, so it rejoins only if `sshcluster watch` runs"
        node.warn("keep-alive", message, f"Or run `sshcluster restart {node.name}` then.")


def _note(only: set[str] | None, seconds: float | None, node: Node) -> None:
    """A failure here fails the command: `watch` would start everything again."""
    if only is None:
        taken_down.write(node, TakenDown(cluster=True))
    else:
        taken_down.write(node, taken_down.read(node).with_workers(only, seconds))
