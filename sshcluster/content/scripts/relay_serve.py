"""relay_serve.py BLOBS ZSTD GREETING [PORT]...: hands blobs to each caller that knows the secret.

It takes the first free port, or any. A request is the secret, `p` for plain or `z` for compressed,
and a table of keys with the position at which each is to begin.
"""

import contextlib
import hmac
import json
import os
import re
import select
import shutil
import socket
import subprocess
import sys
import threading
from typing import IO

PATIENCE_SECONDS = 60
SECRET = os.environ["SSHCLUSTER_RELAY_SECRET"].encode()
BLOBS, ZSTD, GREETING = sys.argv[1:4]


def write_blobs(table: bytes, target: "IO[bytes]") -> None:
    for key, position in re.findall(rb"([0-9a-f]+-\d+-\d+)\0(\d+)\0", table):
        with open(os.path.join(BLOBS, key.decode()), "rb") as blob:
            blob.seek(int(position))
            shutil.copyfileobj(blob, target, 1 << 18)


def serve(caller: socket.socket) -> None:
    with caller, contextlib.suppress(OSError, ValueError), caller.makefile("rb") as request:
        caller.settimeout(PATIENCE_SECONDS)
        caller.sendall(GREETING.encode() + b"\n")
        if not hmac.compare_digest(request.read(len(SECRET)), SECRET):
            return
        form = request.read(1)
        table = request.read(int(request.readline()))
        # zstd cannot write to a socket that has Python's kind of time-out.
        caller.settimeout(None)
        caller.setsockopt(socket.IPPROTO_TCP, socket.TCP_USER_TIMEOUT, 1000 * PATIENCE_SECONDS)
        command = [ZSTD, "-1cq"] if form == b"z" else ["cat"]
        with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=caller.fileno()) as sender:
            assert sender.stdin is not None
            write_blobs(table, sender.stdin)


def listen() -> socket.socket:
    both = socket.has_dualstack_ipv6()
    family = socket.AF_INET6 if both else socket.AF_INET
    for port in sys.argv[4:] or ["0"]:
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
