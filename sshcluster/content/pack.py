"""A tree that is compressed once for all nodes, for files that do not stay on this machine."""

import contextlib
import marshal
import os
from collections.abc import Callable, Container, Iterator, Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import NamedTuple

import zstandard

from sshcluster.content.peer import manifest, wire
from sshcluster.content.peer.manifest import BLOCK, BlobDigest, Entry, Tree

_WORTH_THREADS = 8 << 20


class _Frame(NamedTuple):
    start: int  # in the pack
    length: int


class Pack:
    def __init__(
        self, file: Path, entries: Sequence[Entry], frames: Mapping[bytes, _Frame]
    ) -> None:
        self.entries = entries
        self._file = file
        self._frames = frames
        pages = map(manifest.write_page, manifest.in_pages(entries))
        self._pages = {manifest.key_of(page): page for page in pages}
        root = manifest.write_root(self._pages)
        self._pages[manifest.key_of(root)] = root
        sizes = [entry.size for entry in entries if entry.has_blob]
        self.tree = Tree(manifest.key_of(root).decode(), sum(sizes), len(sizes))

    def content(self, key: bytes, offset: int = 0) -> Iterator[bytes]:
        size = manifest.size_of(key)
        with self._file.open("rb") as pack:
            pack.seek(self._frames[key].start)
            reader = zstandard.ZstdDecompressor().stream_reader(pack)
            reader.seek(offset)
            for at in range(offset, size, BLOCK):
                yield reader.read(min(BLOCK, size - at))

    def frame(self, key: bytes) -> Iterator[bytes]:
        """The blob, compressed."""
        start, length = self._frames[key]
        with self._file.open("rb") as pack:
            for at in range(start, start + length, BLOCK):
                yield os.pread(pack.fileno(), min(BLOCK, start + length - at), at)

    def answer(self, request: bytes) -> Iterator[bytes]:
        """Compressed."""

        def frames() -> Iterator[bytes]:
            for entry, offset in manifest.requested(request, self._pages.__getitem__):
                if not entry.path:
                    yield zstandard.compress(self._pages[entry.value])
                elif offset:
                    yield from map(zstandard.compress, self.content(entry.value, offset))
                else:
                    yield from self.frame(entry.value)

        return wire.in_blocks(frames())

    def lacking(self, whole: Container[str], begun: Mapping[str, int]) -> tuple[int, int, int]:
        """For a store with these blobs: the bytes to send, and the bytes and files it gains."""
        keys = {key.decode(): key for key in self._frames if key.decode() not in whole}
        to_send = 0
        sizes = [entry.size for entry in self.entries if entry.kind == manifest.TEMPLATE]
        for name, key in keys.items():
            size = manifest.size_of(key)
            sizes.append(size - begun.get(name, 0))
            to_send += self._frames[key].length * sizes[-1] // (size or 1)
        return to_send, sum(sizes), len(sizes)


def open_pack(folder: Path) -> Pack | None:
    """None if it is missing or cut short."""
    with contextlib.suppress(FileNotFoundError, ValueError, EOFError):
        entries, frames, length = marshal.loads((folder / "index").read_bytes())
        if (folder / "pack").stat().st_size == length:
            known = {key: _Frame(*frame) for key, frame in frames.items()}
            return Pack(folder / "pack", [Entry(*entry) for entry in entries], known)
    return None


def write_pack(
    folder: Path, files: Mapping[str, Path], is_template: Callable[[Path], bool]
) -> None:
    """`files` has each path in the tree, with the file or link here that belongs there."""
    entries = []
    frames: dict[bytes, tuple[int, int]] = {}
    small = zstandard.ZstdCompressor(write_checksum=True)
    large = zstandard.ZstdCompressor(write_checksum=True, threads=3)
    with (folder / "pack").open("wb") as pack:
        for path, file in sorted(files.items()):
            if file.is_symlink():
                target = os.fsencode(os.readlink(file))
                entries.append(Entry(os.fsencode(path), manifest.LINK, target))
                continue
            about = file.stat()
            start = pack.tell()
            frame = (large if about.st_size > _WORTH_THREADS else small).compressobj(about.st_size)
            digest = BlobDigest()
            with file.open("rb", buffering=0) as source:
                for chunk in iter(partial(source.read, 4 * BLOCK), b""):
                    pack.write(frame.compress(chunk))
                    digest.add(chunk)
            pack.write(frame.flush())
            key = digest.key(about.st_mode)
            frames.setdefault(key, (start, pack.tell() - start))
            kind = manifest.TEMPLATE if is_template(file) else manifest.FILE
            entries.append(Entry(os.fsencode(path), kind, key, digest.checks))
        index = (list(map(tuple, entries)), frames, pack.tell())
        (folder / "index").write_bytes(marshal.dumps(index, 2))
