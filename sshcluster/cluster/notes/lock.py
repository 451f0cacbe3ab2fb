"""Keeps two operators apart. The lock lives on the head and ends with its holder's heartbeat."""

import getpass
import os
import socket
import time

from sshcluster.base.digest import digest
from sshcluster.base.errors import HostError, LinkLostError
from sshcluster.base.scripts import Scripts
from sshcluster.base.threads import Deadline
from sshcluster.cluster.engine.node import Node
from sshcluster.remote.conversation import Conversation

_SCRIPTS = Scripts(__file__)
LEASE_SECONDS = 15
_REPAIR_SECONDS = 600
_WATCH = "`watch`"


class ClusterLock:
    def __init__(self, head: Node, command: str) -> None:
        self._head = head
        self._held: Conversation | None = None
        # By port, so that two spellings of one head, or two names for one cluster, still meet.
        port = head.cluster.identity.rpartition(":")[2]
        self._name = port if port.isdecimal() else digest(port, length=12)
        since = time.strftime("%Y-%m-%d %H:%M:%S %Z")
        who = f"{getpass.getuser()}@{socket.gethostname()}"
        self._holder = f"`{command}` by {who} (pid {os.getpid()}) since {since}"

    @property
    def is_held(self) -> bool:
        return self._held is not None and not self._held.ended.is_set()

    def hold(self) -> None:
        """Take the lock, or take it again if it was lost with the link.

        A repair by `watch` ends by itself, so it is waited for.
        """
        patience = Deadline(0 if self._holder.startswith(_WATCH) else _REPAIR_SECONDS)
        is_told = False
        while not self.is_held:
            if (holder := self._try()) is None:
                return
            if patience.passed or not holder.startswith(_WATCH):
                fix = "Wait for that to finish. The lock frees itself if its holder dies."
                raise HostError("lock", f"the cluster is locked: {holder}", fix)
            if not is_told:
                self._head.say("waiting for a repair by `watch` to end")
            is_told = True

    def _try(self) -> str | None:
        """None once we have it; otherwise who has."""
        lines: list[str] = []
        script = _SCRIPTS.bash("lock.sh", self._name, self._holder, LEASE_SECONDS)
        self._held = conversation = Conversation(self._head.host, script, lines.append)
        if conversation.wait_for(lambda: "acquired" in lines, LEASE_SECONDS + 10):
            return None
        self.release()
        if lines and lines[-1].startswith("held-by "):
            return lines[-1].removeprefix("held-by ")
        if not lines:
            raise conversation.lost or LinkLostError("no answer about the lock")
        raise HostError("lock", "the lock cannot be taken", "It needs flock and a /tmp.", lines)

    def release(self) -> None:
        if self._held:
            self._held.close()
            self._held = None
