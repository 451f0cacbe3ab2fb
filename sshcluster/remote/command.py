"""A command with its own stdin, stdout and stderr, and no deadline but that of a silent link."""

import contextlib
import re
import secrets
from collections.abc import Callable, Iterable

from sshcluster.base import quoting, threads
from sshcluster.remote.login_errors import login_files_hang
from sshcluster.remote.login_shell import is_in_login_files
from sshcluster.remote.shell import HEARTBEAT_SECONDS, Shell, clean_lines

Sink = Callable[[bytes], object]

# Our notes travel inside the command's streams: `p` with its process group, `b` for a heartbeat,
# `s` with its status. A heartbeat that cannot be written means that we have hung up.
_SCRIPT = """\
exec 3>&2 2>/dev/null
sshcluster_note() {{ printf '\\001{mark}%s%08d' "$1" "$2"; }}
set -m
(eval {prepare} >&2 </dev/null || exit; sshcluster_note p $BASHPID >&2; eval {script}) 2>&3 3>&- &
command=$!
(trap '' PIPE; while sleep {beat} && sshcluster_note b 0; do :; done; kill -HUP -$command) >&3 <&- &
wait $command
status=$?
kill -KILL -$!
sshcluster_note s $status
sshcluster_note s $status >&3
"""


class NotBegunError(Exception):
    """What was to prepare the command failed, so the command has not run."""

    def __init__(self, output: list[str]) -> None:
        self.output = output


class Unmarker:
    """Takes our notes out of a stream, wherever the reads happen to cut it."""

    def __init__(self, mark: str, sink: Sink) -> None:
        self.notes: dict[str, int] = {}
        self._start = b"\1" + mark.encode()
        self._note = re.compile(self._start + rb"([a-z])(\d{8})")
        self._sink = sink
        self._held = b""

    def add(self, data: bytes) -> None:
        data = self._held + data
        while note := self._note.search(data):
            self._pass_on(data[: note.start()])
            self.notes[note[1].decode()] = int(note[2])
            data = data[note.end() :]
        cut = data.rfind(b"\1", -len(self._start) - 8)
        if cut < 0 or not self._start.startswith(data[cut : cut + len(self._start)]):
            cut = len(data)
        self._pass_on(data[:cut])
        self._held = data[cut:]

    def _pass_on(self, data: bytes) -> None:
        if data and "s" not in self.notes:
            self._sink(data)


class StreamedCommand:
    def __init__(self, shell: Shell, script: str, prepare: str = "") -> None:
        self._shell = shell
        self._mark = secrets.token_hex(8)
        self._script = _SCRIPT.format(
            mark=self._mark,
            prepare=quoting.quote(prepare),
            script=quoting.quote(script),
            beat=HEARTBEAT_SECONDS,
        )
        self._notes: dict[str, int] = {}

    def run(self, stdout: Sink, stderr: Sink, stdin: Iterable[bytes] = ()) -> int:
        before = bytearray()
        out = Unmarker(self._mark, stdout)
        err = Unmarker(self._mark, lambda data: (stderr if self.is_begun else before.extend)(data))
        self._notes = err.notes
        slow = threads.Deadline(self._shell.silence)
        with contextlib.closing(self._shell.open(self._script, on_stderr=err.add)) as stream:
            threads.background(lambda: stream.pipe.feed(stdin))
            while not ("s" in out.notes and "s" in err.notes):
                if (data := stream.read()) is None:
                    raise stream.lost("closed by the other side")
                out.add(data)
        if not self.is_begun:
            said = clean_lines(before)[-6:]
            hangs = slow.passed and is_in_login_files(before)
            raise login_files_hang(said) if hangs else NotBegunError(said)
        return err.notes["s"]

    @property
    def is_begun(self) -> bool:
        return "p" in self._notes

    def signal(self, name: str, unless: str = "false") -> None:
        """To the command and its children, as a terminal would. `unless` is shell."""
        if self.is_begun and "s" not in self._notes:
            self._shell.run(f"{unless} || kill -{name} -{self._notes['p']}", self._shell.silence)
