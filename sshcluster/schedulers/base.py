"""What we need a scheduler to tell us. It builds commands and reads answers; it runs nothing."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Literal, Protocol

from sshcluster.model import PoolSpec

LONGEST_TEMP = 26  # of a folder that still leaves room for the paths of Ray's sockets

JobState = Literal["pending", "running", "error", "ending"]


@dataclass(frozen=True)
class Listed:
    id: str
    name: str
    state: JobState
    host: str = ""
    reason: str = ""


class Scheduler(Protocol):
    submitter: str  # the command that a batch script is given to
    canceller: str
    job_variable: str
    temp_variable: str | None  # names a local folder that it removes itself
    query: str  # shell that lists all of this user's jobs

    def allocation(self, env: Mapping[str, str]) -> dict[str, int]:
        """Inside a job: its hosts, the first one first, and the CPUs on each."""

    def is_first_task(self, env: Mapping[str, str]) -> bool: ...

    def launcher(self, host: str, is_first: bool, argv: Sequence[str]) -> list[str]:
        """Inside a job: the command that runs `argv` on one of its hosts."""

    def launcher_env(self, env: Mapping[str, str]) -> dict[str, str]: ...

    def directives(self, pool: PoolSpec) -> list[str]: ...

    def submit(self, name: str, seconds: int, only_test: bool) -> list[str]:
        """To be followed by a script. It prints the id, and the output goes to ./ID.out."""

    def parse(self, answer: str) -> list[Listed]:
        """Raises ValueError for an answer that is no listing."""

    def why_waiting(self, job: Listed) -> str | None:
        """Shell that says why, where the listing does not."""
