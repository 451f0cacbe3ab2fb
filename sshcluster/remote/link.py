"""What every way of reaching a host provides."""

from typing import Protocol


class Pipe(Protocol):
    """One process on a host. Each method returns or raises OSError in bounded time."""

    def write(self, data: bytes) -> None: ...

    def read(self, timeout: float) -> tuple[bytes, bytes] | None:
        """What has come on stdout and on stderr; None once the process is gone."""

    def close(self) -> None: ...


class Link(Protocol):
    def spawn(self) -> Pipe:
        """Start `quoting.BOOTSTRAP`, which waits for a script."""

    def spawn_sftp(self) -> Pipe: ...

    def close(self) -> None: ...
