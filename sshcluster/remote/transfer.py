"""Copying files over a shell's own route and login: with rsync, or else with SFTP."""

import contextlib
import os
import posixpath
import re
import shutil
import socket
import subprocess
import sys
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from sshcluster.base import quoting, threads
from sshcluster.base.errors import HostError
from sshcluster.remote.file_filter import FileFilter
from sshcluster.remote.sftp import Sftp
from sshcluster.remote.shell import HEARTBEAT_SECONDS, Shell, clean_line, clean_lines

_BRIDGE = [sys.executable, "-IS", Path(__file__).with_name("rsync_bridge.py")]
_SOURCE_VANISHED = 24  # someone deleted a file while it was being copied
_FAILED = "rsync failed on the host"
_FIX = "Check that the path can be written, and that the disk has room."
# The system's words for an error, as rsync, mkdir and bash end a line with them.
_CAUSE = re.compile(r": (?!Broken pipe|Connection)([A-Z][a-z/ -]+?)( \(\d+\))?$", re.M)


@dataclass(frozen=True)
class _RemotePath:
    path: str
    exists: bool
    is_folder: bool
    has_rsync: bool  # on both sides


@dataclass(frozen=True)
class Transfer:
    shell: Shell
    filter: FileFilter
    timeout: float
    on_file: Callable[[str], None]

    def send(self, source: str, target: str, in_place: bool = False) -> None:
        """A folder's contents go into `target`; a file becomes it. Nothing is deleted."""
        is_folder = os.path.isdir(source)
        real_source = os.path.realpath(source)
        found = self._look_at(target, make=target if is_folder else posixpath.dirname(target))
        options = ["--inplace"] if in_place else []
        options += [f"{real_source}/" if is_folder else real_source, "node:."]
        complaints = self._rsync(options, target) if found.has_rsync else []
        if complaints is None:
            return
        # Where `target` is a folder already, a file goes inside it, as with rsync.
        inside = found.is_folder and not is_folder
        top = posixpath.join(found.path, os.path.basename(source)) if inside else found.path
        with self._sftp(target, complaints, uploads=True) as sftp:
            for name in self.filter.walk(source) if is_folder else [""]:
                pair = (f"{real_source}/{name}", f"{top}/{name}") if name else (real_source, top)
                try:
                    if sftp.upload(*pair, in_place):
                        self.on_file(name or os.path.basename(source))
                except FileNotFoundError:
                    # As with rsync, a file that has gone since it was listed is passed over.
                    if not name or os.path.lexists(pair[0]):
                        raise

    def fetch(self, source: str, target: str, keeps_newer: bool = False) -> bool:
        """Copy a node's file or folder to the path `target`; False if it has none."""
        found = self._look_at(source)
        target = os.path.abspath(target)
        if not found.exists:
            return False
        with contextlib.suppress(OSError):  # the copy then fails, and says why
            os.makedirs(os.path.dirname(target), exist_ok=True)
        slash = "/" if found.is_folder else ""
        options = [*(["--update"] if keeps_newer else []), "node:.", target + slash]
        complaints = self._rsync(options, source + slash) if found.has_rsync else []
        if complaints is not None:
            with self._sftp(source, complaints, uploads=False) as sftp:
                sftp.download(found.path, target, keeps_newer, self.filter)
        return True

    def _look_at(self, path: str, make: str = "") -> _RemotePath:
        script = (
            f"LC_ALL=C mkdir -p {quoting.quote_path(make)} || exit; p={quoting.quote_path(path)}\n"
            '[ -e "$p" ] && printf e; [ -d "$p" ] && printf d\n'
            '[ -x "$(type -P rsync)" ] && printf r; printf " %s" "$p"'
        )
        result = self.shell.run(script)
        if result.status:
            is_ours = path.startswith(str(Path.home()))
            fix = f"{_FIX} Quote a ~ that means the node's home." if is_ours else _FIX
            raise _failure(f"{path} cannot be made", result.lines[-3:], fix)
        flags, _, path = result.output.decode(errors="replace").partition(" ")
        has_rsync = "r" in flags and bool(shutil.which("rsync"))
        return _RemotePath(path, "e" in flags, "d" in flags, has_rsync)

    @contextlib.contextmanager
    def _sftp(self, path: str, complaints: list[str], uploads: bool) -> Iterator[Sftp]:
        try:
            with contextlib.ExitStack() as cleanup:
                yield Sftp(self.shell, uploads, cleanup)
        except OSError as error:
            message = f"{path} could not be copied: {error.strerror or error}"
            fix = f"{_FIX} A working rsync, here and on the host, also helps."
            raise HostError("file-mount", message, fix, [*complaints, str(error)]) from error

    def _rsync(self, arguments: list[str], remote_path: str) -> list[str] | None:
        """None if it has copied. If the fault is rsync's own, its complaints: SFTP may succeed."""
        ours, theirs = socket.socketpair()
        with theirs:
            bridge = f"--rsh={quoting.join([*_BRIDGE, theirs.fileno()])}"
            options = ["-rlptz", "--out-format=>%n", *self.filter.rsync_options]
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
            with ours:
                said = self._relay(ours, remote_path)
            status = rsync.wait(self.shell.silence)
            lines = [line for line in (*said, *complaints.result()) if line != _FAILED]
        except (OSError, subprocess.TimeoutExpired) as error:
            return [f"rsync: {error}"]
        finally:
            rsync.terminate()
        if status == _SOURCE_VANISHED or not (status or _FAILED in said):
            return None
        if _CAUSE.search("\n".join(lines)):
            raise _failure(f"{remote_path} could not be copied", lines[:6])
        return lines[:6]

    def _follow(self, rsync: subprocess.Popen[bytes]) -> list[str]:
        complaints = []
        with rsync:
            for line in map(clean_line, (raw.rstrip() for raw in rsync.stdout or ())):
                if not line.startswith(">"):
                    complaints.append(line)
                elif not line.endswith("/"):
                    self.on_file(line[1:])
        return complaints

    def _relay(self, bridge: socket.socket, remote_path: str) -> list[str]:
        """Run the server that rsync asks for, with our own quoting of the path."""
        bridge.settimeout(self.shell.patience)
        request, descriptors, _, _ = socket.recv_fds(bridge, 1 << 16, 2)
        if not descriptors:
            raise OSError("the one on this machine does not take our options")
        server = f"{quoting.join(request.decode().split()[:-1])} {quoting.quote_path(remote_path)}"
        heartbeat = f"while sleep {HEARTBEAT_SECONDS} 2>&- && printf '\\1' >&2; do :; done"
        # In a process group of its own, so that its `sleep` ends with it.
        script = f"set -m; {heartbeat} >/dev/null </dev/null &\nset +m\n"
        script += f"{server} || echo {_FAILED} >&2\nkill -- -$!"
        source, sink = (socket.socket(fileno=descriptor) for descriptor in descriptors)

        def forward() -> None:
            while data := source.recv(1 << 16):
                stream.write(data)

        deadline = threads.Deadline(self.timeout)
        with source, sink, contextlib.closing(self.shell.open(script)) as stream:
            # With a time-out, it does not matter that openrsync's sockets are non-blocking.
            source.settimeout(self.timeout)
            sink.settimeout(self.timeout)
            threads.background(forward).add_done_callback(lambda _: stream.close())
            while (data := stream.read()) is not None and not deadline.passed:
                with contextlib.suppress(ConnectionError, TimeoutError):
                    sink.sendall(data)
            with contextlib.suppress(OSError):
                sink.shutdown(socket.SHUT_WR)
        if deadline.passed:
            fix = "Raise provider.sshcluster.timeouts.setup."
            raise HostError("file-mount", f"copying took over {self.timeout:g} s", fix)
        return clean_lines(stream.stderr)


def _failure(problem: str, lines: Sequence[str], fix: str = _FIX) -> HostError:
    """The cause is in the message, so that only hosts that fail alike are reported together."""
    cause = _CAUSE.search("\n".join(lines))
    return HostError("file-mount", f"{problem}: {cause[1]}" if cause else problem, fix, lines)
