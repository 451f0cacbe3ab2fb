"""Brings some workers back to a head that stays."""

from collections.abc import Sequence

from sshcluster.engine.node import Node
from sshcluster.errors import AbortError
from sshcluster.notes.lock import ClusterLock
from sshcluster.observe.judge import Health, Observation
from sshcluster.observe.observer import Depth, Observer
from sshcluster.plan.actions import Action, Place, Policy, make_plan
from sshcluster.plan.quota import Quota
from sshcluster.steps.converge import Proofs, converge
from sshcluster.steps.keep import keep
from sshcluster.steps.launch import Shipped
from sshcluster.steps.prepare import prepare, running_head
from sshcluster.steps.provision import Provisioning
from sshcluster.steps.ship import ship
from sshcluster.steps.stop import Stopping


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
    head, quota = observer.head, Quota(0, len(workers))
    depth = Depth.TASK if policy is Policy.REPAIR_ONLY else Depth.PROCESSES
    seen = {head: heads_proof} | observer.survey(workers, depth, head=heads_proof)
    seen |= observer.survey(removed, Depth.PROCESSES, optional=removed)
    places = dict.fromkeys(removed, Place.REMOVED)
    launches = {}
    if needy := make_plan(seen, places, policy, quota).nodes(Action.START, Action.RESTART):
        running, fit = running_head(head, heads_proof), needy
        shipped = Shipped(running.environment or "") if head.cluster.environment else Shipped()
        if setup:
            shipped, fit = ship(head, needy, running)
        launches = prepare(observer, fit, setup, running, shipped)
        places |= {node: Place.UNFIT for node in needy if node not in launches}
    plan = make_plan(seen, places, policy, quota)
    proofs = converge(observer, lock, plan, launches, Stopping(head_stays=True, drain=drain))
    return keep(observer, proofs, {node: launches[node] for node in launches if node is not head})
