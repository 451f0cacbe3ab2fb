"""How often `watch` may restart one node."""

from sshcluster.model import WatchPolicy

_LONGEST_PAUSE = 600


class RestartBudget:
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
