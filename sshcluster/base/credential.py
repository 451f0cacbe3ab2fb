"""What one end of a TLS connection holds. This file runs on nodes too, with Python 3.8."""

from __future__ import annotations

import contextlib
import os
import ssl
from typing import Iterator, NamedTuple


class Credential(NamedTuple):
    """In PEM."""

    authority: str
    certificate: str
    key: str

    def context(self, protocol: ssl._SSLMethod) -> ssl.SSLContext:
        """It lets in whoever has a certificate from the same authority, and no one else."""
        context = ssl.SSLContext(protocol)
        context.check_hostname = False
        context.verify_mode = ssl.CERT_REQUIRED
        context.load_verify_locations(cadata=self.authority)
        with _in_pipe(self.certificate) as certificate, _in_pipe(self.key) as key:
            context.load_cert_chain(certificate, key)
        return context


@contextlib.contextmanager
def _in_pipe(text: str) -> Iterator[str]:
    """ssl takes a key only by its path, and this one need not reach a disk."""
    reading, writing = os.pipe()
    os.write(writing, text.encode())
    os.close(writing)
    try:
        yield f"/dev/fd/{reading}"
    finally:
        os.close(reading)
