"""What each node needs: observations and a policy in, a plan out."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from enum import Enum
from typing import Generic, TypeVar

from sshcluster.model import Finding, Outcome
from sshcluster.observe.judge import Health, Observation
from sshcluster.plan.quota import Quota

N = TypeVar("N")  # whatever names a node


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

    READY = "it is to be restarted"
    UNFIT = "it did not pass pre-flight"
    SPARE = "it is not needed"
    REMOVED = "it has left the file"


@dataclass(frozen=True)
class Plan(Generic[N]):
    seen: Mapping[N, Observation]
    places: Mapping[N, Place]
    actions: Mapping[N, Action]
    reasons: Mapping[N, str]
    refusal: Finding | None  # with one, every node is left as it is
    forecast: Outcome  # if every start succeeds

    def nodes(self, *actions: Action) -> list[N]:
        return [node for node, action in self.actions.items() if action in actions]


def policy_to_repair(head: Health) -> Policy:
    """Workers cannot outlive their head, so one that was seen not to work means a full restart."""
    return Policy.RESTART_ALL if head.needs_start else Policy.REPAIR_ONLY


def choose_workers(reached: Sequence[N], running: Collection[N], most: int) -> list[N]:
    """Those that may be at work keep their places, and the file's order fills the rest."""
    idle = [node for node in reached if node not in running]
    places = max(0, most - (len(reached) - len(idle)))
    return [node for node in reached if node in running or node in idle[:places]]


def make_plan(
    seen: Mapping[N, Observation], places: Mapping[N, Place], policy: Policy, quota: Quota
) -> Plan[N]:
    """A node that has no place is ready."""
    actions, reasons = {}, {}
    for node, each in seen.items():
        place = places.get(node, Place.READY)
        actions[node] = _action(each, place, policy)
        is_at_fault = place is Place.READY or each.health is Health.UNKNOWN
        reasons[node] = each.error.message if each.verdict.error and is_at_fault else place.value
    if policy is Policy.STOP_ALL:
        forecast = Outcome.FAILED if Action.LEAVE in actions.values() else Outcome.OK
        return Plan(seen, places, actions, reasons, None, forecast)
    counted = [
        seen[n] for n, action in actions.items() if action not in (Action.STOP, Action.LEAVE)
    ]
    workers = sum(not each.is_head for each in counted)
    if refusal := quota.refusal(len(counted) > workers, workers):
        return Plan(
            seen, places, dict.fromkeys(seen, Action.LEAVE), reasons, refusal, Outcome.FAILED
        )
    return Plan(seen, places, actions, reasons, None, quota.outcome_with(workers + quota.to_come))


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
