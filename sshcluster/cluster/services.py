"""A server that we leave running beside a node's Ray. It ends with that Ray, as ownership says."""

import time
from collections.abc import Callable
from dataclasses import dataclass, field

from sshcluster.base import paths, quoting
from sshcluster.base.errors import TransientError
from sshcluster.base.scripts import as_python
from sshcluster.base.threads import Deadline
from sshcluster.cluster.facts.processes import Process, send_signal
from sshcluster.cluster.facts.raylet import python_of, take_environment
from sshcluster.cluster.observe.judge import Observation
from sshcluster.remote.shell import Shell

_APPEARING_SECONDS = 2  # from its start until the process table shows it
_POLL_SECONDS = 0.1


@dataclass(frozen=True)
class Service:
    """A Python script that runs in the raylet's environment, such as a server."""

    name: str  # of its process, its log and its check. Later releases must know it.
    title: str  # for messages
    source: str = field(repr=False)
    arguments: str = ""  # shell words
    prelude: str = field(default="", repr=False)  # shell
    listens: bool = True  # if so, it is ready only once it does

    @property
    def log(self) -> str:
        return f"{paths.STATE}/{self.name}.log"

    def processes(self, seen: Observation) -> list[Process]:
        return [each for each in seen.ours if each.our_program == f"sshcluster-{self.name}"]

    def is_running(self, seen: Observation) -> bool:
        return any(not process.frozen for process in self.processes(seen))

    def ensure(
        self, shell: Shell, seen: Observation, look: Callable[[], Observation], timeout: float
    ) -> tuple[Process, int]:
        """Starts it unless it is running. Returns its process, and its port or 0."""
        if not self.is_running(seen):
            if frozen := self.processes(seen):
                send_signal(shell, "KILL", frozen, 5)
            self._start(shell, seen.raylets[0])
        deadline = Deadline(timeout)
        appearing = Deadline(_APPEARING_SECONDS)
        while not deadline.passed and (self.is_running(seen) or not appearing.passed):
            for process in (each for each in self.processes(seen) if not each.frozen):
                if not self.listens:
                    return process, 0
                for listener in seen.snapshot.listeners_of([process]):
                    return process, listener.port
            time.sleep(_POLL_SECONDS)
            seen = look()
        said = shell.ask(f"tail -n 6 {quoting.quote_path(self.log)}").lines
        raise TransientError(self.name, f"{self.title} does not start", f"Read {self.log}.", said)

    def _start(self, shell: Shell, raylet: Process) -> None:
        python = quoting.quote(python_of(raylet))
        server = as_python(self.source, python, f"sshcluster-{self.name} {self.arguments}")
        log = quoting.quote_path(self.log)
        shell.run(
            # A full home costs it only its log.
            f'log={log}; mkdir -p "${{log%/*}}" && (umask 077 && : >"$log") || log=/dev/null\n'
            + detached(f"{take_environment(raylet)}{self.prelude}\n{server}", '"$log"')
        )


def detached(script: str, log: str = "/dev/null") -> str:
    """Shell that starts the script as a daemon, which outlives our login. `log` is a shell word."""
    body = quoting.quote(f"unset SSHCLUSTER_COMMAND\n{script}")
    daemon = """setsid bash --norc -c 'eval "$SSHCLUSTER_COMMAND"'"""
    # Without job control, bash would have it ignore SIGINT, and so would all of its children.
    return f"(set -m; SSHCLUSTER_COMMAND={body} {daemon} </dev/null >>{log} 2>&1 &)\n"
