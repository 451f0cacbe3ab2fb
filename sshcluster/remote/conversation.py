"""A script that stays running on a host and answers in lines.

Both sides treat an empty line as a heartbeat: we send one every few seconds, the script echoes it,
and it ends itself when they stop. So nothing of ours outlives us for long, however we die.
"""

import threading
from collections.abc import Callable

from sshcluster.base import threads
from sshcluster.base.errors import LinkLostError
from sshcluster.remote.shell import HEARTBEAT_SECONDS, Shell, clean_line


class Conversation:
    def __init__(
        self,
        shell: Shell,
        script: str,
        on_line: Callable[[str], object],
        silence: float | None = None,
    ) -> None:
        self._stream = shell.open(f"exec 2>&1\n{script}", silence)
        self._on_line = on_line
        self._writing = threading.Lock()
        self._heard = threading.Condition()
        self._closing = False
        self.lost: LinkLostError | None = None
        self.ended = threading.Event()
        threads.background(self._listen)
        threads.background(self._beat)

    def send(self, line: str) -> None:
        with self._writing:
            self._stream.write(line.encode() + b"\n")

    def wait_for(self, condition: Callable[[], object], seconds: float) -> bool:
        """Whether the condition came true before the script ended or the time was up."""
        with self._heard:
            self._heard.wait_for(lambda: condition() or self.ended.is_set(), seconds)
        return bool(condition())

    def close(self) -> None:
        self._closing = True
        self._stream.close()

    def _listen(self) -> None:
        partial = b""
        try:
            while not self._closing and (data := self._stream.read()) is not None:
                *lines, partial = (partial + data).split(b"\n")
                for line in filter(None, map(clean_line, lines)):
                    self._on_line(line)
                    self._tell_waiters()
        except LinkLostError as error:
            self.lost = error
        finally:
            self.ended.set()
            self._tell_waiters()
            self._stream.close()

    def _tell_waiters(self) -> None:
        with self._heard:
            self._heard.notify_all()

    def _beat(self) -> None:
        while not self.ended.wait(HEARTBEAT_SECONDS) and not self._closing:
            self.send("")
