"""The one count of "enough workers"."""

from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass
from typing import TypeVar

from sshcluster.base.model import ClusterSpec, Finding, Outcome
from sshcluster.cluster.observe.judge import Observation

N = TypeVar("N")  # whatever names a node


@dataclass(frozen=True)
class Quota:
    needed: int
    wanted: int
    to_come: int = 0  # of those wanted, the ones that a source supplies once the head runs

    @staticmethod
    def of(spec: ClusterSpec) -> "Quota":
        return Quota(spec.min_workers, spec.wanted_workers, spec.wanted_workers - spec.max_workers)

    def refusal(self, head_is_ready: bool, ready_workers: int) -> Finding | None:
        """Why nothing may be stopped, if these are too few."""
        count = ready_workers + self.to_come
        if not head_is_ready:
            problem = "the head is not ready"
            fix = "Mend the above, then run this again."
        elif count < self.needed:
            problem = f"only {count} of the {self.needed} workers needed are ready"
            fix = f"Mend the above, or go on without them: --min-workers {count}"
        else:
            return None
        return Finding("not-started", "error", (), f"{problem}, so nothing was stopped", fix)

    def outcome_with(self, workers: int) -> Outcome:
        if workers < self.needed:
            return Outcome.FAILED
        return Outcome.OK if workers >= self.wanted else Outcome.PARTIAL

    def outcome(self, seen: Iterable[Observation]) -> Outcome:
        """Only a node that has run a task counts."""
        proven = [each for each in seen if each.verdict.is_proven]
        if not any(each.is_head for each in proven):
            return Outcome.FAILED
        return self.outcome_with(len(proven) - 1)


def choose_workers(reached: Sequence[N], running: Collection[N], most: int) -> list[N]:
    """Up to `most` workers: first those that are running, then others in the file's order."""
    idle = [node for node in reached if node not in running]
    places = max(0, most - (len(reached) - len(idle)))
    return [node for node in reached if node in running or node in idle[:places]]
