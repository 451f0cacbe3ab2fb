"""`up`: connect, install, set up, check, plan, and carry the plan out."""

import contextlib
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from functools import partial

from sshcluster.base.errors import AbortError, HostError
from sshcluster.base.model import Outcome
from sshcluster.cluster.checks.head_address import is_own
from sshcluster.cluster.engine.node import Node
from sshcluster.cluster.engine.parallel import on_each
from sshcluster.cluster.feature import InstallRequest
from sshcluster.cluster.launch import Launch, RunningHead, make_recipe
from sshcluster.cluster.notes import taken_down
from sshcluster.cluster.notes.lock import WATCH
from sshcluster.cluster.observe.judge import Health
from sshcluster.cluster.observe.observer import Depth
from sshcluster.cluster.observe.rehearse import learn_port
from sshcluster.cluster.plan.actions import Action, Place, Plan, Policy, make_plan, policy_to_repair
from sshcluster.cluster.plan.describe import describe_action, describe_setup
from sshcluster.cluster.plan.quota import Quota, choose_workers
from sshcluster.cluster.reconcile.carry_out import carry_out
from sshcluster.cluster.reconcile.preflight import preflight
from sshcluster.cluster.reconcile.prepare import prepare, running_head
from sshcluster.cluster.reconcile.provision import Provisioning, missing_sources
from sshcluster.cluster.reconcile.stop import Stopping
from sshcluster.cluster.run import Run
from sshcluster.commands.running_jobs import JobGuard
from sshcluster.commands.summary import summarize

Launches = dict[Node, Launch]

# Opened ahead: for probes, the rehearsal, the listener and the start, and on the head for the
# lock and our driver too.
_SHELLS_ON_WORKER = 4
_SHELLS_ON_HEAD = 7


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
    reached = _connect(run)
    run.lock(WATCH if options.unattended else "up", options.dry_run)
    allowed = taken_down.still_wanted(reached) if options.unattended else reached
    removed = run.source.removed_workers(options.dry_run)
    running, at_work = _find_running(run, allowed) if _may_keep(run, options) else (None, [])
    jobs = JobGuard(run, "Restart the cluster", options.dry_run)
    if not (running or options.yes):
        jobs.confirm()

    places_left = run.spec.max_workers - (len(reached) - len(allowed))
    wanted = [run.head, *choose_workers(allowed[1:], at_work, places_left)]
    launches = _prepare(run, options, wanted, running)
    places = {node: Place.SPARE for node in reached if node not in wanted}
    places |= dict.fromkeys(removed, Place.REMOVED)
    plan = _plan(run, wanted, launches, places, running)
    head_stays = plan.actions[run.head] is Action.KEEP
    if not (head_stays or options.yes) and plan.seen[run.head].raylets:
        jobs.confirm()  # one may have been submitted meanwhile
    if options.dry_run:
        return _show(run, plan, launches, options)

    if not options.unattended:
        _forget_taken_down(plan, launches)
    proofs = carry_out(run.control, plan, launches, Stopping(head_stays, options.all_ray))
    if proofs and not options.unattended:
        proofs = run.source.supply(run.control, proofs)
    return summarize(run, proofs)


def _connect(run: Run) -> list[Node]:
    def connect(node: Node) -> None:
        node.connect(_SHELLS_ON_HEAD if node.is_head else _SHELLS_ON_WORKER)

    if missing := missing_sources(run.spec):
        raise AbortError(*missing)
    spares = run.source.workers[run.spec.max_workers :]
    reached = list(on_each(run.source.listed, "connect", connect, optional=spares))
    _require_enough(run, reached)
    return reached


def _require_enough(run: Run, nodes: Collection[Node]) -> None:
    """Spares the user a long setup or proof for a plan that would be refused."""
    if refusal := Quota.of(run.spec).refusal(run.head in nodes, len(nodes) - 1):
        raise AbortError(refusal)


def _may_keep(run: Run, options: UpOptions) -> bool:
    asks_for_restart = options.restart_only or options.upgrade
    return options.no_restart or (run.spec.no_restart and not asks_for_restart)


def _find_running(run: Run, nodes: Sequence[Node]) -> tuple[RunningHead | None, list[Node]]:
    """The running head, if it may stay, and the running workers, which go before any spare.

    The proof follows pre-flight, so that our driver can load meanwhile.
    """
    head = run.head
    observer = run.observer
    learn_port(observer)
    asked = nodes if len(nodes) > 1 + run.spec.max_workers else [head]
    seen = observer.survey(asked, Depth.PROCESSES, optional=nodes[1:])
    if seen[head].health is Health.HEALTHY and not is_own(seen[head].address or "", head.facts):
        # If the head has lost its address, pre-flight would blame the workers for not reaching it.
        seen |= observer.survey([head], Depth.LISTING)
    if policy_to_repair(seen[head].health) is Policy.RESTART_ALL:
        return None, []
    if seen[head].health is Health.UNKNOWN:
        _require_enough(run, [])
    with contextlib.suppress(HostError):  # the proof will report the same error
        observer.prover(seen[head].raylets[0])
    return running_head(head, seen[head]), [n for n in asked if not seen[n].health.needs_start]


def _prepare(
    run: Run, options: UpOptions, wanted: Sequence[Node], running: RunningHead | None
) -> Launches:
    """Install, set up and check. Nothing is stopped here."""
    request = InstallRequest(
        running,
        dry_run=options.dry_run,
        pins=not options.dry_run,
        upgrade=options.upgrade,
        find_required_hosts=run.source.home_hosts,
        require_enough=partial(_require_enough, run),
    )
    installed = run.control.install(wanted, request)
    if options.dry_run:
        setup = None
        launches = preflight(run.control, installed.nodes, installed, running, setup_has_run=False)
    else:
        setup = Provisioning(options.restart_only, options.force_setup, keep_runtime=bool(running))
        launches = prepare(run.control, setup, running, installed)
    _require_enough(run, launches)
    run.source.check(launches[run.head].environment, setup, installed)
    launches = run.control.send_files(launches, request)
    _require_enough(run, launches)
    return launches


def _plan(
    run: Run,
    wanted: Sequence[Node],
    launches: Launches,
    unwanted: Mapping[Node, Place],
    running: RunningHead | None,
) -> Plan[Node]:
    seen = run.observer.survey(list(launches), Depth.TASK if running else Depth.PROCESSES)
    heads = seen[run.head]
    policy = policy_to_repair(heads.health) if running else Policy.RESTART_ALL
    places = dict(unwanted)
    if policy is Policy.RESTART_ALL:  # under a head that stays, an unfit node is left alone
        places |= {node: Place.UNFIT for node in wanted if node not in launches}
    seen |= run.observer.survey(list(places), Depth.PROCESSES, optional=places, head=heads)
    plan = make_plan(seen, places, policy, Quota.of(run.spec))
    if plan.refusal:
        raise AbortError(plan.refusal)
    return plan


def _forget_taken_down(plan: Plan[Node], launches: Launches) -> None:
    noted = [node for node in launches if taken_down.may_be_noted(node, plan.seen[node].snapshot)]
    on_each(noted, "stop", taken_down.clear)


def _show(run: Run, plan: Plan[Node], launches: Launches, options: UpOptions) -> Outcome:
    for node in plan.actions:
        lines = []
        starts = []
        if node in launches:
            lines = describe_setup(run.spec, node.spec, options.restart_only)
            lines += [line for feature in run.features for line in feature.describe()]
            starts = make_recipe(run.spec, node.spec, launches[node].added, None).final_commands
        node.record(plan=(*lines, *describe_action(plan, node, options.all_ray, starts)))
    return plan.forecast
