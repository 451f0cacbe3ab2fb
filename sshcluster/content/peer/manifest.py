"""How a tree is described: a root that lists pages, and pages that list entries.

Root, pages and files are all blobs, named by their content. So the root's key stands for the whole
tree, and a change to one file changes one page.
"""

from __future__ import annotations

import copy
import hashlib
import re
import zlib
from typing import Callable, Iterable, Iterator, NamedTuple, Sequence, TypeVar

FILE = b"f"
TEMPLATE = b"t"  # a file with a placeholder for the tree's own path
FOLDER = b"d"
LINK = b"l"
BLOCK = 1 << 18
PIECE = 1 << 22
_CHECK_LENGTH = 16
_USUAL_PAGE_ENTRIES = 1024
_MOST_PAGE_ENTRIES = 8192
_KEY = re.compile(rb"[0-9a-f]{32}-\d+-\d+")

Listed = TypeVar("Listed", bound=Sequence[object])


class ChangedError(Exception):
    """This file's content is not what the manifest says."""


class Entry(NamedTuple):
    path: bytes
    kind: bytes
    value: bytes = b""  # a blob's key, or a link's target
    checks: bytes = b""  # the digest of all that is before the end of each piece
    attributes: bytes = b""  # its mode and time, where those are kept

    @property
    def has_blob(self) -> bool:
        return self.kind in (FILE, TEMPLATE)

    @property
    def size(self) -> int:
        return size_of(self.value) if self.has_blob else 0


class Tree(NamedTuple):
    root: str
    size: int
    files: int


class BlobDigest:
    """A running SHA-256. Its state after each piece costs nothing more, and checks that piece."""

    def __init__(self) -> None:
        self.length = 0
        self.checks = b""
        self._sha = hashlib.sha256()

    def add(self, data: bytes | memoryview) -> None:
        while len(data) >= (rest := PIECE - self.length % PIECE):
            self._sha.update(data[:rest])
            self.length += rest
            self.checks += self._sha.hexdigest()[:_CHECK_LENGTH].encode()
            data = data[rest:]
        self._sha.update(data)
        self.length += len(data)

    def key(self, mode: int = 0) -> bytes:
        """Files with one content are links to one inode on a node, so it has their mode too."""
        name = self._sha.hexdigest()[:32].encode()
        return b"%s-%d-%d" % (name, self.length, 555 if mode & 0o100 else 444)

    def agrees_with(self, entry: Entry) -> bool:
        """As far as can be told from what it has been given."""
        if self.length == entry.size:
            return self.key()[:32] == entry.value[:32]
        last = max(0, len(self.checks) - _CHECK_LENGTH)
        return entry.checks[last : len(self.checks)] == self.checks[last:]

    def copy(self) -> BlobDigest:
        other = copy.copy(self)
        other._sha = self._sha.copy()
        return other


def key_of(content: bytes) -> bytes:
    digest = BlobDigest()
    digest.add(content)
    return digest.key()


def size_of(key: bytes) -> int:
    return int(key.split(b"-")[1])


def in_pages(listed: Iterable[Listed]) -> Iterator[list[Listed]]:
    """Each item begins with its path. That decides where a page ends, so no new file shifts it."""
    page: list[Listed] = []
    for item in listed:
        page.append(item)
        path: bytes = item[0]  # type: ignore[assignment]
        if not zlib.crc32(path) % _USUAL_PAGE_ENTRIES or len(page) == _MOST_PAGE_ENTRIES:
            yield page
            page = []
    if page:
        yield page


def write_page(entries: Iterable[Entry]) -> bytes:
    return b"".join(b"\0".join(entry) + b"\0" for entry in entries)


def read_page(page: bytes) -> list[Entry]:
    fields = iter(page.split(b"\0"))
    return list(map(Entry._make, zip(*[fields] * len(Entry._fields))))


def write_root(pages: Iterable[bytes]) -> bytes:
    return b"".join(key + b"\n" for key in pages)


def request_line(page: bytes, wanted: Iterable[tuple[int, int]] = ()) -> bytes:
    """Asks for these entries of a page, each from an offset. With none, for the page itself."""
    return page + b"".join(b" %d:%d" % each for each in wanted) + b"\n"


def requested(request: bytes, page_of: Callable[[bytes], bytes]) -> Iterator[tuple[Entry, int]]:
    """Each blob with its offset, in the order in which they are sent. A page has no path."""
    for line in request.splitlines():
        key, *wanted = line.split()
        if not _KEY.fullmatch(key):
            raise ValueError("the request names no page")
        if not wanted:
            yield Entry(b"", FILE, key), 0
            continue
        entries = read_page(page_of(key))
        for each in wanted:
            number, offset = each.split(b":")
            yield entries[int(number)], int(offset)
