"""A tree that is compressed once for all nodes, for files that do not stay on this machine."""

import contextlib
import json
import os
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import BinaryIO, NamedTuple

import zstandard

from sshcluster.content.tree import CHUNK, Entry, Tree, blob_key, read_chunks

_WORTH_THREADS = 8 << 20


class _Frame(NamedTuple):
    size: int  # of the blob
    start: int  # in the pack
    length: int


class PackedTree(Tree):
    def __init__(self, pack: Path, entries: Sequence[Entry], frames: Mapping[str, _Frame]) -> None:
        super().__init__(entries, {key: frame.size for key, frame in frames.items()})
        self._pack = pack
        self._frames = frames

    def content(self, key: str, skipped: int = 0) -> Iterator[bytes]:
        with self._pack.open("rb") as pack:
            pack.seek(self._frames[key].start)
            reader = zstandard.ZstdDecompressor().stream_reader(pack)
            reader.seek(skipped)
            for at in range(skipped, self.sizes[key], CHUNK):
                yield reader.read(min(CHUNK, self.sizes[key] - at))

    def frames(self, keys: Iterable[str]) -> Iterator[bytes]:
        """In pieces of one size, however small the files."""
        pending = bytearray()
        with self._pack.open("rb") as pack:
            for _, start, length in (self._frames[key] for key in keys):
                for at in range(start, start + length, CHUNK):
                    pending += os.pread(pack.fileno(), min(CHUNK, start + length - at), at)
                    if len(pending) >= CHUNK:
                        yield bytes(pending)
                        pending.clear()
        yield bytes(pending)

    def compressed_size(self, key: str) -> int:
        return self._frames[key].length


def open_pack(folder: Path) -> PackedTree | None:
    """None if it is missing or cut short."""
    with contextlib.suppress(FileNotFoundError, ValueError):
        entries, frames, length = json.loads((folder / "index.json").read_bytes())
        if (folder / "pack").stat().st_size == length:
            known = {key: _Frame(*frame) for key, frame in frames.items()}
            return PackedTree(folder / "pack", [Entry(*entry) for entry in entries], known)
    return None


def write_pack(
    folder: Path, files: Mapping[str, Path], is_template: Callable[[Path], bool]
) -> None:
    """`files` has each path in the tree, with the file or link here that belongs there."""
    entries = []
    frames: dict[str, _Frame] = {}
    small = zstandard.ZstdCompressor(write_checksum=True)
    large = zstandard.ZstdCompressor(write_checksum=True, threads=3)
    with (folder / "pack").open("wb") as pack:
        for path, file in files.items():
            if file.is_symlink():
                entries.append(Entry(path, "link", os.readlink(file)))
                continue
            about = file.stat()
            start = pack.tell()
            compressor = large if about.st_size > _WORTH_THREADS else small
            key = blob_key(_compressing(file, compressor, pack), about)
            frames.setdefault(key, _Frame(about.st_size, start, pack.tell() - start))
            entries.append(Entry(path, "template" if is_template(file) else "file", key))
        (folder / "index.json").write_text(json.dumps([entries, frames, pack.tell()]))


def _compressing(
    file: Path, compressor: zstandard.ZstdCompressor, pack: BinaryIO
) -> Iterator[bytes]:
    """The file's chunks. As they are taken, they are added to the pack as one frame."""
    frame = compressor.compressobj(file.stat().st_size)
    for chunk in read_chunks(file):
        pack.write(frame.compress(chunk))
        yield chunk
    pack.write(frame.flush())
