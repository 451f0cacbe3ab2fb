"""Lets the laptop, and no other host, reach the public package indexes and the model hub."""

import contextlib
import ctypes
import socket
import socketserver
import threading
from concurrent.futures import ThreadPoolExecutor

_ALLOWED = {"pypi.org", "files.pythonhosted.org", "conda.anaconda.org", "huggingface.co"}
_CLONE_NEWNET = 0x40000000


def _copy(source, target):
    with contextlib.suppress(OSError):
        while data := source.recv(1 << 20):
            target.sendall(data)
        target.shutdown(socket.SHUT_WR)


class _Proxy(socketserver.StreamRequestHandler):
    def handle(self):
        verb, target, _ = self.rfile.readline().decode().split()
        while self.rfile.readline().strip():
            pass
        host = target.removesuffix(":443")
        if verb != "CONNECT" or host not in _ALLOWED:
            self.wfile.write(b"HTTP/1.1 403 Forbidden\r\n\r\n")
            return
        with socket.create_connection((host, 443)) as outside:
            self.wfile.write(b"HTTP/1.1 200 OK\r\n\r\n")
            threading.Thread(target=_copy, args=(self.connection, outside), daemon=True).start()
            _copy(outside, self.connection)


@contextlib.contextmanager
def way_out(lab):
    """Gives the variables for the laptop's commands."""

    def listen_on_the_laptop():
        with open(f"/proc/{lab.laptop.pid}/ns/net") as network:
            assert ctypes.CDLL(None).setns(network.fileno(), _CLONE_NEWNET) == 0
        return socketserver.ThreadingTCPServer(("127.0.0.1", 0), _Proxy)

    # Only this one thread enters the laptop's network.
    with ThreadPoolExecutor(1) as thread:
        server = thread.submit(listen_on_the_laptop).result()
    server.daemon_threads = True
    server.socket.listen(200)
    threading.Thread(target=server.serve_forever, daemon=True).start()
    try:
        yield {"HTTPS_PROXY": f"http://127.0.0.1:{server.server_address[1]}"}
    finally:
        server.shutdown()
        server.server_close()
