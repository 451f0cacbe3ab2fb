"""The output of a job's ranks, gathered in its output.log on the head."""

from __future__ import annotations

import contextlib
import re
import threading
from pathlib import Path

_KEPT_BYTES = 4000
_LINE = re.compile(rb"[^\r\n]*(?:\r\n|\r|\n)|[^\r\n]+")


class RanksOutput:
    """With several ranks, each line is marked, and no two are mixed."""

    def __init__(self, log: Path, count: int) -> None:
        self._log = log
        self._count = count
        self._writing = threading.Lock()
        self._held = [b""] * count  # a line whose end has yet to come
        self._last = [b""] * count
        self._lengths = [0] * count
        self._open_line: int | None = None  # whose is at the log's end

    def add(self, rank: int, data: bytes) -> None:
        """No data means a pause. An unfinished line, such as a prompt, is then shown."""
        self._lengths[rank] += len(data)
        self._last[rank] = (self._last[rank] + data)[-_KEPT_BYTES:]
        lines = _LINE.findall(self._held[rank] + data)
        is_unfinished = data and self._count > 1 and not data.endswith((b"\r", b"\n"))
        holds_back = is_unfinished and len(lines[-1]) < _KEPT_BYTES
        self._held[rank] = lines.pop() if holds_back else b""
        with self._writing:
            self._write(b"".join(self._marked(rank, line) for line in lines))

    def say(self, text: str) -> None:
        with self._writing:
            start = b"" if self._open_line is None else b"\n"
            self._open_line = None
            self._write(start + f"sshcluster: {text}\n".encode())

    def length(self, rank: int) -> int:
        """Of what has come from it."""
        return self._lengths[rank]

    def last_lines(self, rank: int) -> list[str]:
        return self._last[rank].decode(errors="replace").splitlines()[-20:]

    def _marked(self, rank: int, line: bytes) -> bytes:
        start = b""
        if self._count > 1 and self._open_line != rank:
            start = (b"" if self._open_line is None else b"\n") + b"[rank %d] " % rank
        self._open_line = None if line.endswith((b"\r", b"\n")) else rank
        return start + line

    def _write(self, data: bytes) -> None:
        if data:
            with contextlib.suppress(OSError), self._log.open(
                "ab"
            ) as log:  # a full disk ends no job
                log.write(data)
