"""`up`: connect, set up, check, plan, stop, start, prove."""

import contextlib
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial

from sshcluster.base.errors import AbortError, HostError
from sshcluster.base.model import Outcome
from sshcluster.cluster.checks.head_address import is_own
from sshcluster.cluster.engine.node import Node
from sshcluster.cluster.engine.parallel import on_each
from sshcluster.cluster.launch import Head, Launch, flags_in
from sshcluster.cluster.notes import taken_down
from sshcluster.cluster.notes.lock import ClusterLock
from sshcluster.cluster.observe.judge import Health, lost_error
from sshcluster.cluster.observe.observer import Depth
from sshcluster.cluster.observe.rehearse import learn_port
from sshcluster.cluster.plan.actions import Action, Place, Plan, Policy, make_plan, policy_to_repair
from sshcluster.cluster.plan.describe import describe_action, describe_setup
from sshcluster.cluster.plan.quota import Quota, choose_workers
from sshcluster.cluster.reconcile.loop import converge
from sshcluster.cluster.reconcile.preflight import preflight
from sshcluster.cluster.reconcile.prepare import prepare, running_head
from sshcluster.cluster.reconcile.provision import Provisioning, missing_sources
from sshcluster.cluster.reconcile.stop import Stopping
from sshcluster.cluster.run import Run
from sshcluster.commands.running_jobs import confirm_losing_jobs
from sshcluster.commands.summary import summarize
from sshcluster.features.environment.ship import Shipping, ship
from sshcluster.features.keep_alive.install import keep

Launches = dict[Node, Launch]


@dataclass(frozen=True)
class UpOptions:
    yes: bool = False
    no_restart: bool = False
    restart_only: bool = False
    force_setup: bool = False
    all_ray: bool = False
    dry_run: bool = False
    upgrade: bool = False
    unattended: bool = False  # by `watch`, which leaves out what was taken out


def up(run: Run, options: UpOptions) -> Outcome:
    if missing := missing_sources(run.spec):
        raise AbortError(*missing)
    # For probes, the rehearsal, the listener and the start; on the head, the lock and driver too.
    spares = run.source.workers[run.spec.max_workers :]
    shells = {True: 7, False: 4}
    reached = list(
        on_each(run.source.listed, "connect", lambda n: n.connect(shells[n.is_head]), None, spares)
    )
    _require_enough(run, reached)
    lock = run.lock("watch" if options.unattended else "up", options.dry_run)
    allowed = taken_down.still_wanted(reached) if options.unattended else reached
    others = dict.fromkeys(reached, Place.SPARE)
    others |= dict.fromkeys(run.source.removed_workers(), Place.REMOVED)

    may_keep = options.no_restart or (
        run.spec.no_restart and not (options.restart_only or options.upgrade)
    )
    for tries_left in reversed(range(run.spec.retry.attempts)):
        plan, launches = _decide(run, options, allowed, others, may_keep)
        if options.dry_run:
            return _show(plan, launches, options)
        outcome, lost = _carry_out(run, options, lock, plan, launches)
        if not (lost and tries_left):
            break
        # The next attempt is an `up --no-restart`, which starts only what is missing.
        run.reporter.retract(node.name for node in allowed)
        for node in lost:
            node.retry(lost_error())
        run.observer.close_prover()
        options = replace(options, force_setup=False, upgrade=False)
        may_keep = True
    return outcome


def _decide(
    run: Run,
    options: UpOptions,
    allowed: Sequence[Node],
    others: dict[Node, Place],
    may_keep: bool,
) -> tuple[Plan[Node], Launches]:
    running, at_work = _find_running(run, allowed) if may_keep else (None, [])
    plan, launches = _plan(run, options, allowed, others, running, at_work)
    if running and policy_to_repair(plan.seen[run.head].health) is Policy.RESTART_ALL:
        # The head has failed its proof. What has just failed on a worker is not run again.
        others = others | {node: Place.UNFIT for node in allowed if node not in plan.seen}
        allowed = [node for node in allowed if node in plan.seen]
        plan, launches = _plan(run, replace(options, force_setup=False), allowed, others)
    if plan.refusal:
        raise AbortError(plan.refusal)
    return plan, launches


def _carry_out(
    run: Run, options: UpOptions, lock: ClusterLock, plan: Plan[Node], launches: Launches
) -> tuple[Outcome, list[Node]]:
    """The outcome, and the nodes that were lost after the last look and may be tried again."""
    noted = [node for node in launches if taken_down.may_be_noted(node, plan.seen[node].snapshot)]
    on_each(() if options.unattended else noted, "stop", taken_down.clear)
    stopping = Stopping(plan.actions[run.head] is Action.KEEP, options.all_ray)
    started = converge(run.observer, lock, plan, launches, stopping)
    proofs = keep(run.observer, started, launches)
    if run.head in proofs and not options.unattended:
        proofs = run.source.supply(run.observer, lock, proofs)
    outcome, held = summarize(run, proofs)
    if run.source.supplied:  # their jobs would have to go through the queue again
        return outcome, []
    return outcome, run.observer.lost_since({n: started[n] for n in started if n not in held})


def _require_enough(run: Run, nodes: Collection[Node]) -> None:
    """Spares the user a long setup or proof for a plan that would be refused."""
    if refusal := Quota.of(run.spec).refusal(run.head in nodes, len(nodes) - 1):
        raise AbortError(refusal)


def _find_running(run: Run, nodes: Sequence[Node]) -> tuple[Head | None, list[Node]]:
    """The head if it may stay, and the workers that then keep their places ahead of any spare.

    The proof follows pre-flight, so that our driver can load meanwhile.
    """
    head = run.head
    observer = run.observer
    learn_port(observer)
    asked = nodes if len(nodes) > 1 + run.spec.max_workers else [head]
    seen = observer.survey(asked, Depth.PROCESSES, optional=nodes[1:])
    if seen[head].health is Health.HEALTHY and not is_own(seen[head].address or "", head.facts):
        # Pre-flight would hold an address that the head has lost against the workers.
        seen |= observer.survey([head], Depth.LISTING)
    if policy_to_repair(seen[head].health) is Policy.RESTART_ALL:
        return None, []
    if seen[head].health is Health.UNKNOWN:
        _require_enough(run, [])
    with contextlib.suppress(HostError):  # the proof will meet it again
        observer.prover()
    return running_head(head, seen[head]), [n for n in asked if not seen[n].health.needs_start]


def _plan(
    run: Run,
    options: UpOptions,
    allowed: Sequence[Node],
    others: Mapping[Node, Place],
    running: Head | None = None,
    at_work: Collection[Node] = (),
) -> tuple[Plan[Node], Launches]:
    """Set up, check and observe. Nothing is stopped here."""
    head = run.head
    observer = run.observer
    taken_out = sum(place is Place.SPARE and n not in allowed for n, place in others.items())
    wanted = [head, *choose_workers(allowed[1:], at_work, run.spec.max_workers - taken_out)]
    if not (running or options.yes):
        confirm_losing_jobs(run, "Restart the cluster", options.dry_run)
    how = Shipping(sends=not options.dry_run, pins=not options.dry_run, upgrade=options.upgrade)
    enough = partial(_require_enough, run)
    shipped, fit = ship(head, wanted, running, how, run.source.home_hosts, enough)
    if options.dry_run:
        setup = None
        launches = preflight(observer, fit, shipped, running, setup_has_run=False)
    else:
        setup = Provisioning(options.restart_only, options.force_setup, bool(running))
        launches = prepare(observer, fit, setup, running, shipped)
    _require_enough(run, launches)
    run.source.check(launches[head].environment, setup, shipped)

    places = {node: place for node, place in others.items() if node not in wanted}
    if not running:  # otherwise there is nothing to decide for them
        places |= {node: Place.UNFIT for node in wanted if node not in launches}
    seen = observer.survey(list(launches), Depth.TASK if running else Depth.PROCESSES)
    seen |= observer.survey(list(places), Depth.PROCESSES, optional=places, head=seen[head])
    policy = Policy.REPAIR_ONLY if running else Policy.RESTART_ALL
    return make_plan(seen, places, policy, Quota.of(run.spec)), launches


def _show(plan: Plan[Node], launches: Launches, options: UpOptions) -> Outcome:
    for node in plan.actions:
        lines = []
        flags = {}
        if node in launches:
            lines = describe_setup(node.cluster, node.spec, options.restart_only)
            flags = flags_in(launches[node].added)
        node.record(plan=(*lines, *describe_action(plan, node, node.spec, flags, options.all_ray)))
    return plan.forecast
