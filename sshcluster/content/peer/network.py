"""Blobs between hosts, over TLS. Each side has to show a certificate from the same authority."""

from __future__ import annotations

import contextlib
import socket
import ssl
import threading
from typing import Callable, Iterator, Protocol, Sequence

from sshcluster.base.credential import Credential
from sshcluster.content.peer import manifest, wire
from sshcluster.content.peer.manifest import BLOCK, Entry
from sshcluster.content.peer.wire import Ask, UpstreamError

_CONNECT_SECONDS = 3
_REQUEST_SECONDS = 60
_SLOW_READER_SECONDS = 600
_TLS_HANDSHAKE = b"\x16"  # the first byte of one


class NoRouteError(UpstreamError):
    pass


class Holder(Protocol):
    def page(self, key: bytes) -> bytes: ...

    def content(self, entry: Entry, offset: int) -> Iterator[bytes]: ...


def answer(holder: Holder, request: bytes) -> Iterator[bytes]:
    def chunks() -> Iterator[bytes]:
        for entry, offset in manifest.requested(request, holder.page):
            if entry.path:
                yield from holder.content(entry, offset)
            else:
                yield holder.page(entry.value)
                yield b""

    return wire.in_blocks(chunks())


class BlobServer:
    """It takes the first free one of `ports`, or any.

    A caller that has no Python yet cannot speak TLS. `on_plain` answers that one.
    """

    def __init__(
        self,
        ask: Ask,
        credential: Credential,
        ports: Sequence[int],
        on_plain: Callable[[socket.socket], object] = socket.socket.close,
    ) -> None:
        self._ask = ask
        self._on_plain = on_plain
        self._context = credential.context(ssl.PROTOCOL_TLS_SERVER)
        self.port = 0  # if none was free
        both = socket.has_dualstack_ipv6()
        family = socket.AF_INET6 if both else socket.AF_INET
        for port in ports or [0]:
            with contextlib.suppress(OSError):
                self._socket = socket.create_server((b"", port), family=family, dualstack_ipv6=both)
                self.port = self._socket.getsockname()[1]
                threading.Thread(target=self._accept, daemon=True).start()
                return

    def _accept(self) -> None:
        while True:
            with contextlib.suppress(OSError):
                caller = self._socket.accept()[0]
                threading.Thread(target=self._serve, args=[caller], daemon=True).start()

    def _serve(self, caller: socket.socket) -> None:
        with caller, contextlib.suppress(OSError, ValueError):
            caller.settimeout(_REQUEST_SECONDS)
            caller.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            if caller.recv(1, socket.MSG_PEEK) != _TLS_HANDSHAKE:
                self._on_plain(caller)
                return
            with self._context.wrap_socket(caller, server_side=True) as secure:
                for _, request in wire.read_frames(lambda: secure.recv(BLOCK) or None):
                    secure.settimeout(_SLOW_READER_SECONDS)
                    _send_with_heartbeat(secure, wire.as_answer(self._ask(request)))
                    return


def _send_with_heartbeat(connection: socket.socket, frames: Iterator[bytes]) -> None:
    """The caller can then tell a host that waits for its own upstream from one that is dead."""
    turn = threading.Lock()
    ended = threading.Event()

    def beat() -> None:
        with contextlib.suppress(OSError):
            while not ended.wait(wire.BEAT_SECONDS):
                with turn:
                    if not ended.is_set():
                        connection.sendall(wire.frame(wire.BEAT))

    threading.Thread(target=beat, daemon=True).start()
    try:
        for each in frames:
            with turn:
                connection.sendall(each)
    finally:
        with turn:
            ended.set()


def from_host(addresses: Sequence[str], port: int, credential: Credential, silence: float) -> Ask:
    context = credential.context(ssl.PROTOCOL_TLS_CLIENT)
    likeliest = list(addresses)

    def connect() -> ssl.SSLSocket:
        cause = "it has no address that this host could use"
        for address in likeliest:
            try:
                # As bytes, or Python would load its tables for international names.
                target: tuple[str, int] = (address.encode(), port)  # type: ignore[assignment]
                with socket.create_connection(target, _CONNECT_SECONDS) as plain:
                    plain.settimeout(silence)
                    secure = context.wrap_socket(plain)
                likeliest[:] = [address]
                return secure
            except OSError as error:
                cause = str(error)
        raise NoRouteError(cause)

    def ask(request: bytes) -> Iterator[bytes]:
        with connect() as connection:
            try:
                connection.sendall(wire.frame(wire.REQUEST, request))
                yield from wire.from_answer(
                    wire.read_frames(lambda: connection.recv(BLOCK) or None)
                )
            except OSError as error:
                raise UpstreamError(str(error)) from error

    return ask
