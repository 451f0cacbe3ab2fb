"""listen.py GREETING PORT: stands in for the head's GCS, so that workers can try the way to it."""

from __future__ import annotations

import contextlib
import os
import select
import socket
import sys

PATIENCE_SECONDS = 30


def main() -> None:
    greeting, port = sys.argv[1], int(sys.argv[2])
    both = socket.has_dualstack_ipv6()
    family = socket.AF_INET6 if both else socket.AF_INET
    server = socket.create_server(("", port), family=family, backlog=1024, dualstack_ipv6=both)
    os.write(1, b"listening\n")
    while True:
        ready, _, _ = select.select([server.fileno(), 0], [], [], PATIENCE_SECONDS)
        if 0 in ready or not ready:
            if not ready or set(os.read(0, 100)) != set(b"\n"):
                return
            os.write(1, b"\n")
        else:
            with contextlib.suppress(OSError), server.accept()[0] as caller:
                caller.sendall(greeting.encode() + b"\n")


main()
