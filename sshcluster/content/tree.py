"""A tree of files, each known by its content, so that a node is sent only what it lacks."""

import hashlib
import os
from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

import zstandard

CHUNK = 1 << 17


class Entry(NamedTuple):
    path: str
    kind: str  # file, folder, link, or template: a file with a placeholder for the tree's own path
    value: str  # a blob's key, or a link's target


class Tree(ABC):
    """A blob is the content of one or more of its files."""

    def __init__(self, entries: Sequence[Entry], sizes: Mapping[str, int]) -> None:
        self.entries = entries
        self.sizes = sizes  # of the blobs, by key

    @abstractmethod
    def content(self, key: str, skipped: int = 0) -> Iterator[bytes]: ...

    def frames(self, keys: Iterable[str]) -> Iterator[bytes]:
        """These blobs, one after the other, compressed with zstd."""
        return (zstandard.compress(chunk) for key in keys for chunk in self.content(key))

    def compressed_size(self, key: str) -> int:
        """A tree that is compressed only as it is sent gives the plain size."""
        return self.sizes[key]


class FolderTree(Tree):
    """A folder on this machine. It is read once for its keys, and again as it is sent."""

    def __init__(self, top: Path) -> None:
        self._files: dict[str, Path] = {}
        entries = []
        sizes = {}
        for path in sorted(top.rglob("*")):
            name = str(path.relative_to(top))
            if path.is_symlink():
                entries.append(Entry(name, "link", os.readlink(path)))
            elif path.is_dir():
                entries.append(Entry(name, "folder", ""))
            elif path.is_file():
                about = path.stat()
                key = blob_key(read_chunks(path), about)
                self._files[key] = path
                sizes[key] = about.st_size
                entries.append(Entry(name, "file", key))
        super().__init__(entries, sizes)

    def content(self, key: str, skipped: int = 0) -> Iterator[bytes]:
        return read_chunks(self._files[key], skipped)


def read_chunks(file: Path, skipped: int = 0) -> Iterator[bytes]:
    with file.open("rb", buffering=0) as source:
        source.seek(skipped)
        while chunk := source.read(8 * CHUNK):
            yield chunk


def blob_key(chunks: Iterable[bytes], about: os.stat_result) -> str:
    """Files with one content are links to one inode on a node, so the key has their mode too."""
    digest = hashlib.sha256()
    for chunk in chunks:
        digest.update(chunk)
    return f"{digest.hexdigest()[:32]}-{about.st_size}-{555 if about.st_mode & 0o100 else 444}"
