"""Our end of the line to a peer, which lives for as long as this does."""

import json
import queue
import secrets
from collections.abc import Callable, Iterable, Iterator
from functools import cache
from pathlib import Path
from typing import Any

from sshcluster.base import quoting, threads
from sshcluster.base.certificates import issue
from sshcluster.base.errors import HostError, LinkLostError, TransientError
from sshcluster.base.events import ignore
from sshcluster.base.scripts import Scripts
from sshcluster.cluster.engine.node import Node
from sshcluster.content.peer import wire
from sshcluster.remote.shell import Shell, clean_lines

_SCRIPTS = Scripts(__file__)
_MODULES = ("manifest", "wire", "scan", "places", "receive", "network", "main")  # in import order
_SECRET = secrets.token_hex(32)  # of this command's transfers; it is only ever in memory


class PeerError(Exception):
    """`kind` is one of those in the peer's `describe_failure`."""

    def __init__(self, failure: str, detail: str) -> None:
        super().__init__(detail)
        self.kind = failure
        self.detail = detail


class PeerSession:
    """`prelude` is shell that sets $python, and perhaps $zstd and $seeds."""

    def __init__(
        self, node: Node, shell: Shell, prelude: str, answer: wire.Ask | None = None
    ) -> None:
        self.node = node
        self.port = 0
        self.has_ended = False
        self.is_origin = False  # it serves the user's own copy
        self._answer = answer
        self._outgoing: queue.Queue[Iterable[bytes] | None] = queue.Queue()
        self._incoming: queue.Queue[dict[str, Any] | HostError] = queue.Queue()
        self._progress = (0, 0, 0)
        words = f'{node.timeouts.silence} "${{zstd-}}" "${{seeds-}}"'
        script = f"{prelude}\n{quoting.exports({'SSHCLUSTER_CODE': _code()})}"
        script += _SCRIPTS.python("start_peer.py", '"$python" -BIS -X utf8', words)
        self._stream = shell.open(script)
        threads.background(lambda: self._stream.pipe.feed(self._frames()))
        threads.background(self._listen)

    def call(
        self, command: str, on_progress: Callable[[int, int], object] = ignore, **arguments: Any
    ) -> dict[str, Any]:
        self._outgoing.put([wire.message(do=command, **arguments)])
        standstill = threads.Deadline(self.node.timeouts.setup)
        progress = self._progress
        while not standstill.passed:
            try:
                heard = self._incoming.get(timeout=wire.BEAT_SECONDS / 2)
            except queue.Empty:
                if progress != (progress := self._progress):
                    standstill.restart()
                    on_progress(*progress[:2])
                continue
            if isinstance(heard, HostError):
                self._incoming.put(heard)
                raise heard
            if "failure" in heard:
                raise PeerError(**heard)
            if "reply" in heard:
                return dict(heard["reply"])
            self.node.say("waiting for another command that sends files here")
        message = f"a transfer has not advanced for {standstill.seconds:g} s"
        raise HostError("ship", message, "Check the disks, here and at its source.")

    def serve(self, word: str = "") -> None:
        """`word` is what a host says to get the seeds."""
        ports = self.node.cluster.transfer_ports
        self.port = self.call("listen", credential=issue(_SECRET), ports=ports, word=word)["port"]

    def close(self) -> None:
        self.has_ended = True
        self._outgoing.put(None)
        threads.background(self._stream.close)

    def _frames(self) -> Iterator[bytes]:
        while True:
            try:
                if (frames := self._outgoing.get(timeout=wire.BEAT_SECONDS)) is None:
                    return
                yield from frames
            except queue.Empty:
                yield wire.frame(wire.BEAT)

    def _listen(self) -> None:
        error: HostError | None = None
        try:
            for kind, payload in wire.read_frames(self._read):
                if kind == wire.REQUEST and self._answer:
                    self._outgoing.put(wire.as_answer(self._answer(payload)))
                elif "progress" in (heard := json.loads(payload)):
                    self._progress = tuple(heard["progress"])
                else:
                    self._incoming.put(heard)
        except LinkLostError as lost:
            error = lost
        except ValueError:
            fix = "See that no login file prints in the background."
            error = TransientError("ship", "its answer in a transfer cannot be read", fix)
        if not error and (said := clean_lines(self._stream.stderr)[-4:]):
            fix = "It needs Python 3.8 or later with `ssl`, and a disk that may run programs."
            error = TransientError("ship", "our program for transfers has ended", fix, said)
        self._incoming.put(error or LinkLostError("closed by the other side"))
        self.close()

    def _read(self) -> bytes | None:
        return None if self.has_ended else self._stream.read()


@cache
def _code() -> str:
    top = Path(__file__).parents[1]
    names = ["base/credential", *(f"content/peer/{name}" for name in _MODULES)]
    return json.dumps({name: (top / f"{name}.py").read_text() for name in names})
