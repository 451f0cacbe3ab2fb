"""What every way of reaching a host provides."""

from collections.abc import Iterable
from typing import Protocol

from sshcluster.base import quoting
from sshcluster.base.errors import HostError

BOOTSTRAP_COMMAND = f"exec {quoting.join(quoting.BOOTSTRAP)}"


class Pipe(Protocol):
    """One process on a host. Each method returns or raises OSError in bounded time."""

    def write(self, data: bytes) -> None: ...

    def feed(self, chunks: Iterable[bytes]) -> None:
        """Write them all, at the reader's pace and so without a bound, and then end the input."""

    def read(self, timeout: float) -> tuple[bytes, bytes] | None:
        """What has come on stdout and on stderr; None once the process is gone."""

    def close(self) -> None: ...


class Link(Protocol):
    def spawn(self) -> Pipe:
        """Start `quoting.BOOTSTRAP`, which waits for a script."""

    def spawn_error(self, said: list[str]) -> HostError:
        """The error for a process from `spawn` that printed this, and never ran its script."""
        fix = "Make sure that `ssh HOST bash -c true` works and waits for no input."
        return HostError("shell", "the login did not lead to bash", fix, said)

    def ping(self) -> bool:
        """Whether an sshd answers a request that involves no login files."""
        return False

    def spawn_sftp(self) -> Pipe:
        raise OSError("only a host that is reached by SSH has an SFTP server")

    def dial(self, host: str, port: int) -> Pipe:
        """A TCP connection that starts from the host."""
        raise OSError("a scheduler's job forwards no ports")

    def terminal(self, script: str) -> list[str]:
        """The command that runs a short script on the host, attached to our terminal."""
        raise OSError("a terminal needs the system's ssh, and a host outside a scheduler's job")

    def close(self) -> None:
        """End the connection, if there is one."""
        return None
