"""Copying files over a shell's own route and login: with rsync, or SFTP where that is missing."""

import contextlib
import os
import posixpath
import secrets
import shutil
import socket
import stat
import subprocess
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from sshcluster import quoting, threads
from sshcluster.errors import HostError, LinkLostError
from sshcluster.remote.file_filter import FileFilter
from sshcluster.remote.paramiko_link import sftp_over
from sshcluster.remote.shell import HEARTBEAT_SECONDS, Shell, clean_line, clean_lines

_BRIDGE = Path(__file__).with_name("rsync_bridge.sh")
_SOURCE_VANISHED = 24  # someone deleted a file while it was being copied
_FAILED = "rsync failed on the host"
_FIX = "Check that the path can be written, and that the disk has room."


@dataclass(frozen=True)
class Transfer:
    shell: Shell
    filter: FileFilter
    timeout: float
    on_file: Callable[[str], None]

    def send(self, source: str, target: str, in_place: bool = False) -> None:
        """A folder's contents go into `target`; a file becomes it. Nothing is deleted."""
        is_folder = os.path.isdir(source)
        folder = target if is_folder else posixpath.dirname(target)
        # Where `target` is a folder already, a file goes inside it, as with rsync.
        script = f"mkdir -p {quoting.quote_path(folder)} && {_locate(target)}"
        hint = " Quote a ~ that means the node's home." * target.startswith(str(Path.home()))
        found = self._look(script, f"{target} cannot be made", _FIX + hint)
        real_source = os.path.realpath(source)
        if found.has_rsync:
            options = ["--inplace"] * in_place
            self._rsync([*options, real_source + "/" * is_folder, "node:."], target)
            return
        with self._sftp(target) as sftp:
            inside = found.is_folder and not is_folder
            top = posixpath.join(found.path, os.path.basename(source)) if inside else found.path
            for name in self.filter.walk(source) if is_folder else [""]:
                pair = (f"{real_source}/{name}", f"{top}/{name}") if name else (real_source, top)
                try:
                    if _upload(sftp, *pair, in_place):
                        self.on_file(name or os.path.basename(source))
                except FileNotFoundError:
                    # As with rsync, a file that has gone since it was listed is passed over.
                    if not name or os.path.lexists(pair[0]):
                        raise

    def fetch(self, source: str, target: str, keeps_newer: bool = False) -> bool:
        """Copy a node's file or folder to the path `target`; False if it has none."""
        found = self._look(_locate(source), f"{source} cannot be read")
        target = os.path.abspath(target)
        with contextlib.suppress(OSError):  # the copy then fails, and says why
            os.makedirs(os.path.dirname(target) if found.exists else "/", exist_ok=True)
        if found.exists and found.has_rsync:
            slash = "/" * found.is_folder
            self._rsync([*["--update"] * keeps_newer, "node:.", target + slash], source + slash)
        elif found.exists:
            with self._sftp(source) as sftp:
                _download(sftp, found.path, target, sftp.stat(found.path), keeps_newer)
        return found.exists

    def _look(self, script: str, problem: str, fix: str = _FIX) -> "_Found":
        result = self.shell.run(script, self.shell.patience)
        if result.status:
            raise HostError("file-mount", problem, fix, result.lines[-3:])
        flags, _, path = result.output.decode(errors="replace").partition(" ")
        return _Found(
            path, "e" in flags, "d" in flags, "r" in flags and bool(shutil.which("rsync"))
        )

    @contextlib.contextmanager
    def _sftp(self, path: str) -> Iterator[Any]:
        try:
            with sftp_over(self.shell.link().spawn_sftp(), self.shell.patience) as sftp:
                yield sftp
        except OSError as error:
            fix = f"{_FIX} Installing rsync here and on the host also helps."
            raise HostError(
                "file-mount", f"{path} could not be copied by SFTP: {error}", fix
            ) from error

    def _rsync(self, arguments: list[str], remote_path: str) -> None:
        ours, theirs = socket.socketpair()
        with ours:
            with theirs:
                bridge = f"--rsh=bash '{_BRIDGE}' {theirs.fileno()}"
                options = [
                    "-rlptz",
                    "--blocking-io",
                    "--out-format=>%n",
                    *self.filter.rsync_options,
                ]
                rsync = subprocess.Popen(
                    ["rsync", *options, bridge, *arguments],
                    stdin=subprocess.DEVNULL,
                    stdout=subprocess.PIPE,
                    stderr=subprocess.STDOUT,
                    pass_fds=[theirs.fileno()],
                    start_new_session=True,
                )
            complaints = threads.background(lambda: self._follow(rsync))
            try:
                said = self._relay(ours, remote_path)
                ours.shutdown(socket.SHUT_WR)
                status = rsync.wait(self.shell.silence)
            except (OSError, subprocess.TimeoutExpired) as error:
                raise LinkLostError(f"rsync: {error}") from error
            finally:
                rsync.kill()
        if status != _SOURCE_VANISHED and (status or _FAILED in said):
            lines = [line for line in (*said, *complaints.result()) if line != _FAILED][:6]
            raise HostError("file-mount", f"rsync could not copy {remote_path}", _FIX, lines)

    def _follow(self, rsync: subprocess.Popen[bytes]) -> list[str]:
        complaints = []
        with rsync:
            for line in map(clean_line, (raw.rstrip() for raw in rsync.stdout or ())):
                if not line.startswith(">"):
                    complaints.append(line)
                elif not line.endswith("/"):
                    self.on_file(line[1:])
        return complaints

    def _relay(self, sock: socket.socket, remote_path: str) -> list[str]:
        """Run the server that rsync asks for, with our own quoting of the path."""
        request = b""
        while not request.endswith(b"\n") and (byte := sock.recv(1)):
            request += byte
        if not request:
            return []
        server = f"{quoting.join(request.decode().split()[:-1])} {quoting.quote_path(remote_path)}"
        heartbeat = (
            f"while sleep {HEARTBEAT_SECONDS} 2>&- && printf '\\1' >&2; do :; done >/dev/null"
        )
        stream = self.shell.open(f"{heartbeat} &\n{server} || echo {_FAILED} >&2\nkill $!")

        def forward() -> None:
            while data := sock.recv(1 << 16):
                stream.write(data)

        deadline = threads.Deadline(self.timeout)
        with contextlib.closing(stream):
            threads.background(forward).add_done_callback(lambda _: stream.close())
            while (data := stream.read()) is not None:
                if deadline.passed:
                    fix = "Raise provider.sshcluster.timeouts.setup."
                    raise HostError("file-mount", f"copying took over {self.timeout:g} s", fix)
                with contextlib.suppress(BrokenPipeError):
                    sock.sendall(data)
        return clean_lines(stream.stderr)[-3:]


@dataclass(frozen=True)
class _Found:
    path: str
    exists: bool
    is_folder: bool
    has_rsync: bool  # on both sides


def _locate(path: str) -> str:
    return (
        f"{{ path={quoting.quote_path(path)}\n"
        '[ -e "$path" ] && printf e; [ -d "$path" ] && printf d\n'
        '[ -x "$(type -P rsync)" ] && printf r; printf " %s" "$path"; }'
    )


def _upload(sftp: Any, source: str, target: str, in_place: bool) -> bool:
    """Copy one entry unless it is there already, which also spares a source on a shared home."""
    local = os.lstat(source)
    try:
        remote = sftp.lstat(target)
    except FileNotFoundError:
        remote = None
    if stat.S_ISDIR(local.st_mode):
        if remote is None:
            with contextlib.suppress(OSError):  # another host with this home was quicker
                sftp.mkdir(target, stat.S_IMODE(local.st_mode) | 0o700)
        return False
    draft = posixpath.join(posixpath.dirname(target), f".sshcluster-{secrets.token_hex(6)}")
    if stat.S_ISLNK(local.st_mode):
        if remote and stat.S_ISLNK(remote.st_mode) and sftp.readlink(target) == os.readlink(source):
            return False
        sftp.symlink(os.readlink(source), draft)
    elif not stat.S_ISREG(local.st_mode) or (
        remote and (remote.st_size, remote.st_mtime) == (local.st_size, int(local.st_mtime))
    ):
        return False
    else:
        draft = target if in_place else draft
        sftp.put(source, draft)
        sftp.chmod(draft, stat.S_IMODE(local.st_mode))
        sftp.utime(draft, (int(local.st_atime), int(local.st_mtime)))
    if draft != target:
        sftp.posix_rename(draft, target)
    return True


def _download(sftp: Any, source: str, target: str, remote: Any, keeps_newer: bool) -> None:
    if stat.S_ISDIR(remote.st_mode):
        os.makedirs(target, exist_ok=True)
        for entry in sftp.listdir_attr(source):
            pair = f"{source}/{entry.filename}", f"{target}/{entry.filename}"
            try:
                if "/" not in entry.filename:
                    _download(sftp, *pair, entry, keeps_newer)
            except FileNotFoundError:
                if entry.filename in sftp.listdir(source):  # else it has gone since it was listed
                    raise
    elif keeps_newer and os.path.exists(target) and os.path.getmtime(target) > remote.st_mtime:
        return
    elif stat.S_ISLNK(remote.st_mode):
        link = sftp.readlink(source)
        with contextlib.suppress(FileNotFoundError):
            os.unlink(target)
        os.symlink(link, target)
    elif stat.S_ISREG(remote.st_mode):
        # Theirs is opened first, so that our copy outlasts a file that cannot be read.
        with sftp.open(source) as theirs, open(target, "wb") as ours:
            shutil.copyfileobj(theirs, ours, 1 << 15)
        os.chmod(target, stat.S_IMODE(remote.st_mode))
        os.utime(target, (remote.st_atime, remote.st_mtime))
