"""One peer's life: it does what the operator says on stdin, and serves until that falls silent."""

from __future__ import annotations

import contextlib
import errno
import json
import os
import queue
import select
import shutil
import socket
import sys
import tempfile
import threading
import time
from functools import partial
from typing import Any, Iterator, Sequence

from sshcluster.base.credential import Credential
from sshcluster.content.peer import network, scan, wire
from sshcluster.content.peer.manifest import BLOCK, ChangedError
from sshcluster.content.peer.places import BlobStore, Mirror
from sshcluster.content.peer.receive import Receiver

_QUEUED_FRAMES = 16


class Peer:
    """The methods from `offer` to `assemble` are the commands, and return their replies."""

    def __init__(self, silence: float, zstd: str, seeds: str) -> None:
        self._silence = silence
        self._zstd = zstd  # with it, every answer is compressed
        self._seeds = seeds
        self._commands: queue.Queue[dict[str, Any]] = queue.Queue()
        self._answers: queue.Queue[tuple[bytes, bytes]] = queue.Queue(_QUEUED_FRAMES)
        self._writing = threading.Lock()
        self._lock = contextlib.ExitStack()
        self._scratch = b""
        self._receiver: Receiver | None = None
        self._read = (0, 0)
        self._listed = 0
        self._on_wire = 0

    def offer(
        self,
        top: str,
        index: str,
        prefix: str,
        selection: Sequence[str],
        own_folders: Sequence[str],
        is_estimate: bool,
    ) -> dict[str, Any]:
        """Scans a folder of the user's."""
        source = _path(top)
        scan.require_outside(source, map(_path, [index, *own_folders]))
        scratch = self._make_scratch() if is_estimate else b""
        self._holder: network.Holder
        self._holder = folder = scan.ScannedFolder(source, _path(index), prefix.encode(), scratch)

        def counted() -> Iterator[scan.Sighting]:
            for each in scan.walk(source, selection[0], selection[1]):
                self._listed += 1
                yield each

        def on_progress(done: int, total: int) -> None:
            self._read = (done, total)

        return {"tree": folder.scan(counted(), on_progress)}

    def open(self, folder: str, root: str, role: str, is_data: bool) -> dict[str, Any]:
        os.umask(0o022)
        self._store = pages = BlobStore(_path(folder), is_data)
        if role in ("estimate", "mirror"):
            pages = BlobStore(self._make_scratch())
        if role != "hold":
            self._lock.enter_context(pages.locked(partial(self._tell, is_waiting=True)))
        files = Mirror(_path(folder)) if role == "mirror" else self._store
        self._holder = self._receiver = Receiver(root.encode(), pages, files)
        self._receiver.is_receiving = role != "hold"
        return {}

    def listen(self, credential: Sequence[str], ports: list[int], word: str) -> dict[str, Any]:
        def ask(request: bytes) -> Iterator[bytes]:
            chunks = network.answer(self._holder, request)
            return (
                wire.piped([self._zstd, "-1cq", "--single-thread"], chunks)
                if self._zstd
                else chunks
            )

        def give_seeds(caller: socket.socket) -> None:
            if self._seeds and caller.recv(len(word), socket.MSG_WAITALL) == word.encode():
                with open(self._seeds, "rb") as file:
                    caller.sendall(file.read())

        self._credential = Credential(*credential)
        return {"port": network.BlobServer(ask, self._credential, ports, give_seeds).port}

    def plan(self, upstream: Sequence[Any] | None) -> dict[str, Any]:
        assert self._receiver
        self._receiver.plan(self._ask(upstream))
        return {"bytes": self._receiver.lacking_bytes, "files": self._receiver.lacking_files}

    def fetch(self, upstream: Sequence[Any] | None) -> dict[str, Any]:
        assert self._receiver
        self._receiver.fetch(self._ask(upstream))
        self._receiver.is_receiving = False
        return {"bytes": self._on_wire}

    def assemble(self, name: str, owner: str, placeholder: str, replaces: bool) -> dict[str, Any]:
        receiver = self._receiver
        assert receiver
        if replaces or not os.path.exists(os.path.join(self._store.folder, name.encode())):
            pages = [receiver.root, *receiver.page_keys()]
            names = (name.encode(), owner.encode())
            entries = receiver.entries()
            self._store.assemble(*names, pages, entries, placeholder.encode())
        self._lock.close()
        return {}

    def _ask(self, upstream: Sequence[Any] | None) -> wire.Ask:
        """Of the host with these addresses and this port, or else of the operator."""

        def of_operator(request: bytes) -> Iterator[bytes]:
            self._write(wire.frame(wire.REQUEST, request))
            return wire.from_answer(iter(self._answers.get, None))

        ask: wire.Ask = of_operator
        if upstream:
            ask = network.from_host(upstream[0], upstream[1], self._credential, self._silence)

        def counted(request: bytes) -> Iterator[bytes]:
            for chunk in ask(request):
                self._on_wire += len(chunk)
                yield chunk

        if self._zstd:
            return lambda request: wire.piped([self._zstd, "-dcq"], counted(request))
        return counted

    def _make_scratch(self) -> bytes:
        self._scratch = tempfile.mkdtemp(prefix=b"sshcluster-")
        return self._scratch

    def run(self) -> None:
        for work in (self._obey, self._beat):
            threading.Thread(target=work, daemon=True).start()

        def read() -> bytes | None:
            is_ready = select.select([0], [], [], 2 * self._silence)[0]
            return (os.read(0, BLOCK) or None) if is_ready else None

        for kind, payload in wire.read_frames(read):
            if kind == wire.MESSAGE:
                self._commands.put(json.loads(payload))
            else:
                self._answers.put((kind, payload))
        self._exit()

    def _obey(self) -> None:
        for command in iter(self._commands.get, None):
            try:
                self._tell(reply=getattr(self, command.pop("do"))(**command))
            except Exception as error:
                self._tell(**describe_failure(error))

    def _beat(self) -> None:
        while True:
            time.sleep(wire.BEAT_SECONDS)
            if receiver := self._receiver:
                self._tell(progress=(receiver.fetched, receiver.lacking_bytes, receiver.steps))
            else:
                self._tell(progress=(*self._read, self._listed))

    def _tell(self, **fields: Any) -> None:
        self._write(wire.message(**fields))

    def _write(self, data: bytes) -> None:
        try:
            with self._writing:
                sys.stdout.buffer.write(data)
                sys.stdout.buffer.flush()
        except OSError:
            self._exit()

    def _exit(self) -> None:
        if self._scratch:
            shutil.rmtree(self._scratch, ignore_errors=True)
        os._exit(0)


def describe_failure(error: Exception) -> dict[str, str]:
    kinds = {
        network.NoRouteError: "no-route",
        wire.UpstreamError: "upstream",
        scan.TooManyFilesError: "too-many",
    }
    if isinstance(error, ChangedError):
        return {"failure": "changed", "detail": os.fsdecode(error.args[0])}
    if isinstance(error, OSError):
        is_full = error.errno in (errno.ENOSPC, errno.EDQUOT)
        detail = f"{os.fsdecode(error.filename or 'a file')}: {error.strerror or error}"
        return {"failure": "full" if is_full else "disk", "detail": detail}
    return {"failure": kinds.get(type(error), type(error).__name__), "detail": str(error)}


def _path(text: str) -> bytes:
    return os.path.abspath(os.path.expanduser(text.encode(errors="surrogateescape")))


def main(silence: str, zstd: str = "", seeds: str = "") -> None:
    Peer(float(silence), zstd, seeds).run()
