"""Copying by SFTP. As with rsync, a file is written as a draft, which then takes its place."""

import contextlib
import os
import secrets
import shutil
import stat
from typing import Any

from sshcluster.base import quoting
from sshcluster.remote.file_filter import FileFilter
from sshcluster.remote.paramiko_link import sftp_over
from sshcluster.remote.process import ProcessPipe
from sshcluster.remote.shell import Shell

# Removes the drafts in each folder that it is told of, once its input ends or we are killed.
_REMOVER = 'while IFS= read -r next; do folder=$next; done; command -p rm -f -- "$folder/{}"'


class Sftp:
    def __init__(self, shell: Shell, uploads: bool, cleanup: contextlib.ExitStack) -> None:
        self._shell = shell
        self._draft_name = f".sshcluster-{secrets.token_hex(6)}"
        script = _REMOVER.format(self._draft_name)
        local = ["/bin/sh", "-c", script]
        self._remover = shell.open(script).pipe if uploads else ProcessPipe(local)
        cleanup.callback(self._remover.close)
        pipe = shell.link().spawn_sftp()
        self._client: Any = cleanup.enter_context(sftp_over(pipe, shell.patience))

    def upload(self, source: str, target: str, in_place: bool) -> bool:
        """Copy one entry unless it is there already, as a source on a shared home is."""
        try:
            return self._upload(source, target, in_place)
        except OSError as error:
            if error.errno:
                raise
            # SFTP says only "Failure" of a full disk and of a read-only one. The shell says which.
            write = f"export LC_ALL=C; head -c 1M /dev/zero >>{quoting.quote(self._draft(target))}"
            said = self._shell.run(write).lines
            raise OSError(said[-1].rpartition(": ")[2] if said else str(error)) from error

    def _upload(self, source: str, target: str, in_place: bool) -> bool:
        sftp = self._client
        local = os.lstat(source)
        try:
            remote = sftp.lstat(target)
        except FileNotFoundError:
            remote = None
        if stat.S_ISDIR(local.st_mode) and remote is None:
            try:
                sftp.mkdir(target, stat.S_IMODE(local.st_mode) | 0o700)
            except OSError:  # another host with this home may have been quicker
                if os.path.basename(target) not in sftp.listdir(os.path.dirname(target)):
                    raise
        if stat.S_ISLNK(local.st_mode):
            link = os.readlink(source)
            if remote and stat.S_ISLNK(remote.st_mode) and sftp.readlink(target) == link:
                return False
            sftp.symlink(link, draft := self._draft(target))
        elif not stat.S_ISREG(local.st_mode) or (
            remote and (remote.st_size, remote.st_mtime) == (local.st_size, int(local.st_mtime))
        ):
            return False
        else:
            sftp.put(source, draft := target if in_place else self._draft(target))
            sftp.chmod(draft, stat.S_IMODE(local.st_mode))
            sftp.utime(draft, (int(local.st_atime), int(local.st_mtime)))
        if draft != target:
            sftp.posix_rename(draft, target)
        return True

    def download(self, source: str, target: str, keeps_newer: bool, rules: FileFilter) -> None:
        sftp = self._client
        listed = {}

        def list_folder(folder: str) -> dict[str, bool]:
            entries = [entry for entry in sftp.listdir_attr(folder) if "/" not in entry.filename]
            listed.update({folder + entry.filename: entry for entry in entries})
            return {entry.filename: stat.S_ISDIR(entry.st_mode) for entry in entries}

        def read(path: str) -> bytes:
            with sftp.open(path) as file:
                return bytes(file.read())

        self._download(source, target, keeps_newer, top := sftp.stat(source))
        for name in rules.walk(source, list_folder, read) if stat.S_ISDIR(top.st_mode) else ():
            theirs = f"{source}/{name}"
            ours = f"{target}/{name}"
            if rules.prunes and stat.S_ISDIR(listed[theirs].st_mode):
                continue
            os.makedirs(os.path.dirname(ours), exist_ok=True)
            with contextlib.suppress(FileNotFoundError):  # gone since it was listed
                self._download(theirs, ours, keeps_newer, listed[theirs])

    def _download(self, source: str, target: str, keeps_newer: bool, remote: Any) -> None:
        sftp = self._client
        if stat.S_ISDIR(remote.st_mode):
            os.makedirs(target, exist_ok=True)
        elif keeps_newer and os.path.exists(target) and os.path.getmtime(target) > remote.st_mtime:
            return
        elif stat.S_ISLNK(remote.st_mode):
            os.symlink(sftp.readlink(source), draft := self._draft(target))
            os.replace(draft, target)
        elif stat.S_ISREG(remote.st_mode):
            # Theirs is opened first, so that a file that has gone leaves no draft.
            with sftp.open(source) as theirs, open(draft := self._draft(target), "wb") as ours:
                os.chmod(draft, stat.S_IMODE(remote.st_mode))
                shutil.copyfileobj(theirs, ours, 1 << 15)
            os.utime(draft, (remote.st_atime, remote.st_mtime))
            os.replace(draft, target)

    def _draft(self, target: str) -> str:
        folder = os.path.dirname(target)
        self._remover.write(os.fsencode(folder) + b"\n")
        return f"{folder}/{self._draft_name}"
