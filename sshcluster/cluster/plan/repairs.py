"""What `watch` makes of a node's health over time, and which restarts it may make."""

from collections.abc import Iterable
from enum import Enum

from sshcluster.base.model import WatchPolicy
from sshcluster.cluster.observe.judge import Health, Observation

_LONGEST_PAUSE = 600


class Standing(Enum):
    HEALTHY = "healthy"
    SUSPECT = "suspect"  # broken on one look
    DEAD = "dead"
    UNKNOWN = "unknown"
    TAKEN_OUT = "taken-out"


def standing(seen: Observation, before: Standing | None) -> Standing:
    """A worker with no raylet is dead at once. Anything else has to be seen twice running."""
    if not seen.health.needs_start:
        return Standing.HEALTHY if seen.health is Health.HEALTHY else Standing.UNKNOWN
    if seen.is_head and len(seen.raylets) > 1:
        return Standing.UNKNOWN  # its jobs may well be running, and a restart would end them
    is_certain = not (seen.is_head or seen.raylets) or before in (Standing.SUSPECT, Standing.DEAD)
    return Standing.DEAD if is_certain else Standing.SUSPECT


def empty_places(workers: Iterable[tuple[Standing | None, bool]], most: int) -> int:
    """For spares to fill. Each worker comes with its standing, and whether Ray lists it."""
    empty = [(Standing.DEAD, True), (Standing.DEAD, False), (Standing.UNKNOWN, False)]
    return max(0, most - sum(worker not in empty for worker in workers))


class RestartBudget:
    """How often one node may be restarted."""

    def __init__(self) -> None:
        self._restarts: list[float] = []

    def spend(self, now: float) -> None:
        self._restarts.append(now)

    def refund(self) -> None:
        """The attempt never got as far as the node."""
        self._restarts.pop()

    def is_used_up(self, policy: WatchPolicy, now: float) -> bool:
        self._restarts = [then for then in self._restarts if now - then < policy.window]
        return len(self._restarts) >= policy.restarts

    def allows(self, policy: WatchPolicy, now: float) -> bool:
        """The pause between restarts doubles with each one that is still inside the window."""
        if self.is_used_up(policy, now):
            return False
        if not self._restarts:
            return True
        pause = policy.backoff * 2 ** min(len(self._restarts) - 1, 30)
        return bool(now - self._restarts[-1] >= min(pause, _LONGEST_PAUSE))
