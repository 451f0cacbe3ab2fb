"""Brings some workers back to a head that stays."""

from collections.abc import Sequence
from dataclasses import replace

from sshcluster.base.errors import AbortError
from sshcluster.cluster.control import Control
from sshcluster.cluster.engine.node import Node
from sshcluster.cluster.feature import InstallRequest
from sshcluster.cluster.observe.judge import Health, Observation
from sshcluster.cluster.observe.observer import Depth, Observer
from sshcluster.cluster.plan.actions import Action, Place, Policy, make_plan
from sshcluster.cluster.plan.quota import Quota
from sshcluster.cluster.reconcile.carry_out import carry_out
from sshcluster.cluster.reconcile.prepare import prepare, running_head
from sshcluster.cluster.reconcile.progress import Proofs
from sshcluster.cluster.reconcile.provision import Provisioning
from sshcluster.cluster.reconcile.stop import Stopping


def prove_head(observer: Observer) -> Observation:
    head = observer.head
    seen = observer.survey([head], Depth.TASK)[head]
    if seen.health.needs_start:
        head.fail(seen.error)
    if seen.health is not Health.HEALTHY:
        raise AbortError
    return seen


def rejoin(
    control: Control,
    heads_proof: Observation,
    workers: Sequence[Node],
    policy: Policy = Policy.REPAIR_ONLY,
    setup: Provisioning | None = None,
    drain: bool = False,
    removed: Sequence[Node] = (),
) -> Proofs:
    """Only the workers that are to be started are set up and checked."""
    observer = control.observer
    head = control.head
    quota = Quota(0, len(workers))
    depth = Depth.TASK if policy is Policy.REPAIR_ONLY else Depth.PROCESSES
    seen = {head: heads_proof} | observer.survey(workers, depth, head=heads_proof)
    seen |= observer.survey(removed, Depth.PROCESSES, optional=removed)
    places = dict.fromkeys(removed, Place.REMOVED)
    launches = {}
    if needy := make_plan(seen, places, policy, quota).nodes(Action.START, Action.RESTART):
        running = running_head(head, heads_proof)
        request = InstallRequest(running, is_rejoin=True)
        installed = control.install(needy if setup else [], request)
        if not setup:  # they have been given all that they need
            installed = replace(installed, nodes=needy)
        launches = prepare(control, setup, running, installed)
        launches.pop(head, None)  # it was measured only for comparison
        launches = control.send_files(launches, request) if setup else launches
        places |= {node: Place.UNFIT for node in needy if node not in launches}
    plan = make_plan(seen, places, policy, quota)
    if not (proofs := carry_out(control, plan, launches, Stopping(head_stays=True, drain=drain))):
        raise AbortError
    return proofs
