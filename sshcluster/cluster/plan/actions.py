"""What each node needs: observations and a policy in, a plan out."""

from collections.abc import Mapping
from dataclasses import dataclass
from enum import Enum
from typing import Generic

from sshcluster.base.model import Finding, Outcome
from sshcluster.cluster.observe.judge import Health, Observation
from sshcluster.cluster.plan.quota import N, Quota


class Policy(Enum):
    RESTART_ALL = "up"
    REPAIR_ONLY = "up --no-restart, watch"
    RESTART_WORKERS = "restart"
    STOP_ALL = "down"


class Action(Enum):
    KEEP = "keep"  # it counts as it is
    START = "start"
    RESTART = "restart"
    STOP = "stop"
    LEAVE = "leave"  # it is not touched, and does not count


class Place(Enum):
    """Where a node stands with the file and with pre-flight."""

    READY = "as you asked"
    UNFIT = "it did not pass pre-flight"
    SPARE = "it is not needed"
    REMOVED = "it has left the file"


@dataclass(frozen=True)
class Plan(Generic[N]):
    seen: Mapping[N, Observation]
    places: Mapping[N, Place]
    actions: Mapping[N, Action]
    forecast: Outcome  # if every start succeeds
    refusal: Finding | None = None  # with one, every node is left as it is

    def reason(self, node: N) -> str:
        place = self.places.get(node, Place.READY)
        verdict = self.seen[node].verdict
        is_at_fault = place is Place.READY or verdict.health is Health.UNKNOWN
        return verdict.error.message if verdict.error and is_at_fault else place.value

    def nodes(self, *actions: Action) -> list[N]:
        return [node for node, action in self.actions.items() if action in actions]


def policy_to_repair(head: Health) -> Policy:
    """Workers cannot outlive their head, so one that was seen not to work means a full restart."""
    return Policy.RESTART_ALL if head.needs_start else Policy.REPAIR_ONLY


def make_plan(
    seen: Mapping[N, Observation], places: Mapping[N, Place], policy: Policy, quota: Quota
) -> Plan[N]:
    """A node that has no place is ready."""
    actions = {n: _action(each, places.get(n, Place.READY), policy) for n, each in seen.items()}
    if policy is Policy.STOP_ALL:
        forecast = Outcome.FAILED if Action.LEAVE in actions.values() else Outcome.OK
        return Plan(seen, places, actions, forecast)
    counted = [seen[node] for node in seen if actions[node] not in (Action.STOP, Action.LEAVE)]
    workers = sum(not each.is_head for each in counted)
    if refusal := quota.refusal(len(counted) > workers, workers):
        return Plan(seen, places, dict.fromkeys(seen, Action.LEAVE), Outcome.FAILED, refusal)
    return Plan(seen, places, actions, quota.outcome_with(workers + quota.to_come))


def _action(seen: Observation, place: Place, policy: Policy) -> Action:
    health = seen.health
    start = Action.START if health is Health.ABSENT else Action.RESTART
    if health is Health.UNKNOWN:
        return Action.LEAVE
    if policy is Policy.STOP_ALL or place is Place.REMOVED:
        return Action.STOP
    if policy is Policy.RESTART_ALL:
        return start if place is Place.READY else Action.STOP
    # From here on the head stays, and a node that failed a check may still be doing good work.
    if place is Place.UNFIT or (seen.is_head and health.needs_start):
        return Action.LEAVE
    if place is Place.SPARE:
        return Action.STOP if health.needs_start else Action.LEAVE
    if health.needs_start or (policy is Policy.RESTART_WORKERS and not seen.is_head):
        return start
    return Action.KEEP
