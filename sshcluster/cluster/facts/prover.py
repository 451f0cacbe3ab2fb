"""Our side of the one Ray driver, on the head, that vouches for every node."""

import itertools
import json
from collections import deque
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import Future, wait
from dataclasses import dataclass, field
from typing import Any

from sshcluster.base import quoting, script_output
from sshcluster.base.errors import TransientError, UnknownError
from sshcluster.base.scripts import Scripts
from sshcluster.base.threads import Deadline
from sshcluster.cluster.facts.processes import Process
from sshcluster.cluster.facts.raylet import beside_raylet
from sshcluster.remote.conversation import Conversation
from sshcluster.remote.shell import Shell

_SCRIPTS = Scripts(__file__)
PROCESS_NAME = "sshcluster-prover"
# Importing Ray on a loaded head can hold up the heartbeat for a long time.
_SILENCE_SECONDS = 90
_PROMPT_SECONDS = 3


@dataclass(frozen=True)
class RayNode:
    node_id: str
    alive: bool
    address: str
    port: int
    resources: Mapping[str, float]
    free: Mapping[str, float] | None
    death_reason: str
    socket: str
    labels: Mapping[str, str] = field(default_factory=dict)

    @property
    def generation(self) -> int:
        """Each raylet of a session on one host gets the next socket: raylet, raylet.1, ..."""
        suffix = self.socket.rpartition(".")[2]
        return int(suffix) if suffix.isdecimal() else 0

    def reserved(self, resource: str) -> float | None:
        if self.free is None:
            return None
        return max(0.0, self.resources.get(resource, 0) - self.free.get(resource, 0))


@dataclass(frozen=True)
class Driver:
    id: str
    description: str
    pid: int | None = None
    address: str | None = None


class Prover:
    def __init__(
        self, shell: Shell, raylet: Process, patience: float, is_ray_gone: Callable[[], bool]
    ) -> None:
        self._patience = patience
        self._is_ray_gone = is_ray_gone
        self._next_look = Deadline(0)
        self._waiting: dict[int, Future[Any]] = {}
        self._ids = itertools.count()
        self._said: deque[str] = deque(maxlen=8)
        arguments = [PROCESS_NAME, *map(raylet.option, ("--gcs-address", "--node_ip_address"))]
        script = beside_raylet(raylet, _SCRIPTS, "prover.py", quoting.join(arguments))
        self._conversation = Conversation(shell, script, self._hear, _SILENCE_SECONDS)

    @property
    def ended(self) -> bool:
        return self._conversation.ended.is_set()

    def close(self) -> None:
        self._conversation.close()

    def about(self) -> tuple[str, bool]:
        """Ray's version, and whether it checks tokens."""
        answer = self._ask("about")
        return answer["version"], answer["checks_tokens"]

    def versions(self) -> str:
        """The head's versions of Ray and Python, with a blank between them."""
        return str(self._ask("versions"))

    def nodes(self, with_use: bool = False) -> list[RayNode]:
        return [RayNode(**node) for node in self._ask("nodes", with_use)]

    def drain(self, node_id: str, seconds: float) -> bool:
        """`seconds` is how long its work has left, or 0 if that is not known."""
        return bool(self._ask("drain", node_id, seconds))

    def leave_if_idle(self) -> bool:
        """Whether the raylet that this driver runs beside was idle, and is now exiting."""
        return bool(self._ask("leave_if_idle"))

    def runs_task(self, node_id: str, seconds: float) -> bool:
        return bool(self._ask("task", node_id, seconds, extra=seconds))

    def exchange(
        self,
        node_ids: Sequence[str],
        pairs: Sequence[tuple[str, str]],
        tests: Sequence[str],
        seconds: float,
    ) -> tuple[set[tuple[str, ...]], dict[str, list[str]]]:
        """The pairs whose first has fetched from its second, and each node's problem per test."""
        answer = self._ask("exchange", node_ids, pairs, tests, seconds, extra=2 * seconds)
        return set(map(tuple, answer["passed"])), answer["problems"]

    def jobs(self) -> list[Driver]:
        return [Driver(**job) for job in self._ask("jobs")]

    def _should_abort(self) -> bool:
        """Whether Ray has died, which the driver is slow to notice. Callers share one look."""
        if not self._next_look.passed:
            return False
        self._next_look = Deadline(_PROMPT_SECONDS)
        return self._is_ray_gone()

    def _hear(self, line: str) -> None:
        if reply := script_output.answer([line]):
            self._waiting.pop(reply["id"]).set_result(reply)
        else:
            self._said.append(line)

    def _ask(self, what: str, *arguments: object, extra: float = 0) -> Any:
        number = next(self._ids)
        future = self._waiting[number] = Future()
        self._conversation.send(json.dumps({"id": number, "what": what, "arguments": arguments}))
        deadline = Deadline(self._patience + extra)
        prompt = Deadline(_PROMPT_SECONDS)
        while not wait([future], 0.2).done:
            if self.ended and self._conversation.lost:
                raise self._conversation.lost
            if self.ended or deadline.passed or (prompt.passed and self._should_abort()):
                self.close()
                fix = "Look at the head's Ray logs; `sshcluster up` restarts the cluster."
                raise UnknownError("ray", "Ray on the head does not answer", fix, list(self._said))
        reply = future.result()
        if "error" in reply:
            failed = "a task pinned to it failed" if what == "task" else f"Ray cannot list {what}"
            said = reply["error"].splitlines()[-6:]
            raise TransientError("ray", failed, "Look at its Ray logs.", said)
        return reply["value"]
