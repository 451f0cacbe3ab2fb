"""What we need a scheduler to tell us. It builds commands and reads their answers."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Literal, Protocol

from sshcluster.base.model import PoolSpec

LONGEST_TEMP = 26  # of a folder that still leaves room for the paths of Ray's sockets

Commands = dict[str, list[str]]  # by host
QueueState = Literal["pending", "running", "error", "ending"]


@dataclass(frozen=True)
class Listed:
    id: str
    name: str
    state: QueueState
    host: str = ""
    reason: str = ""


class Scheduler(Protocol):
    submitter: str  # the command that a batch script is given to
    canceller: str
    job_variable: str
    temp_dir: str  # shell for the local folder that a job's files go in
    query: str  # shell that lists all of this user's jobs

    def allocation(self, env: Mapping[str, str]) -> dict[str, int]:
        """Inside a job: its hosts, the first one first, and the CPUs on each."""

    def is_first_task(self, env: Mapping[str, str]) -> bool:
        return True

    def launchers(self, env: Mapping[str, str], agents: Commands) -> Commands:
        """Inside a job: what starts each agent on its host, with all that was granted there."""

    def launcher_env(self, env: Mapping[str, str]) -> dict[str, str]: ...

    def directives(self, pool: PoolSpec) -> list[str]: ...

    def prelude(self, pool: PoolSpec) -> str:
        """Shell that runs ahead of each of its commands."""
        return ""

    def submit(self, pool: PoolSpec, name: str, seconds: int, only_test: bool) -> str:
        """Shell, to be followed by a script. It prints the id, and the output goes to ./ID.out."""

    def parse(self, answer: str) -> list[Listed]:
        """Raises ValueError for an answer that is no listing."""

    def why_waiting(self, job: Listed) -> str | None:
        """Shell that says why, where the listing does not."""
        return None
