"""Frames, which are the same over SSH and between hosts."""

from __future__ import annotations

import contextlib
import json
import os
import struct
import subprocess
import threading
from typing import Any, Callable, Iterable, Iterator, Sequence

from sshcluster.content.peer.manifest import BLOCK, ChangedError

MESSAGE = b"m"  # JSON, between the operator and a peer
REQUEST = b"r"
DATA = b"d"
END = b"e"
CHANGED = b"c"  # this and the next end an answer early
FAILED = b"x"
BEAT = b"h"
BEAT_SECONDS = 1
_HEADER = struct.Struct("!cI")
_LONGEST = 1 << 26

Ask = Callable[[bytes], Iterator[bytes]]  # from a request to the blobs that it names


class UpstreamError(Exception):
    """The host that we fetch from has gone, or does not have it."""


def frame(kind: bytes, payload: bytes = b"") -> bytes:
    return _HEADER.pack(kind, len(payload)) + payload


def message(**fields: Any) -> bytes:
    return frame(MESSAGE, json.dumps(fields).encode())


def read_frames(read: Callable[[], bytes | None]) -> Iterator[tuple[bytes, bytes]]:
    """Until `read` gives None. Heartbeats are left out."""
    pending = bytearray()
    while (data := read()) is not None:
        pending += data
        while len(pending) >= _HEADER.size:
            kind, length = _HEADER.unpack_from(pending)
            if length > _LONGEST:
                raise ValueError("something else was printed in between")
            if len(pending) < (end := _HEADER.size + length):
                break
            payload = bytes(pending[_HEADER.size : end])
            del pending[:end]
            if kind != BEAT:
                yield kind, payload


def as_answer(chunks: Iterable[bytes]) -> Iterator[bytes]:
    try:
        for chunk in chunks:
            yield frame(DATA, chunk)
        yield frame(END)
    except ChangedError as error:
        yield frame(CHANGED, error.args[0])
    except Exception as error:
        yield frame(FAILED, os.fsencode(str(error)))


def from_answer(frames: Iterable[tuple[bytes, bytes]]) -> Iterator[bytes]:
    for kind, payload in frames:
        if kind == END:
            return
        if kind == CHANGED:
            raise ChangedError(payload)
        if kind != DATA:
            raise UpstreamError(os.fsdecode(payload))
        yield payload
    raise UpstreamError("the connection has closed")


def in_blocks(chunks: Iterable[bytes]) -> Iterator[bytes]:
    """Joins small chunks. An empty one says that the next may be long in coming."""
    pending = bytearray()
    for chunk in chunks:
        pending += chunk
        if len(pending) >= BLOCK or (pending and not chunk):
            yield bytes(pending)
            pending.clear()
    if pending:
        yield bytes(pending)


def piped(command: Sequence[str], chunks: Iterable[bytes]) -> Iterator[bytes]:
    """What the command makes of them."""
    process = subprocess.Popen(
        command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL
    )
    errors = []

    def feed() -> None:
        assert process.stdin
        with contextlib.suppress(BrokenPipeError), process.stdin:
            try:
                process.stdin.writelines(chunks)
            except Exception as error:
                errors.append(error)

    threading.Thread(target=feed, daemon=True).start()
    assert process.stdout
    try:
        while data := os.read(process.stdout.fileno(), BLOCK):
            yield data
        if errors:
            raise errors[0]
    finally:
        process.kill()
        process.wait()
        process.stdout.close()
