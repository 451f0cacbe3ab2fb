"""Shells inside a scheduler's job, through the agent that probes/scripts/agent.py is."""

import base64
import contextlib
import itertools
import json
import queue
import re
import threading
from collections import deque
from collections.abc import Callable, Iterable
from typing import Any

from sshcluster import quoting, threads
from sshcluster.remote.link import Pipe
from sshcluster.remote.shell import clean_lines

_LINE = re.compile(rb"(\d+) ([a-z]+) ([A-Za-z0-9+/=]*)")


class _Channel:
    def __init__(self, send: Callable[[str, bytes], None]) -> None:
        self._send = send
        self._is_gone = False
        self.received: queue.SimpleQueue[tuple[str, bytes]] = queue.SimpleQueue()

    def write(self, data: bytes) -> None:
        if data:
            self._send("in", data)

    def feed(self, chunks: Iterable[bytes]) -> None:
        for chunk in chunks:
            self.write(chunk)
        self._send("in", b"")

    def read(self, timeout: float) -> tuple[bytes, bytes] | None:
        if self._is_gone:
            return None
        try:
            verb, data = self.received.get(timeout=timeout)
        except queue.Empty:
            return b"", b""
        if verb == "lost":
            raise OSError(data.decode())
        self._is_gone = verb == "gone"
        return (data, b"") if verb == "out" else (b"", data)

    def close(self) -> None:
        self.received.put(("gone", b""))
        with contextlib.suppress(OSError):
            self._send("close", b"")


class AgentLink:
    def __init__(self, pipe: Pipe, on_signal: Callable[[int], object] = int) -> None:
        self._pipe = pipe
        self._on_signal = on_signal
        self._channels: dict[int, _Channel] = {}
        self._numbers = itertools.count(1)
        self._writing = threading.Lock()
        self._ready = threading.Event()
        self.said: deque[str] = deque(maxlen=6)  # by the scheduler's launcher, mostly
        self.about: dict[str, Any] = {}
        self.reply = ""
        self.ended = threading.Event()
        threads.background(self._listen)

    def is_ready(self, seconds: float) -> bool:
        return self._ready.wait(seconds) and not self.ended.is_set()

    def spawn(self) -> Pipe:
        number = next(self._numbers)
        channel = _Channel(lambda verb, data: self._send(number, verb, data))
        self._channels[number] = channel
        self._send(number, "spawn", json.dumps(quoting.BOOTSTRAP).encode())
        return channel

    def spawn_sftp(self) -> Pipe:
        raise OSError("a scheduler's job has no SFTP server, so it needs rsync")

    def dial(self, host: str, port: int) -> Pipe:
        raise OSError("a scheduler's job forwards no ports")

    def terminal(self, script: str) -> list[str]:
        raise OSError("a scheduler's job gives no terminal")

    def close(self) -> None:
        self._pipe.close()

    def finish(self) -> None:
        """Tell the agent that we are done; `ended` is set once it has cleaned up."""
        with contextlib.suppress(OSError):
            self._pipe.feed(())

    def _send(self, number: int, verb: str, data: bytes) -> None:
        if verb == "close":
            self._channels.pop(number, None)
        if self.ended.is_set():
            raise OSError(self._last_words())
        with self._writing:
            self._pipe.write(f"{number} {verb} ".encode() + base64.b64encode(data) + b"\n")

    def _last_words(self) -> str:
        return "; ".join(["its task in the job has ended", *list(self.said)[-2:]])

    def _listen(self) -> None:
        partial = b""
        try:
            while (received := self._pipe.read(1)) is not None:
                self.said.extend(clean_lines(received[1]))
                *lines, partial = (partial + received[0]).split(b"\n")
                for line in lines:
                    if match := _LINE.fullmatch(line):
                        self._hear(int(match[1]), match[2].decode(), base64.b64decode(match[3]))
                    else:
                        self.said.extend(clean_lines(line))
        finally:
            self.ended.set()
            self._ready.set()
            for channel in list(self._channels.values()):
                channel.received.put(("lost", self._last_words().encode()))

    def _hear(self, number: int, verb: str, data: bytes) -> None:
        if channel := self._channels.get(number):
            channel.received.put((verb, data))
        elif verb == "reply":
            self.reply = data.decode(errors="replace")
        elif verb == "signal":
            self._on_signal(data[0])
        elif verb == "ready":
            self.about = json.loads(data)
            self._ready.set()
