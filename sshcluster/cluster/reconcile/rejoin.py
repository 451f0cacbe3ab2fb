"""Brings some workers back to a head that stays."""

from collections.abc import Sequence

from sshcluster.base.errors import AbortError
from sshcluster.cluster.engine.node import Node
from sshcluster.cluster.launch import Shipped
from sshcluster.cluster.notes.lock import ClusterLock
from sshcluster.cluster.observe.judge import Health, Observation
from sshcluster.cluster.observe.observer import Depth, Observer
from sshcluster.cluster.plan.actions import Action, Place, Policy, make_plan
from sshcluster.cluster.plan.quota import Quota
from sshcluster.cluster.reconcile.loop import Proofs, converge
from sshcluster.cluster.reconcile.prepare import prepare, running_head
from sshcluster.cluster.reconcile.provision import Provisioning
from sshcluster.cluster.reconcile.stop import Stopping
from sshcluster.features.environment.ship import ship
from sshcluster.features.keep_alive.install import keep


def prove_head(observer: Observer) -> Observation:
    head = observer.head
    seen = observer.survey([head], Depth.TASK)[head]
    if seen.health.needs_start:
        head.fail(seen.error)
    if seen.health is not Health.HEALTHY:
        raise AbortError
    return seen


def rejoin(
    observer: Observer,
    lock: ClusterLock,
    heads_proof: Observation,
    workers: Sequence[Node],
    policy: Policy = Policy.REPAIR_ONLY,
    setup: Provisioning | None = None,
    drain: bool = False,
    removed: Sequence[Node] = (),
) -> Proofs:
    """Only the workers that are to be started are set up and checked."""
    head = observer.head
    quota = Quota(0, len(workers))
    depth = Depth.TASK if policy is Policy.REPAIR_ONLY else Depth.PROCESSES
    seen = {head: heads_proof} | observer.survey(workers, depth, head=heads_proof)
    seen |= observer.survey(removed, Depth.PROCESSES, optional=removed)
    places = dict.fromkeys(removed, Place.REMOVED)
    launches = {}
    if needy := make_plan(seen, places, policy, quota).nodes(Action.START, Action.RESTART):
        running = running_head(head, heads_proof)
        fit = needy
        shipped = Shipped(running.environment or "") if head.cluster.environment else Shipped()
        if setup:
            shipped, fit = ship(head, needy, running)
        launches = prepare(observer, fit, setup, running, shipped)
        places |= {node: Place.UNFIT for node in needy if node not in launches}
    plan = make_plan(seen, places, policy, quota)
    proofs = converge(observer, lock, plan, launches, Stopping(head_stays=True, drain=drain))
    return keep(observer, proofs, {node: launches[node] for node in launches if node is not head})
