"""Fetches what a node lacks of a tree, and lets the next node read it as it arrives."""

from __future__ import annotations

import contextlib
import errno
import os
import time
from typing import Iterable, Iterator

from sshcluster.content.peer import manifest
from sshcluster.content.peer.manifest import BLOCK, PIECE, BlobDigest, ChangedError, Entry
from sshcluster.content.peer.places import BlobStore, Mirror
from sshcluster.content.peer.wire import Ask, UpstreamError

_POLL_SECONDS = 0.02
_WORTH_REMEMBERING = 1 << 16  # a smaller file that is there twice is fetched twice


class Receiver:
    """`fetch` goes on from whatever is there, so it can be repeated with another upstream."""

    def __init__(self, root: bytes, pages: BlobStore, files: BlobStore | Mirror) -> None:
        self.root = root
        self.is_receiving = True  # if not, a blob that is missing will not come
        self.lacking_bytes = 0
        self.lacking_files = 0
        self.fetched = 0  # of those bytes
        self.steps = 0  # grows with all work, to tell a slow disk from one that hangs
        self._pages = pages
        self._files = files
        self._request: bytes | None = None
        self._is_planned = False
        self._begun: dict[bytes, BlobDigest] = {}

    def plan(self, ask: Ask) -> None:
        """Fetches the manifest, and finds out what is lacking."""
        self._fetch_pages(ask, [self.root])
        self._fetch_pages(ask, self.page_keys())
        self.lacking_bytes = self.lacking_files = self.fetched = 0
        self._begun.clear()
        asked: set[int] = set()
        lines = []
        for key in self.page_keys():
            entries = enumerate(manifest.read_page(self.page(key)))
            wanted = [(n, self._offset(e)) for n, e in entries if self._is_lacking(e, asked)]
            lines += [manifest.request_line(key, wanted)] if wanted else []
        self._request = b"".join(lines)

    def fetch(self, ask: Ask) -> None:
        if self._request is None:
            self.plan(ask)
        request = self._request or b""
        self._request = None
        if not self._is_planned:
            self._files.make_folders(self.entries())
            self._remove_unusable(request)
        self._is_planned = True
        try:
            self._receive(ask, request)
        except OSError as error:
            # A running cluster may need the disk more than the next attempt needs these.
            if error.errno in (errno.ENOSPC, errno.EDQUOT):
                for entry, _ in manifest.requested(request, self.page):
                    _remove(self._files.partial_path(entry))
            raise

    def page_keys(self) -> list[bytes]:
        return self.page(self.root).split()

    def entries(self) -> Iterator[Entry]:
        for key in self.page_keys():
            self.steps += 1
            yield from manifest.read_page(self.page(key))

    def page(self, key: bytes) -> bytes:
        entry = Entry(b"", manifest.FILE, key)
        while not (store := self._store_with(entry)):
            self._wait(entry)
        with open(store.path(entry), "rb") as file:
            return file.read()

    def content(self, entry: Entry, offset: int) -> Iterator[bytes]:
        """It follows a file that is still growing, and gives an empty chunk before each wait."""
        while (descriptor := self._open(entry)) is None:
            yield b""
            self._wait(entry)
        size = entry.size
        try:
            while offset < size:
                was_receiving = self.is_receiving
                data = os.pread(descriptor, min(BLOCK, size - offset), offset)
                offset += len(data)
                yield data
                if not (data or was_receiving):
                    raise UpstreamError(f"its copy of {os.fsdecode(entry.path)} is cut short")
                if not data:
                    time.sleep(_POLL_SECONDS)
        finally:
            os.close(descriptor)

    def _open(self, entry: Entry) -> int | None:
        with contextlib.suppress(FileNotFoundError):
            if self._files.is_whole(entry):
                return os.open(self._files.path(entry), os.O_RDONLY)
            if self._is_planned:
                return os.open(self._files.partial_path(entry), os.O_RDONLY)
        return None

    def _wait(self, entry: Entry) -> None:
        if self.is_receiving:
            time.sleep(_POLL_SECONDS)
        elif not (self._files.is_whole(entry) if entry.path else self._store_with(entry)):
            raise UpstreamError(f"it lacks {os.fsdecode(entry.path) or 'the list of files'}")

    def _store_with(self, page: Entry) -> BlobStore | None:
        stores = (each for each in (self._pages, self._files) if isinstance(each, BlobStore))
        return next((each for each in stores if each.is_whole(page)), None)

    def _fetch_pages(self, ask: Ask, keys: Iterable[bytes]) -> None:
        pages = (Entry(b"", manifest.FILE, key) for key in keys)
        lacking = [page for page in pages if not self._store_with(page)]
        for page in lacking:
            _remove(self._pages.path(page))
        self._receive(ask, b"".join(manifest.request_line(page.value) for page in lacking))

    def _is_lacking(self, entry: Entry, asked: set[int]) -> bool:
        self.steps += 1
        if not entry.has_blob or self._files.is_whole(entry):
            return False
        if entry.size < _WORTH_REMEMBERING:
            return True
        count = len(asked)
        asked.add(hash(self._files.partial_path(entry)))
        return len(asked) > count

    def _offset(self, entry: Entry) -> int:
        """How much of it is here from a transfer that was cut off, and passes its checks."""
        digest = BlobDigest()
        path = self._files.partial_path(entry)
        with contextlib.suppress(FileNotFoundError):
            # One with more links is part of a tree, and was edited there.
            if entry.size > PIECE and os.stat(path).st_nlink == 1:
                self._begun[path] = digest = self._check_pieces(entry)
        self.lacking_bytes += entry.size - digest.length
        self.lacking_files += 1
        return digest.length

    def _check_pieces(self, entry: Entry) -> BlobDigest:
        """Up to the first that is wrong or cut short, or to the file's last."""
        good = BlobDigest()
        with open(self._files.partial_path(entry), "rb") as file:
            while good.length + PIECE < entry.size and len(piece := file.read(PIECE)) == PIECE:
                longer = good.copy()
                longer.add(piece)
                if not longer.agrees_with(entry):
                    break
                good = longer
                self.steps += 1
        return good

    def _remove_unusable(self, request: bytes) -> None:
        """From here on, files are only cut or extended, so that a reader can follow them."""
        for entry, offset in manifest.requested(request, self.page):
            path = self._files.partial_path(entry)
            if offset:
                os.chmod(path, 0o600)
                os.truncate(path, offset)
            else:
                _remove(path)

    def _receive(self, ask: Ask, request: bytes) -> None:
        if not request:
            return
        with contextlib.closing(ask(request)) as chunks:  # type: ignore[type-var]
            incoming = _Incoming(chunks)
            for entry, offset in manifest.requested(request, self.page):
                self._store(self._files if entry.path else self._pages, entry, offset, incoming)
            next(chunks, None)  # the answer's end

    def _store(
        self, place: BlobStore | Mirror, entry: Entry, offset: int, incoming: _Incoming
    ) -> None:
        parts = incoming.take(entry.size - offset)
        self.steps += 1
        if place.is_whole(entry):
            self.fetched += sum(map(len, parts))
            return
        path = place.partial_path(entry)
        digest = self._begun.pop(path) if offset else BlobDigest()
        descriptor = os.open(path, os.O_WRONLY | os.O_CREAT | os.O_APPEND, 0o600)
        try:
            if os.fstat(descriptor).st_size != offset:
                os.ftruncate(descriptor, offset)
            for part in parts:
                digest.add(part)
                if not digest.agrees_with(entry):
                    raise ChangedError(entry.path)
                self.fetched += len(part)
                self.steps += 1
                while part:
                    part = part[os.write(descriptor, part) :]
            place.seal(descriptor, entry)
        finally:
            os.close(descriptor)


class _Incoming:
    """Cuts a stream of chunks where its blobs end."""

    def __init__(self, chunks: Iterator[bytes]) -> None:
        self._chunks = chunks
        self._rest = memoryview(b"")

    def take(self, length: int) -> Iterator[memoryview]:
        while length:
            if not self._rest:
                if (chunk := next(self._chunks, None)) is None:
                    raise UpstreamError("the transfer has ended early")
                self._rest = memoryview(chunk)
            part = self._rest[:length]
            self._rest = self._rest[length:]
            length -= len(part)
            yield part


def _remove(path: bytes) -> None:
    with contextlib.suppress(FileNotFoundError):
        os.unlink(path)
