"""A folder of the user's as a tree. An index remembers the digests, so a file is read once."""

from __future__ import annotations

import bisect
import contextlib
import errno
import hashlib
import marshal
import os
import re
import stat
import tempfile
import time
from typing import Any, Callable, Iterable, Iterator, NamedTuple, Tuple

from sshcluster.content.peer import manifest
from sshcluster.content.peer.manifest import BLOCK, BlobDigest, ChangedError, Entry, Tree

MOST_FILES = 2_000_000
_ESTIMATE_BYTES = 1_000_000_000  # the most that an estimate reads
_STALE_SECONDS = 3600
_MARSHAL_VERSION = 2  # later ones write equal values in more than one way

Sighting = Tuple[bytes, int, int, int, int]  # path, mode, size, mtime and ctime
OnProgress = Callable[[int, int], object]


class TooManyFilesError(Exception):
    pass


class _Page(NamedTuple):
    last_path: bytes
    fingerprint: bytes  # of its sightings
    key: bytes
    size: int
    files: int


def sighting(path: bytes, about: os.stat_result) -> Sighting:
    return path, about.st_mode, about.st_size, about.st_mtime_ns, about.st_ctime_ns


def walk(
    top: bytes, excluded: str = "", included: str = "", follows_links: bool = True
) -> Iterator[Sighting]:
    """In order. The expressions match a whole path, and a folder's ends in a slash.

    A link that leads nowhere, or to a folder that it is in, stays a link.
    """

    def matches(expression: str, path: bytes) -> bool:
        return bool(re.fullmatch(expression, os.fsdecode(path), re.S))

    def under(folder: bytes, above: tuple[Any, ...], is_included: bool) -> Iterator[Sighting]:
        descriptor = os.open(top + b"/" + folder, os.O_RDONLY)
        try:
            for name in sorted(os.listdir(top + b"/" + folder)):
                path = folder + name
                about = os.stat(name, dir_fd=descriptor, follow_symlinks=False)
                if follows_links and stat.S_ISLNK(about.st_mode):
                    about = _behind_link(top + b"/" + path, above) or about
                mode = about.st_mode
                typed = path + b"/" if stat.S_ISDIR(mode) else path
                if excluded and matches(excluded, typed):
                    continue
                is_wanted = is_included or matches(included, typed)
                if stat.S_ISDIR(mode):
                    if is_wanted:
                        yield path, stat.S_IFDIR, 0, 0, 0
                    yield from under(typed, (*above, (about.st_dev, about.st_ino)), is_wanted)
                elif is_wanted and (stat.S_ISREG(mode) or stat.S_ISLNK(mode)):
                    yield path, mode, about.st_size, about.st_mtime_ns, about.st_ctime_ns
        except FileNotFoundError as error:
            raise ChangedError(folder or b".") from error
        finally:
            os.close(descriptor)

    about = os.stat(top)
    if not stat.S_ISDIR(about.st_mode):
        return iter([sighting(b"", about)] if stat.S_ISREG(about.st_mode) else [])
    return under(b"", tuple(_with_ancestors(top)), not included)


def _with_ancestors(folder: bytes) -> Iterator[tuple[int, int]]:
    for names in (folder.split(b"/"), os.path.realpath(folder).split(b"/")):
        for count in range(1, len(names) + 1):
            about = os.stat(b"/".join(names[:count]) + b"/")
            yield about.st_dev, about.st_ino


def _behind_link(path: bytes, above: tuple[Any, ...]) -> os.stat_result | None:
    if not os.path.exists(path):
        return None
    about = os.stat(path)
    return None if (about.st_dev, about.st_ino) in above else about


class ScannedFolder:
    """It only ever reads `top`, which may also be one file. Its paths in the tree get `prefix`.

    With a `scratch` folder the index stays as it is, and the tree is an estimate: past a limit, a
    file that the index does not know is taken to be new.
    """

    def __init__(
        self,
        top: bytes,
        index: bytes,
        prefix: bytes = b"",
        scratch: bytes = b"",
        keeps_attributes: bool = False,
    ) -> None:
        self._top = top
        self._index = index
        self._prefix = prefix
        self._scratch = scratch
        self._keeps_attributes = keeps_attributes
        self._read = 0
        self._earlier = [_Page(*each) for each in self._load(b"list") or ()]
        self._ends = [page.last_path.split(b"/") for page in self._earlier]
        self._loaded: tuple[int, dict[Sighting, Any]] = (-1, {})

    def scan(self, sightings: Iterable[Sighting], on_progress: OnProgress) -> Tree:
        known = {page.fingerprint: page for page in self._earlier}
        fingerprints = []
        count = 0
        to_read = 0
        # All is listed before anything is read, for a quick refusal and a true progress.
        with tempfile.TemporaryFile() as changed:
            for group in manifest.in_pages(sightings):
                if (count := count + len(group)) > MOST_FILES:
                    raise TooManyFilesError
                listing = marshal.dumps(group, _MARSHAL_VERSION)
                fingerprints.append(hashlib.sha256(listing).hexdigest()[:32].encode())
                if fingerprints[-1] not in known:
                    changed.write(listing)
                    to_read += sum(each[2] for each in group if not self._recall(each))
            changed.seek(0)
            pages = [
                known.get(each)
                or self._make_page(each, marshal.load(changed), lambda n: on_progress(n, to_read))
                for each in fingerprints
            ]
        root = manifest.write_root(page.key for page in pages)
        key = manifest.key_of(root)
        if pages != self._earlier or not pages:
            self._save(key, root)
            self._save(b"list", marshal.dumps(list(map(tuple, pages)), _MARSHAL_VERSION))
            self._forget_all_but(key, pages)
        return Tree(key.decode(), sum(p.size for p in pages), sum(p.files for p in pages))

    def page(self, key: bytes) -> bytes:
        is_in_scratch = self._scratch and os.path.exists(os.path.join(self._scratch, key))
        with open(os.path.join(self._scratch if is_in_scratch else self._index, key), "rb") as file:
            return file.read()

    def content(self, entry: Entry, offset: int) -> Iterator[bytes]:
        path = entry.path[len(self._prefix) + bool(self._prefix) :]
        left = entry.size - offset
        with self._opened(path) as descriptor:
            while left:
                if not (data := os.pread(descriptor, min(BLOCK, left), entry.size - left)):
                    raise ChangedError(path)
                left -= len(data)
                yield data

    @contextlib.contextmanager
    def _opened(self, path: bytes) -> Iterator[int]:
        try:
            descriptor = os.open(self._top + b"/" + path if path else self._top, os.O_RDONLY)
        except FileNotFoundError as error:
            raise ChangedError(path) from error
        try:
            yield descriptor
        finally:
            os.close(descriptor)

    def _make_page(
        self, fingerprint: bytes, group: list[Sighting], on_read: Callable[[int], object]
    ) -> _Page:
        digests = self._load(fingerprint) or {}  # from a scan that was interrupted
        entries = []
        for seen in group:
            path, mode, _, modified, _ = seen
            name = b"/".join(filter(None, [self._prefix, path]))
            kept = b"%d %d" % (stat.S_IMODE(mode), modified) if self._keeps_attributes else b""
            if stat.S_ISDIR(mode):
                entries.append(Entry(name, manifest.FOLDER, attributes=kept))
            elif stat.S_ISLNK(mode):
                entries.append(Entry(name, manifest.LINK, os.readlink(self._top + b"/" + path)))
            else:
                found = digests.get(seen) or self._recall(seen) or self._digest(seen, on_read)
                digests[seen] = found
                entries.append(Entry(name, manifest.FILE, found[0], found[1], kept))
        page = manifest.write_page(entries)
        key = manifest.key_of(page)
        self._save(key, page)
        self._save(fingerprint, marshal.dumps(digests, _MARSHAL_VERSION))
        return _Page(group[-1][0], fingerprint, key, sum(e.size for e in entries), len(digests))

    def _recall(self, seen: Sighting) -> tuple[bytes, bytes] | None:
        """Its key and checks, if the last scan saw this very file."""
        number = bisect.bisect_left(self._ends, seen[0].split(b"/"))
        if number == len(self._earlier):
            return None
        if number != self._loaded[0]:
            self._loaded = number, self._load(self._earlier[number].fingerprint) or {}
        return self._loaded[1].get(seen)

    def _digest(self, seen: Sighting, on_read: Callable[[int], object]) -> tuple[bytes, bytes]:
        path, mode, size, _, changed = seen
        if self._scratch and self._read + size > _ESTIMATE_BYTES:
            return b"%s-%d-444" % (manifest.key_of(repr(seen).encode())[:32], size), b""
        # A write within the same tick of the disk's clock would leave the file's times as they are.
        tick = 0.02 if changed % 10**9 else 2
        if 0 <= (age := time.time() - changed / 1e9) < tick:
            time.sleep(tick - age)
        digest = BlobDigest()
        with self._opened(path) as descriptor:
            while digest.length <= size and (data := os.read(descriptor, min(BLOCK, size + 1))):
                digest.add(data)
                self._read += len(data)
                on_read(self._read)
            if sighting(path, os.fstat(descriptor)) != seen or digest.length != size:
                raise ChangedError(path)
        return digest.key(mode), digest.checks

    def _load(self, name: bytes) -> Any:
        with contextlib.suppress(OSError, EOFError, ValueError):
            return marshal.loads(self.page(name))
        return None

    def _save(self, name: bytes, content: bytes) -> None:
        folder = self._scratch or self._index
        os.makedirs(folder, 0o700, exist_ok=True)
        with tempfile.NamedTemporaryFile(dir=folder, delete=False) as draft:
            draft.write(content)
        os.replace(draft.name, os.path.join(folder, name))

    def _forget_all_but(self, root: bytes, pages: list[_Page]) -> None:
        """Recent files may be those of another command."""
        kept = {b"list", root, *(p.key for p in pages), *(p.fingerprint for p in pages)}
        for file in os.scandir(self._scratch or self._index):
            with contextlib.suppress(FileNotFoundError):
                if file.name not in kept and time.time() - file.stat().st_mtime > _STALE_SECONDS:
                    os.unlink(file)


def require_outside(top: bytes, own_folders: Iterable[bytes]) -> None:
    """We would write into the user's copy, and send it our own files."""
    inside = os.path.join(os.path.realpath(top), b"")
    for folder in own_folders:
        if os.path.join(os.path.realpath(folder), b"").startswith(inside):
            raise OSError(errno.EINVAL, "this folder of ours lies inside it", folder)
