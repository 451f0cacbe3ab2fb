"""Ray cannot change a running node's GPUs. So an idle worker leaves, and is then started anew."""

import contextlib
import time
from collections.abc import Callable
from dataclasses import replace

from sshcluster.base.errors import HostError
from sshcluster.base.events import ignore
from sshcluster.base.model import WatchPolicy
from sshcluster.base.threads import Deadline
from sshcluster.cluster.facts.processes import take_snapshot
from sshcluster.cluster.facts.prover import Prover
from sshcluster.cluster.observe import ownership
from sshcluster.cluster.observe.judge import Observation
from sshcluster.cluster.plan.repairs import RestartBudget
from sshcluster.features.gpus.cards import chosen_by_us, free_ones, read_cards
from sshcluster.remote.shell import Shell

CAUSE = "its free GPUs have changed"
_ASKING_SECONDS = 40


class CardChanges:
    """When a change is worth a restart. Pure. Its times follow `watch.backoff`."""

    def __init__(self, policy: WatchPolicy) -> None:
        self.look_seconds = 3 * policy.backoff
        self._lasting_seconds = 12 * policy.backoff
        self._policy = replace(policy, backoff=self._lasting_seconds)
        self.budget = RestartBudget()  # of its own, so that a crash is still repaired at once
        self._free: set[str] | None = None
        self._since = 0.0

    def is_due(self, in_ray: set[str], free: set[str] | None, now: float) -> bool:
        """`free` is None after a look that failed."""
        if free != self._free:
            self._free = free
            self._since = now
        has_lasted = free not in (None, in_ray) and now - self._since >= self._lasting_seconds
        return has_lasted and self.budget.allows(self._policy, now)


class CardFollower:
    """For one worker. Its keeper drives this, or else `watch`."""

    def __init__(self, policy: WatchPolicy) -> None:
        self._changes = CardChanges(policy)
        self._next_look = Deadline(0)

    def release_if_due(
        self, shell: Shell, seen: Observation, announce: Callable[[], object] = ignore
    ) -> bool:
        """Whether its raylet is now leaving. `announce` is called just before it is asked to."""
        in_ray = chosen_by_us(seen.variables)
        if in_ray is None or seen.is_head or not self._next_look.passed:
            return False
        self._next_look = Deadline(self._changes.look_seconds)
        free = None
        with contextlib.suppress(HostError):
            free = free_ones(cards) if (cards := read_cards(shell)) else None
        if not self._changes.is_due(in_ray, free, time.monotonic()) or _is_at_work(shell, seen):
            return False
        announce()
        self._changes.budget.spend(time.monotonic())
        beside = Prover(shell, seen.raylets[0], _ASKING_SECONDS, is_ray_gone=lambda: False)
        with contextlib.closing(beside):
            is_leaving = beside.leave_if_idle()
        if not is_leaving:
            self._changes.budget.refund()
        return is_leaving


def _is_at_work(shell: Shell, seen: Observation) -> bool:
    """Ray has the last word on that. This look only saves starting a driver to ask."""
    raylet = seen.raylets[0].pid
    workers = (each for each in take_snapshot(shell).processes if each.parent == raylet)
    return any(each.name.startswith("ray::") for each in ownership.doing_work(workers))
