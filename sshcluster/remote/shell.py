"""Bash on a host, with deadlines. It behaves the same over every kind of link."""

import contextlib
import re
import secrets
import threading
from collections.abc import Callable
from concurrent.futures import Future
from dataclasses import dataclass
from functools import partial

from sshcluster.base import quoting, threads
from sshcluster.base.errors import CancelledError, LinkLostError, TransientError
from sshcluster.base.events import ignore
from sshcluster.base.threads import Deadline
from sshcluster.remote.link import Link, Pipe
from sshcluster.remote.login_errors import login_files_hang
from sshcluster.remote.login_shell import is_in_login_files

HEARTBEAT_SECONDS = 2
_LONG_WAIT = 1  # between looks at the deadlines, which cost CPU for each host that is waited for
_KEPT_BYTES = 32_000_000
_ESCAPES = re.compile(r"\x1b\[[0-?]*[ -/]*[@-~]|[\x00-\x08\x0b-\x1f\x7f]")
_NO_TERMINAL_NOISE = re.compile(r"bash: (cannot set terminal process group|no job control)")

# The watchdog's dots tell a quiet command from a dead link, and it ends the command when we hang
# up. The closing mark spares us waiting for a background child that holds stdout.
_WATCHED = """\
{{
{{ trap '' PIPE
  while read -r -t {beat} _ || (($? > 128)); do printf . >&3; done
  kill -HUP 0; }} <&0 >/dev/null 2>&1 &
watchdog=$!
(eval {script}) </dev/null 3>&-
status=$?
{{ kill -KILL $watchdog; wait $watchdog; }} 2>/dev/null
printf '%s %03d' {mark} $status
}} 3>&2 2>&1
"""
# sshd allows ten sessions on a connection. Every worker's thread may ask the head, which also has
# our lock, driver and start command, and a container's shell beside its own.
_PROBES_AT_ONCE = 3
# A new shell costs two round trips and a login, so one that has run a probe is kept open.
_IDLE_SECONDS = 150
_TAKE_MORE = f"""\
if [[ -z ${{sshcluster_loop-}} ]]; then
    while sshcluster_loop=last && IFS= read -r -t {_IDLE_SECONDS + 90} -d '' script; do
        eval "$script"
        [[ $sshcluster_loop == again ]] || break
    done
fi
sshcluster_loop=again
"""


def clean_line(line: bytes | bytearray) -> str:
    """A line of output as a terminal would leave it, with nothing that could control ours."""
    return _ESCAPES.sub("", line.rstrip(b"\r").rpartition(b"\r")[2].decode(errors="replace"))


def clean_lines(output: bytes | bytearray) -> list[str]:
    lines = (clean_line(line).rstrip() for line in output.split(b"\n"))
    return [line for line in lines if line and not _NO_TERMINAL_NOISE.match(line)]


@dataclass(frozen=True)
class Result:
    status: int
    output: bytes  # stdout and stderr together

    @property
    def lines(self) -> list[str]:
        return clean_lines(self.output)


class CommandTimeoutError(TransientError):
    pass


@dataclass
class Stream:
    """A running script, from the point where the dotfiles' chatter has ended."""

    pipe: Pipe
    silence: Deadline  # starts again with every sign of life
    on_loss: Callable[[], None]
    on_stderr: Callable[[bytes], object]
    logs_in_over: Link | None  # while a new shell reads its login files
    unread: bytes = b""
    stderr: bytes = b""

    def write(self, data: bytes) -> None:
        try:
            self.pipe.write(data)
        except OSError as error:
            raise self.lost(str(error)) from error

    def read(self, seconds: float = 0.2) -> bytes | None:
        """What has come on stdout within that time; None at its end."""
        if self.unread:
            data = self.unread
            self.unread = b""
            return data
        try:
            received = self.pipe.read(seconds)
        except OSError as error:
            raise self.lost(str(error)) from error
        if received is None:
            return None
        if any(received):
            self.stderr = (self.stderr + received[1])[-4000:]
            self.on_stderr(received[1])
            self.silence.restart()
        elif self.silence.passed:
            if self.logs_in_over and self.logs_in_over.ping():
                self.on_loss()  # sshd counts each session that hangs against the connection
                raise login_files_hang(clean_lines(self.stderr))
            raise self.lost(f"no sign of life for {self.silence.seconds:g} s")
        return received[0]

    def lost(self, cause: str) -> LinkLostError:
        self.on_loss()
        return LinkLostError(cause)

    def close(self) -> None:
        self.pipe.close()


def _close_when_open(coming: Future[Pipe]) -> None:
    coming.result().close()


class Shell:
    """Connects on first use, and again after a lost link."""

    def __init__(self, connect: Callable[[], Link], silence: float, patience: float) -> None:
        self._connect = connect
        self.silence = silence
        self.patience = patience  # for a command that has no limit of its own
        self._link: Link | None = None
        self._connecting = threading.Lock()
        self._probing = threading.Semaphore(_PROBES_AT_ONCE)
        self._closed = False
        self._commands: set[str] = set()  # the marks of those that are in `run`
        self._idle: list[tuple[Link, Stream, Deadline]] = []
        self._spare: list[tuple[Link, Future[Pipe]]] = []

    def link(self) -> Link:
        with self._connecting:
            if self._link is None and not self._closed:
                self._link = self._connect()
            if self._closed or self._link is None:
                raise CancelledError
            return self._link

    def open_ahead(self, count: int) -> None:
        """Shells that will be needed. Opened together, they cost no round trips of their own."""
        link = self.link()
        self._spare += [
            (link, threads.background(link.spawn)) for _ in range(count - len(self._spare))
        ]

    def close(self) -> None:
        self._closed = True
        self._close_idle()
        if self._link:
            self._link.close()

    def forget(self, link: Link) -> None:
        if self._link is link:
            self._link = None
            self._close_idle()
        link.close()

    def _close_idle(self) -> None:
        idle = self._idle
        self._idle = []
        for _, stream, _ in idle:
            threads.background(stream.close)  # on a dead link, even that may block
        spare = self._spare
        self._spare = []
        for _, coming in spare:
            threads.background(partial(_close_when_open, coming))

    def open(
        self,
        script: str,
        silence: float | None = None,
        on_stderr: Callable[[bytes], object] = ignore,
        is_probe: bool = False,
    ) -> Stream:
        """Start a script that has stdin and stdout to itself."""
        link = self.link()

        def on_loss() -> None:
            # A probe may only lack room for a process. A running command's heartbeat knows better.
            if not (is_probe and self._commands):
                self.forget(link)

        try:
            # A command that keeps its shell would take the one that the probes come back to.
            spare = None if is_probe and self._idle else self._spare_pipe(link)
            idle = None if spare else self._idle_pipe(link)
            pipe = spare or idle or link.spawn()
        except OSError as error:
            on_loss()
            raise LinkLostError(str(error) or "it had closed") from error
        quiet = Deadline(silence or self.silence)
        stream = Stream(pipe, quiet, on_loss, on_stderr, logs_in_over=None if idle else link)
        mark = secrets.token_hex(8)
        try:
            stream.write(f"printf %s {mark}\n{script}\0".encode())
            self._skip_chatter(link, stream, mark.encode())
        except BaseException:
            stream.close()
            raise
        return stream

    def _spare_pipe(self, link: Link) -> Pipe | None:
        with contextlib.suppress(IndexError):
            while True:
                owner, coming = self._spare.pop(0)
                if owner is link and not coming.exception():  # sshd may allow few sessions
                    return coming.result()
        return None

    def _idle_pipe(self, link: Link) -> Pipe | None:
        with contextlib.suppress(IndexError):
            while True:
                owner, stream, freshness = self._idle.pop()
                if owner is link and not freshness.passed and stream.pipe.read(0) is not None:
                    return stream.pipe
                stream.close()
        return None

    def _skip_chatter(self, link: Link, stream: Stream, mark: bytes) -> None:
        chatter = b""
        deadline = Deadline(self.patience)
        while mark not in chatter:
            data = stream.read(_LONG_WAIT)
            if data is None or deadline.passed:
                said = clean_lines(chatter + b"\n" + stream.stderr)[-8:]
                if not said or any("mux_client" in line or "closed by" in line for line in said):
                    raise stream.lost("it closed before the command began")
                raise link.spawn_error(said)
            chatter = chatter[-4000:] + data
        stream.unread = chatter.partition(mark)[2]
        stream.logs_in_over = None

    def ask(self, script: str, timeout: float | None = None) -> Result:
        """`run`, for a script of our own that leaves nothing behind: its shell is used again."""
        with self._probing:
            return self.run(script, timeout, keeps_shell=True)

    def run(
        self,
        script: str,
        timeout: float | None = None,
        on_line: Callable[[str], None] | None = None,
        keeps_shell: bool = False,
    ) -> Result:
        mark = secrets.token_hex(8)
        timeout = timeout or self.patience
        watched = _WATCHED.format(beat=HEARTBEAT_SECONDS, script=quoting.quote(script), mark=mark)
        ending = re.compile(mark.encode() + rb" (\d{3})")
        deadline = Deadline(timeout)
        login = Deadline(min(timeout, self.patience))
        link = self.link()
        stream = self.open(watched + _TAKE_MORE if keeps_shell else watched, is_probe=keeps_shell)
        if not keeps_shell:
            self._commands.add(mark)
        output = bytearray()
        told = 0
        status = None
        try:
            while status is None:
                if login.passed and is_in_login_files(output):
                    raise login_files_hang(clean_lines(output))
                if deadline.passed:
                    message = f"a command had not ended after {timeout:g} s"
                    fix = "Run it by hand, or raise its limit under provider.sshcluster.timeouts."
                    raise CommandTimeoutError("timeout", message, fix, clean_lines(output)[-8:])
                if (data := stream.read(min(_LONG_WAIT, deadline.left))) is None:
                    raise stream.lost("closed by the other side")
                output += data
                if end := ending.search(output, max(0, len(output) - len(data) - len(mark) - 4)):
                    status = int(end[1])
                    del output[end.start() :]
                whole = len(output) if end else max(told, output.rfind(b"\n", told) + 1)
                if on_line:
                    for line in clean_lines(output[told:whole]):
                        on_line(line)
                excess = max(0, len(output) - _KEPT_BYTES)
                del output[:excess]
                told = max(0, whole - excess)
        finally:
            self._commands.discard(mark)
            if keeps_shell and status is not None and not self._closed:
                self._idle.append((link, stream, Deadline(_IDLE_SECONDS)))
            else:
                stream.close()
        return Result(status, bytes(output))
