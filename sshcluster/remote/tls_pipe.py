"""TLS over a pipe, such as a connection that a host has made for us."""

import contextlib
import ssl
import threading
from collections.abc import Iterable

from sshcluster.base.credential import Credential
from sshcluster.base.threads import Deadline
from sshcluster.remote.link import Pipe

_READ_BYTES = 1 << 16


class TlsPipe:
    def __init__(self, pipe: Pipe, credential: Credential, timeout: float) -> None:
        self._pipe = pipe
        self._incoming = ssl.MemoryBIO()
        self._outgoing = ssl.MemoryBIO()
        context = credential.context(ssl.PROTOCOL_TLS_CLIENT)
        self._tls = context.wrap_bio(self._incoming, self._outgoing)
        self._using_tls = threading.Lock()  # never held while the pipe may block
        self._writing = threading.Lock()
        self._shake_hands(Deadline(timeout))

    def _shake_hands(self, deadline: Deadline) -> None:
        while True:
            try:
                self._tls.do_handshake()
                return
            except ssl.SSLWantReadError:
                pass
            finally:
                self._pipe.write(self._outgoing.read())
            if deadline.passed or (received := self._pipe.read(deadline.left)) is None:
                raise OSError("it does not answer")
            self._incoming.write(received[0])

    def write(self, data: bytes) -> None:
        with self._writing:
            with self._using_tls:
                self._tls.write(data)
                encrypted = self._outgoing.read()
            self._pipe.write(encrypted)

    def feed(self, chunks: Iterable[bytes]) -> None:
        for chunk in chunks:
            self.write(chunk)
        self._pipe.feed(())

    def read(self, timeout: float) -> tuple[bytes, bytes] | None:
        if data := self._decrypt(b""):  # it came with the end of the handshake
            return data, b""
        if (received := self._pipe.read(timeout)) is None:
            return None
        return self._decrypt(received[0]), received[1]

    def _decrypt(self, encrypted: bytes) -> bytes:
        data = bytearray()
        with self._using_tls, contextlib.suppress(ssl.SSLWantReadError):
            self._incoming.write(encrypted)
            while chunk := self._tls.read(_READ_BYTES):
                data += chunk
        return bytes(data)

    def close(self) -> None:
        self._pipe.close()
