"""What every way of reaching a host provides."""

from collections.abc import Iterable
from typing import Protocol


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

    def spawn_sftp(self) -> Pipe: ...

    def dial(self, host: str, port: int) -> Pipe:
        """A TCP connection that starts from the host."""

    def terminal(self, script: str) -> list[str]:
        """The command that runs a short script on the host, attached to our terminal."""

    def close(self) -> None: ...
