"""The one repair policy: what a node's health means over time, and which restarts may be made."""

from collections.abc import Iterable, Sequence
from enum import Enum

from sshcluster.base.model import WatchPolicy
from sshcluster.cluster.observe.judge import Health, Observation

TEND_SECONDS = 60  # between two turns of housekeeping on a healthy node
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
    """How many workers may be started. Each comes as its standing, and whether Ray lists it."""
    empty = [(Standing.DEAD, True), (Standing.DEAD, False), (Standing.UNKNOWN, False)]
    return max(0, most - sum(worker not in empty for worker in workers))


class RestartBudget:
    """How often one node may be restarted."""

    def __init__(self) -> None:
        self._restarts: list[float] = []
        self._refunds: list[float] = []  # since the last restart that counted

    def spend(self, now: float) -> None:
        if self._refunds and self._restarts and self._restarts[-1] > self._refunds[-1]:
            self._refunds.clear()
        self._restarts.append(now)

    def refund(self) -> None:
        """The attempt never got as far as the node. It costs no restart, but is paused after."""
        self._refunds += self._restarts[-1:]
        del self._restarts[-1:]

    def is_used_up(self, policy: WatchPolicy, now: float) -> bool:
        self._restarts = [then for then in self._restarts if now - then < policy.window]
        return len(self._restarts) >= policy.restarts

    def allows(self, policy: WatchPolicy, now: float) -> bool:
        """The pause between restarts doubles with each one that is still inside the window."""
        if self.is_used_up(policy, now):
            return False
        return all(_has_paused(times, policy, now) for times in (self._restarts, self._refunds))


def _has_paused(attempts: Sequence[float], policy: WatchPolicy, now: float) -> bool:
    if not attempts:
        return True
    pause = policy.backoff * 2.0 ** min(len(attempts) - 1, 30)
    return now - attempts[-1] >= min(pause, _LONGEST_PAUSE)
