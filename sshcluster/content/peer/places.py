"""Where a node keeps the files that it receives: in a store, or straight in the user's folder."""

from __future__ import annotations

import contextlib
import errno
import fcntl
import os
import shutil
import subprocess
import tempfile
from typing import Callable, Iterable, Iterator

from sshcluster.content.peer import manifest
from sshcluster.content.peer.manifest import Entry

STAMP = 1_000_000_000  # the time on every whole blob. Another shows that it is cut off or edited.
MIRROR_PREFIX = "."  # of the paths in its tree


class BlobStore:
    """docs/architecture.md has its layout. Data is closed to other users, and read-only."""

    def __init__(self, folder: bytes, is_data: bool = False) -> None:
        self._is_data = is_data
        self._mode = 0o700 if is_data else 0o755
        self.folder = folder
        self._blobs = folder + b"/.blobs/"

    def path(self, entry: Entry) -> bytes:
        return self._blobs + entry.value

    def partial_path(self, entry: Entry) -> bytes:
        return self._blobs + entry.value

    def is_whole(self, entry: Entry) -> bool:
        try:
            about = os.stat(self._blobs + entry.value)
        except FileNotFoundError:
            return False
        return (about.st_size, about.st_mtime) == (entry.size, STAMP)

    def make_folders(self, entries: Iterable[Entry]) -> None:
        """Blobs need none."""

    def seal(self, descriptor: int, entry: Entry) -> None:
        os.utime(descriptor, (STAMP, STAMP))
        os.chmod(descriptor, int(entry.value[-3:], 8))

    @contextlib.contextmanager
    def locked(self, on_wait: Callable[[], object]) -> Iterator[None]:
        """Keeps out other transfers, and `clean`. Some network disks have no locks."""
        os.makedirs(self._blobs, self._mode, exist_ok=True)
        with open(self.folder + b"/.lock", "ab") as lock:
            with contextlib.suppress(OSError):
                try:
                    fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
                except BlockingIOError:
                    on_wait()
                    fcntl.flock(lock, fcntl.LOCK_EX)
                for name in os.listdir(self.folder):
                    if name.startswith(b".draft-tree-"):
                        self._discard(os.path.join(self.folder, name))
            yield

    def assemble(
        self,
        name: bytes,
        owner: bytes,
        pages: Iterable[bytes],
        entries: Iterable[Entry],
        placeholder: bytes,
    ) -> None:
        """The tree appears whole, or not at all. It replaces one of that name."""
        final = os.path.join(self.folder, name)
        draft = tempfile.mkdtemp(prefix=b".draft-tree-", dir=self.folder)
        os.chmod(draft, self._mode)
        os.makedirs(draft + b"/.sshcluster/users")
        folders = {b""}
        with open(draft + b"/.sshcluster/blobs", "wb") as keys:
            keys.write(manifest.write_root(pages))
            for entry in entries:
                folder = entry.path if entry.kind == manifest.FOLDER else _parent(entry.path)
                if folder not in folders:
                    os.makedirs(draft + b"/" + folder, exist_ok=True)
                    while folder not in folders:
                        folders.add(folder)
                        folder = _parent(folder)
                self._place(entry, draft + b"/" + entry.path, placeholder, final)
                keys.write(entry.value + b"\n" if entry.has_blob else b"")
        for folder in filter(None, folders) if self._is_data else ():
            os.utime(draft + b"/" + folder, (STAMP, STAMP))
            os.chmod(draft + b"/" + folder, 0o500)
        os.utime(draft + b"/.sshcluster/blobs", (STAMP, STAMP))
        earlier = os.listdir(final + b"/.sshcluster/users") if os.path.exists(final) else []
        for user in (owner, *earlier):
            open(draft + b"/.sshcluster/users/" + user, "wb").close()
        # coreutils before 8.24 has no -f.
        subprocess.run(["bash", "-c", "sync -f . 2>/dev/null || sync"], cwd=draft)
        self._discard(final)
        os.rename(draft, final)

    def _place(self, entry: Entry, path: bytes, placeholder: bytes, prefix: bytes) -> None:
        if entry.kind == manifest.LINK:
            os.symlink(entry.value, path)
        if not entry.has_blob:
            return
        if not self.is_whole(entry):
            raise OSError(errno.EBUSY, "another command is changing this folder")
        if entry.kind == manifest.TEMPLATE:
            with open(self.path(entry), "rb") as blob, open(path, "wb") as file:
                file.write(filled_in(blob.read(), placeholder, prefix))
        else:
            with contextlib.suppress(OSError):  # this disk has no hard links, or the blob too many
                return os.link(self.path(entry), path)
            shutil.copyfile(self.path(entry), path)
        os.utime(path, (STAMP, STAMP))
        os.chmod(path, int(entry.value[-3:], 8))

    def _discard(self, tree: bytes) -> None:
        """It leaves its name at once."""
        if os.path.exists(tree):
            os.rename(tree, gone := tempfile.mkdtemp(prefix=b".draft-tree-", dir=self.folder))
            for folder, _, _ in os.walk(gone):
                os.chmod(folder, 0o700)
            shutil.rmtree(gone)


class Mirror:
    """A folder, or one file, in which files get their modes and times, as rsync would have them."""

    def __init__(self, top: bytes) -> None:
        self._top = top

    def path(self, entry: Entry) -> bytes:
        return self._top + entry.path[len(MIRROR_PREFIX) :]

    def partial_path(self, entry: Entry) -> bytes:
        name = b".sshcluster-mount-" + manifest.key_of(self.path(entry))[:16]
        return os.path.join(os.path.dirname(self.path(entry)), name)

    def is_whole(self, entry: Entry) -> bool:
        try:
            about = os.lstat(self.path(entry))
        except FileNotFoundError:
            return False
        modified = int(entry.attributes.split()[1])
        return (about.st_size, about.st_mtime_ns // 10**9) == (entry.size, modified // 10**9)

    def make_folders(self, entries: Iterable[Entry]) -> None:
        for entry in (each for each in entries if each.kind == manifest.FOLDER):
            if os.path.islink(path := self.path(entry)):  # rsync would replace it
                raise OSError(errno.ENOTDIR, "a link is in the place of a folder", path)
            os.makedirs(path, int(entry.attributes.split()[0]) | 0o700, exist_ok=True)

    def seal(self, descriptor: int, entry: Entry) -> None:
        mode, modified = map(int, entry.attributes.split())
        os.utime(descriptor, ns=(modified, modified))
        os.chmod(descriptor, mode)
        os.rename(self.partial_path(entry), self.path(entry))


def _parent(path: bytes) -> bytes:
    return path.rpartition(b"/")[0]


def filled_in(data: bytes, placeholder: bytes, prefix: bytes) -> bytes:
    """As conda does it: in a program, each string is padded to keep its length."""
    if b"\0" not in data:
        return data.replace(placeholder, prefix)
    filled = bytearray(data)
    end = 0
    while (start := data.find(placeholder, end)) >= 0:
        end = data.find(b"\0", start)
        end = len(data) if end < 0 else end
        filled[start:end] = data[start:end].replace(placeholder, prefix).ljust(end - start, b"\0")
    return bytes(filled)
