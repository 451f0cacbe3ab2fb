"""Our own stdout and stderr, and what it means when they cannot be written."""

import contextlib
import io
import os
import select
import sys
from typing import Any


class StreamError(Exception):
    """One of our own streams failed. It is no OSError, which would pass for a host's fault."""

    def __init__(self, message: str, fix: str) -> None:
        super().__init__(message)
        self.fix = fix


class _Output(io.FileIO):
    def write(self, data: Any) -> int:
        try:
            while (count := super().write(data)) is None:
                select.select([], [self], [])  # our parent has left it non-blocking
        except BrokenPipeError:
            raise
        except OSError as error:
            message = f"cannot write to {self.name}: {error.strerror}"
            raise StreamError(message, "Send it to a place that can take it.") from error
        return count


class _Messages(_Output):
    """stderr, with write errors ignored: a closed terminal must not stop a change halfway."""

    def write(self, data: Any) -> int:
        with contextlib.suppress(StreamError, BrokenPipeError):
            return super().write(data)
        return len(data)


def _reopen(kind: type[_Output], is_error: bool) -> io.BufferedWriter:
    raw = kind(2 if is_error else 1, "w", closefd=False)
    raw.name = "stderr" if is_error else "stdout"
    return io.BufferedWriter(raw)


def guard_output() -> None:
    """From here on, whatever fails to print a result raises StreamError."""
    # A socket would take the number of a closed stream. Writes to this stand-in fail.
    while (spare := os.open(os.devnull, os.O_RDONLY)) <= 2:
        os.set_inheritable(spare, True)
    os.close(spare)
    encoding = sys.stdout.encoding if sys.stdout else None
    sys.stdout, sys.stderr = (
        io.TextIOWrapper(file, encoding, "backslashreplace", line_buffering=True)
        for file in (_reopen(_Output, is_error=False), _reopen(_Messages, is_error=True))
    )


def write_all(is_error: bool, data: bytes) -> None:
    """Raises BrokenPipeError once the reader has gone, which hangs up on the command."""
    with _reopen(_Output, is_error) as file:
        file.write(data)
