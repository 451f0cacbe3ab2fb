"""What `watch` makes of a node's health over time, and how many workers it may start."""

from collections.abc import Iterable
from enum import Enum

from sshcluster.observe.judge import Health, Observation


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
    is_certain = not (seen.is_head or seen.raylets) or before in (Standing.SUSPECT, Standing.DEAD)
    return Standing.DEAD if is_certain else Standing.SUSPECT


def empty_places(workers: Iterable[tuple[Standing | None, bool]], most: int) -> int:
    """For spares to fill. Each worker comes with its standing, and whether Ray lists it."""
    empty = [(Standing.DEAD, True), (Standing.DEAD, False), (Standing.UNKNOWN, False)]
    return max(0, most - sum(worker not in empty for worker in workers))
