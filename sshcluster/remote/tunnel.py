"""A port on our loopback that leads to a port on a host. It outlives a lost link."""

import contextlib
import socket
import time
from collections.abc import Callable
from functools import partial
from typing import NoReturn

from sshcluster.base import threads
from sshcluster.base.errors import HostError
from sshcluster.base.events import ignore
from sshcluster.remote.conversation import Conversation
from sshcluster.remote.shell import Shell

LOOPBACK = "127.0.0.1"


class Tunnel:
    def __init__(self, shell: Shell, port: int, target: tuple[str, int]) -> None:
        """Port 0 means any."""
        self._shell = shell
        self._target = target
        try:
            self._server = socket.create_server((LOOPBACK, port))
        except OSError as error:
            message = f"port {port} cannot be opened on this machine ({error.strerror})"
            raise HostError("tunnel", message, "Choose another with -p.") from error
        self.port: int = self._server.getsockname()[1]
        threads.background(self._accept)

    def lead_to(self, shell: Shell, target: tuple[str, int]) -> None:
        """For the connections that are made from now on."""
        self._shell = shell
        self._target = target

    def close(self) -> None:
        with contextlib.suppress(OSError):
            self._server.shutdown(socket.SHUT_RDWR)
        self._server.close()

    def leads_nowhere(self) -> HostError:
        message = f"nothing answers on its port {self._target[1]} through the tunnel"
        return HostError("tunnel", message, "Its sshd needs AllowTcpForwarding yes.")

    def keep_open(self, tell: Callable[[str], None]) -> NoReturn:
        """The heartbeat finds a dead link, and the shell then makes a new one."""
        is_lost = False
        while True:
            try:
                beating = Conversation(self._shell, "while read -r -t 60; do echo; done", ignore)
                if is_lost:
                    tell("the tunnel is open again")
                is_lost = False
                beating.ended.wait()
            except HostError:
                time.sleep(1)
            if not is_lost:
                tell("the connection was lost; reconnecting")
            is_lost = True

    def _accept(self) -> None:
        while True:
            threads.background(partial(self._serve, self._server.accept()[0]))

    def _serve(self, client: socket.socket) -> None:
        with client, contextlib.closing(self._shell.link().dial(*self._target)) as pipe:
            threads.background(lambda: pipe.feed(iter(lambda: client.recv(1 << 16), b"")))
            try:
                while (received := pipe.read(60)) is not None:
                    client.sendall(received[0])
            finally:
                client.shutdown(socket.SHUT_RDWR)
