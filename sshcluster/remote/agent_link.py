"""Shells inside a scheduler's job, through the agent that schedulers/scripts/agent.py is."""

import base64
import contextlib
import itertools
import json
import re
import threading
from collections import deque
from collections.abc import Callable, Iterable
from typing import Any

from sshcluster.base import quoting, threads
from sshcluster.base.errors import HostError
from sshcluster.base.events import ignore
from sshcluster.remote.link import Link, Pipe
from sshcluster.remote.shell import clean_lines

_LINE = re.compile(rb"(\d+) ([a-z]+) ([A-Za-z0-9+/=]*)")
_LONGEST_LINE = 1 << 20  # the agent's are far shorter, so a longer one is a launcher's chatter
_UNREAD_BYTES = 32 << 20
_READ_BYTES = 1 << 15
# A full channel holds up the others and their heartbeats, so its reader may pause only briefly.
_PAUSE_SECONDS = 5


class _Channel:
    def __init__(self, send: Callable[[str, bytes], None]) -> None:
        self._send = send
        self._unread = {"out": bytearray(), "err": bytearray()}
        self._changed = threading.Condition()
        self._has_ended = False
        self._error: Exception | None = None
        self.window = threading.Semaphore(16)  # chunks that the command has yet to take

    def receive(self, verb: str, data: bytes) -> None:
        """While the channel is full we read nothing from the agent, which slows the command."""
        with self._changed:
            if not self._changed.wait_for(self._has_room, _PAUSE_SECONDS):
                message = f"{_UNREAD_BYTES >> 20} MB of a command's output were waiting to be read"
                self.end(HostError("output", message, "Redirect it to a file, not to a pager."))
            if verb == "gone":
                self.end()
            elif verb in self._unread and not self._has_ended:
                self._unread[verb] += data
                self._changed.notify_all()

    def end(self, error: Exception | None = None) -> None:
        with self._changed:
            if not self._has_ended:
                self._has_ended = True
                self._error = error
                self._changed.notify_all()

    def _has_room(self) -> bool:
        return self._has_ended or sum(map(len, self._unread.values())) < _UNREAD_BYTES

    def write(self, data: bytes) -> None:
        if data:
            self._send("in", data)

    def feed(self, chunks: Iterable[bytes]) -> None:
        for chunk in filter(None, chunks):
            self.window.acquire()
            self.write(chunk)
        self._send("in", b"")

    def read(self, timeout: float) -> tuple[bytes, bytes] | None:
        out, err = self._unread.values()
        with self._changed:
            self._changed.wait_for(lambda: out or err or self._has_ended, timeout)
            if self._has_ended and not (out or err):
                if self._error:
                    raise self._error
                return None
            received = bytes(out[:_READ_BYTES]), bytes(err[:_READ_BYTES])
            del out[:_READ_BYTES], err[:_READ_BYTES]
            self._changed.notify_all()
            return received

    def close(self) -> None:
        self.end()
        with contextlib.suppress(OSError):
            self._send("close", b"")


class AgentLink(Link):
    def __init__(self, pipe: Pipe, on_signal: Callable[[int], object] = ignore) -> None:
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
                *lines, partial = (partial[-_LONGEST_LINE:] + received[0]).split(b"\n")
                for line in lines:
                    if match := _LINE.fullmatch(line):
                        self._hear(int(match[1]), match[2].decode(), base64.b64decode(match[3]))
                    else:
                        self.said.extend(clean_lines(line))
        finally:
            self.ended.set()
            self._ready.set()
            for channel in list(self._channels.values()):
                channel.end(OSError(self._last_words()))

    def _hear(self, number: int, verb: str, data: bytes) -> None:
        if channel := self._channels.get(number):
            channel.receive(verb, data)
        elif verb == "taken" and (channel := self._channels.get(int(data))):
            channel.window.release()
        elif verb == "reply":
            self.reply = data.decode(errors="replace")
        elif verb == "signal":
            self._on_signal(data[0])
        elif verb == "ready":
            self.about = json.loads(data)
            self._ready.set()
