"""relay_serve.py FILE GREETING [PORT]...: hands a file to each caller that knows the secret.

It takes the first free port, or any. The file has no name from here on, so it goes with us.
"""

import contextlib
import hmac
import json
import os
import select
import socket
import sys
import threading

PATIENCE_SECONDS = 60
SECRET = os.environ["SSHCLUSTER_RELAY_SECRET"].encode()
DESCRIPTOR = os.open(sys.argv[1], os.O_RDONLY)
os.unlink(sys.argv[1])


def serve(caller: socket.socket) -> None:
    with caller, contextlib.suppress(OSError):
        caller.settimeout(PATIENCE_SECONDS)
        caller.sendall(sys.argv[2].encode() + b"\n")
        if hmac.compare_digest(caller.makefile("rb").read(len(SECRET)), SECRET):
            position = 0
            while data := os.pread(DESCRIPTOR, 1 << 20, position):
                caller.sendall(data)
                position += len(data)


def listen() -> socket.socket:
    both = socket.has_dualstack_ipv6()
    family = socket.AF_INET6 if both else socket.AF_INET
    for port in sys.argv[3:] or ["0"]:
        with contextlib.suppress(OSError):
            return socket.create_server(("", int(port)), family=family, dualstack_ipv6=both)
    sys.exit("no port is free")


def main() -> None:
    server = listen()
    os.write(1, f"sshcluster-answer {json.dumps({'port': server.getsockname()[1]})}\n".encode())
    while ready := select.select([sys.stdin, server], [], [], PATIENCE_SECONDS)[0]:
        if server in ready:
            threading.Thread(target=serve, args=[server.accept()[0]], daemon=True).start()
        elif not os.read(0, 100):
            return
        else:
            os.write(1, b"\n")


main()
