"""listen.py GREETING PEER PORT...: stands in for Ray on these ports, so that others can try them.

Port 0 means any. It answers with the ports that it got, and the address it would reach PEER from.
"""

from __future__ import annotations

import contextlib
import json
import os
import select
import socket
import sys

PATIENCE_SECONDS = 30


def address_towards(peer: str) -> str | None:
    family = socket.AF_INET6 if ":" in peer else socket.AF_INET
    with contextlib.suppress(OSError), socket.socket(family, socket.SOCK_DGRAM) as probe:
        probe.connect((peer, 9))  # sends nothing
        return str(probe.getsockname()[0])
    return None


def main() -> None:
    greeting, peer, *ports = sys.argv[1:]
    both = socket.has_dualstack_ipv6()
    family = socket.AF_INET6 if both else socket.AF_INET
    servers = {}
    for port in map(int, ports):
        with contextlib.suppress(OSError):
            servers[port] = socket.create_server(
                ("", port), family=family, backlog=1024, dualstack_ipv6=both
            )
    got = [[port, server.getsockname()[1]] for port, server in servers.items()]
    answer = json.dumps({"ports": got, "address": address_towards(peer) if peer else None})
    os.write(1, f"sshcluster-answer {answer}\n".encode())
    while True:
        ready, _, _ = select.select([sys.stdin, *servers.values()], [], [], PATIENCE_SECONDS)
        if sys.stdin in ready or not ready:
            if not ready or set(os.read(0, 100)) != set(b"\n"):
                return
            os.write(1, b"\n")
        for server in servers.values():
            if server in ready:
                with contextlib.suppress(OSError), server.accept()[0] as caller:
                    caller.sendall(greeting.encode() + b"\n")


main()
