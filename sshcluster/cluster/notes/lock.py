"""Keeps two operators apart. The lock lives on the head and ends with its holder's heartbeat."""

import getpass
import os
import socket
import time
from dataclasses import dataclass

from sshcluster.base.digest import digest
from sshcluster.base.errors import HostError, LinkLostError
from sshcluster.base.scripts import Scripts
from sshcluster.base.threads import Deadline
from sshcluster.cluster.engine.node import Node
from sshcluster.remote.conversation import Conversation

_SCRIPTS = Scripts(__file__)
LEASE_SECONDS = 15
_REPAIR_SECONDS = 600
WATCH = "watch"  # the command whose hold on the lock ends by itself


@dataclass(frozen=True)
class _Holder:
    command: str
    who: str

    def __str__(self) -> str:
        """The lock file's text, which other releases read too."""
        return f"`{self.command}` {self.who}"

    @staticmethod
    def parse(text: str) -> "_Holder":
        command, _, who = text.removeprefix("`").partition("` ")
        return _Holder(command, who)


class ClusterLock:
    def __init__(self, head: Node) -> None:
        self._head = head
        self._held: Conversation | None = None
        self._holder = _Holder("", "")
        # Named by port, so that two files for the same cluster take the same lock.
        port = head.cluster.identity.rpartition(":")[2]
        self._name = port if port.isdecimal() else digest(port, length=12)

    @property
    def is_held(self) -> bool:
        return self._held is not None and not self._held.ended.is_set()

    def take(self, command: str) -> None:
        since = time.strftime("%Y-%m-%d %H:%M:%S %Z")
        user = f"{getpass.getuser()}@{socket.gethostname()}"
        self._holder = _Holder(command, f"by {user} (pid {os.getpid()}) since {since}")
        self.hold()

    def hold(self) -> None:
        """Takes the lock again if it was lost with the link. A repair by `watch` is waited for."""
        patience = Deadline(0 if self._holder.command == WATCH else _REPAIR_SECONDS)
        is_told = False
        while not self.is_held:
            if (holder := self._try()) is None:
                return
            if patience.passed or holder.command != WATCH:
                fix = "Wait for that to finish. The lock frees itself if its holder dies."
                raise HostError("lock", f"the cluster is locked: {holder}", fix)
            if not is_told:
                self._head.say("waiting for a repair by `watch` to end")
            is_told = True

    def _try(self) -> _Holder | None:
        """Tries once. Returns the lock's holder, or None if we have got it."""
        lines: list[str] = []
        script = _SCRIPTS.bash("lock.sh", self._name, self._holder, LEASE_SECONDS)
        self._held = conversation = Conversation(self._head.host, script, lines.append)
        if conversation.wait_for(lambda: "acquired" in lines, LEASE_SECONDS + 10):
            return None
        self.release()
        if lines and lines[-1].startswith("held-by "):
            return _Holder.parse(lines[-1].removeprefix("held-by "))
        if not lines:
            raise conversation.lost or LinkLostError("no answer about the lock")
        raise HostError("lock", "the lock cannot be taken", "It needs flock and a /tmp.", lines)

    def release(self) -> None:
        if self._held:
            self._held.close()
            self._held = None
