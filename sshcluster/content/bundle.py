"""An environment, compressed once for all nodes and kept in this machine's cache.

Each file is a zstd frame of its own and is known by its content, so a node gets only what it lacks.
"""

import contextlib
import hashlib
import json
import os
import shutil
import time
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import BinaryIO, NamedTuple

import zstandard

from sshcluster.features.environment.build import build
from sshcluster.features.environment.lock import Lock
from sshcluster.features.environment.tools import PREFIX, Tools, cache_folder, scratch_folder

KEPT_BUNDLES = 4
_CHUNK = 1 << 17
_WORTH_THREADS = 8 << 20
_ABANDONED_SECONDS = 86400


class Blob(NamedTuple):
    """The content of one or more files."""

    size: int
    start: int  # of its frame in the pack
    length: int


class Entry(NamedTuple):
    path: str
    kind: str  # file, link, or template: a file that holds PREFIX in place of its own folder
    value: str  # a blob's key, or a link's target


@dataclass(frozen=True)
class Bundle:
    pack: Path
    entries: list[Entry]
    blobs: Mapping[str, Blob]

    def frames(self, keys: Iterable[str]) -> Iterator[bytes]:
        """In pieces of one size, however small the files."""
        pending = bytearray()
        with self.pack.open("rb") as pack:
            for _, start, length in map(self.blobs.__getitem__, keys):
                for at in range(start, start + length, _CHUNK):
                    pending += os.pread(pack.fileno(), min(_CHUNK, start + length - at), at)
                    if len(pending) >= _CHUNK:
                        yield bytes(pending)
                        pending.clear()
        yield bytes(pending)

    def content(self, key: str, skipped: int = 0) -> Iterator[bytes]:
        with self.pack.open("rb") as pack:
            pack.seek(self.blobs[key].start)
            reader = zstandard.ZstdDecompressor().stream_reader(pack)
            reader.seek(skipped)
            for at in range(skipped, self.blobs[key].size, _CHUNK):
                yield reader.read(min(_CHUNK, self.blobs[key].size - at))

    def rest(self, key: str, skipped: int) -> Iterator[bytes]:
        """Frames for the part of a blob that a broken link has cut off."""
        return map(zstandard.compress, self.content(key, skipped))


def cached_bundle(name: str) -> Bundle | None:
    folder = cache_folder() / "bundles" / name
    with contextlib.suppress(FileNotFoundError, ValueError):
        entries, blobs, length = json.loads((folder / "index.json").read_bytes())
        if (folder / "pack").stat().st_size == length:
            os.utime(folder)
            known = {key: Blob(*blob) for key, blob in blobs.items()}
            return Bundle(folder / "pack", [Entry(*entry) for entry in entries], known)
    return None


def make_bundle(tools: Tools, lock: Lock) -> Bundle:
    bundles = cache_folder() / "bundles"
    with scratch_folder() as scratch:
        files = build(tools, lock, scratch)
        draft = scratch / "bundle"
        draft.mkdir()
        with (draft / "pack").open("wb") as pack:
            entries, blobs = _pack(files, scratch / "conda", pack)
            (draft / "index.json").write_text(json.dumps([entries, blobs, pack.tell()]))
        bundles.mkdir(exist_ok=True)
        if not cached_bundle(lock.name):  # another command may have been quicker
            shutil.rmtree(bundles / lock.name, ignore_errors=True)
            draft.rename(bundles / lock.name)
    _make_room(bundles)
    bundle = cached_bundle(lock.name)
    assert bundle is not None
    return bundle


def _pack(
    files: Mapping[str, Path], conda: Path, pack: BinaryIO
) -> tuple[list[Entry], dict[str, Blob]]:
    entries = []
    blobs: dict[str, Blob] = {}
    top = f"{conda}/"
    small, large = (zstandard.ZstdCompressor(threads=n, write_checksum=True) for n in (0, 3))
    for path, file in files.items():
        if file.is_symlink():
            entries.append(Entry(path, "link", os.readlink(file)))
            continue
        about = file.stat()
        start = pack.tell()
        content = hashlib.sha256()
        compressor = large if about.st_size > _WORTH_THREADS else small
        frame = compressor.compressobj(about.st_size)
        is_template = False
        tail = b""
        with file.open("rb", buffering=0) as source:
            while chunk := source.read(8 * _CHUNK):
                content.update(chunk)
                pack.write(frame.compress(chunk))
                if str(file).startswith(top):
                    is_template |= PREFIX.encode() in tail + chunk
                    tail = chunk[-len(PREFIX) :]
        pack.write(frame.flush())
        # Files with one content are links to one inode on a node, and so share their mode.
        key = f"{content.hexdigest()[:32]}-{about.st_size}-{555 if about.st_mode & 0o100 else 444}"
        blobs.setdefault(key, Blob(about.st_size, start, pack.tell() - start))
        entries.append(Entry(path, "template" if is_template else "file", key))
    return entries, blobs


def _make_room(bundles: Path) -> None:
    with contextlib.suppress(OSError):
        old = sorted(bundles.iterdir(), key=os.path.getmtime)[:-KEPT_BUNDLES]
        for scratch in cache_folder().glob("scratch-*"):  # of a command that was killed
            old += [scratch] if time.time() - scratch.stat().st_mtime > _ABANDONED_SECONDS else []
        for folder in old:
            shutil.rmtree(folder)
