"""Tells a worker whether the head is there, and whether it is still the same one.

A raylet takes a minute to notice a new head. A silent connection to the GCS shows it at once: it is
closed when that process dies, and reset by a host that has rebooted.
"""

import contextlib
import socket

from sshcluster.base.threads import Deadline

_RENEW_SECONDS = 20  # gRPC closes a connection that has been silent for two minutes


class HeadLink:
    def __init__(self, address: str, port: int) -> None:
        self._target = address, port
        self._socket: socket.socket | None = None
        self._renewal = Deadline(0)
        self.is_there = False

    def has_ended(self) -> bool:
        """Whether the head that we were connected to is gone. It is true once for each."""
        ended = self._is_closed()
        if ended or not self.is_there or self._renewal.passed:
            new = self._connect()
            ended = ended or self._is_closed()
            if self._socket and (new or ended):
                self._socket.close()
                self._socket = None
            self._socket = new or self._socket
            self.is_there = bool(new)
            self._renewal = Deadline(_RENEW_SECONDS)
        return ended

    def _connect(self) -> socket.socket | None:
        with contextlib.suppress(OSError):
            made = socket.create_connection(self._target, timeout=2)
            made.setsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1)
            for option, value in ("KEEPIDLE", 2), ("KEEPINTVL", 2), ("KEEPCNT", 60):
                made.setsockopt(socket.IPPROTO_TCP, getattr(socket, f"TCP_{option}"), value)
            made.setblocking(False)
            return made
        return None

    def _is_closed(self) -> bool:
        try:
            while self._socket:
                if self._socket.recv(4096) == b"":
                    return True
        except BlockingIOError:
            pass
        except OSError:
            return True
        return False
