"""storage_server.py NAME CLIENT: serves the storage by WebDAV, and returns once it listens."""

from __future__ import annotations

import contextlib
import errno
import hmac
import os
import shutil
import ssl
import sys
import tempfile
import threading
import urllib.parse
from collections.abc import Iterator
from http import HTTPStatus
from typing import IO, Any

sys.path.insert(0, os.path.join(os.path.realpath(sys.argv[2]), "libraries.d"))

from cheroot import wsgi
from cheroot.ssl.builtin import BuiltinSSLAdapter
from wsgidav.dav_error import DAVError
from wsgidav.error_printer import ErrorPrinter
from wsgidav.fs_dav_provider import FilesystemProvider
from wsgidav.request_resolver import RequestResolver
from wsgidav.wsgidav_app import WsgiDAVApp

SHARE = "/storage"
BLOCK = 1 << 20
DRAFT = ".sshcluster-part-"
APPENDING = threading.Lock()
STATUS_OF_ERRNO: dict[int | None, int] = {
    errno.EACCES: 403,
    errno.ENOENT: 404,
    errno.EISDIR: 405,
    errno.ENOSPC: 507,
    errno.EDQUOT: 507,
}
LOGIN = f"Bearer {os.environ['SSHCLUSTER_STORAGE_SECRET']}".encode()
os.umask(UMASK := os.umask(0))

# It refuses every path that leads out of the folder, by a link or otherwise. It would also refuse
# the folder itself, if that is a link.
provider = FilesystemProvider(
    os.path.realpath(os.environ["SSHCLUSTER_STORAGE_FOLDER"]), fs_opts={"follow_symlinks": False}
)
webdav = WsgiDAVApp(
    {
        "provider_mapping": {SHARE: provider},
        "middleware_stack": [ErrorPrinter, RequestResolver],
        "simple_dc": {"user_mapping": {"*": True}},
        "lock_storage": False,
        "block_size": BLOCK,
        "verbose": 1,
    }
)


def path_of(name: str, request: dict[str, Any]) -> str:
    """Where the file with this unquoted URL path lies."""
    if not (name.startswith(f"{SHARE}/") and name[len(SHARE) :].strip("/.")):
        raise DAVError(403)
    return str(provider._loc_to_file_path(name[len(SHARE) :], request))


@contextlib.contextmanager
def replacing(path: str) -> Iterator[IO[bytes]]:
    """A draft that takes the file's place once it is whole. wsgidav writes in place."""
    descriptor, draft = tempfile.mkstemp(prefix=DRAFT, dir=os.path.dirname(path))
    try:
        with open(descriptor, "wb") as file:
            yield file
            file.flush()
            os.fchmod(descriptor, 0o666 & ~UMASK)
            os.fdatasync(descriptor)
        os.replace(draft, path)
    except BaseException:
        os.unlink(draft)
        raise


def receive(request: dict[str, Any], file: IO[bytes]) -> None:
    """wsgidav takes a body that is cut short for the whole."""
    if not request.get("CONTENT_LENGTH", "").isdecimal():
        raise DAVError(400)
    left = int(request["CONTENT_LENGTH"])
    while left and (data := request["wsgi.input"].read(min(BLOCK, left))):
        left -= file.write(data)
    if left:
        raise DAVError(400)


def put(path: str, request: dict[str, Any]) -> None:
    with replacing(path) as draft:
        receive(request, draft)


def append(path: str, request: dict[str, Any]) -> None:
    """WebDAV cannot append. If clients rewrote the file, they would lose each other's lines."""
    with tempfile.TemporaryFile(prefix=DRAFT, dir=os.path.dirname(path)) as addition:
        receive(request, addition)
        addition.seek(0)
        with APPENDING:
            size = os.path.getsize(path) if os.path.exists(path) else 0
            try:
                with open(path, "ab") as file:
                    shutil.copyfileobj(addition, file, BLOCK)
                    file.flush()
                    os.fdatasync(file.fileno())
            except OSError:
                os.truncate(path, size)
                raise


def destination(request: dict[str, Any]) -> str:
    """wsgidav unquotes this URL before it parses it, and so cuts a name at `?` or `;`."""
    url = urllib.parse.urlsplit(request.get("HTTP_DESTINATION", ""))
    path = path_of(urllib.parse.unquote(url.path), request)
    if request.get("HTTP_OVERWRITE") == "F" and os.path.lexists(path):
        raise DAVError(412)
    return path


def copy(path: str, request: dict[str, Any]) -> None:
    if os.path.isdir(path):
        shutil.copytree(path, destination(request), symlinks=True)
        return
    with open(path, "rb") as original, replacing(destination(request)) as draft:
        shutil.copyfileobj(original, draft, BLOCK)


def move(path: str, request: dict[str, Any]) -> None:
    """In one step, so that a reader always finds a file. wsgidav deletes the old one first."""
    target = destination(request)
    try:
        os.replace(path, target)
    except OSError as error:
        if error.errno != errno.EXDEV:  # another disk is mounted inside the folder
            raise
        copy(path, request)
        remove = shutil.rmtree if os.path.isdir(path) else os.unlink
        remove(path)


WRITERS = {"PUT": put, "POST": append, "COPY": copy, "MOVE": move}


def write(request: dict[str, Any]) -> str:
    """Returns the status line."""
    try:
        path = path_of(request["PATH_INFO"].encode("latin-1").decode(), request)
        WRITERS[request["REQUEST_METHOD"]](path, request)
    except DAVError as error:
        return f"{error.value} {HTTPStatus(error.value).phrase}"
    except OSError as error:
        return f"{STATUS_OF_ERRNO.get(error.errno, 409)} {error.strerror or 'Timed out'}"
    return "201 Created"


def application(request: dict[str, Any], respond: Any) -> Any:
    if not hmac.compare_digest(request.get("HTTP_AUTHORIZATION", "").encode("latin-1"), LOGIN):
        respond("401 Unauthorized", [("Content-Length", "0"), ("Connection", "close")])
        request["wsgi.input"].remaining = 0  # or cheroot would read a stranger's body into memory
    elif request["REQUEST_METHOD"] in WRITERS:
        respond(write(request), [("Content-Length", "0")])
        while request["wsgi.input"].read(BLOCK):  # the client reads no answer until it has sent all
            pass
    else:
        return webdav(request, respond)
    return []


class ClearingSocket(ssl.SSLSocket):
    """Empties the thread's queue of OpenSSL errors after a failure, as Python does not.

    Otherwise one client's broken pipe is raised again for the next that the thread serves
    (python/cpython issue 148594).
    """

    def read(self, *arguments: Any) -> Any:
        with self._clearing():
            return super().read(*arguments)

    def send(self, *arguments: Any) -> int:
        with self._clearing():
            return super().send(*arguments)

    @contextlib.contextmanager
    def _clearing(self) -> Iterator[None]:
        try:
            yield
        except OSError:
            # Python empties that queue whenever it makes a connection's object.
            self.context.wrap_bio(ssl.MemoryBIO(), ssl.MemoryBIO(), server_side=True)
            raise


class LateHandshake(BuiltinSSLAdapter):
    """cheroot shakes hands in the one thread that accepts, so a silent caller would stop all."""

    def wrap(self, sock: Any) -> tuple[ssl.SSLSocket, dict[str, str]]:
        return self.context.wrap_socket(sock, server_side=True, do_handshake_on_connect=False), {}


def main() -> None:
    url = urllib.parse.urlsplit(os.environ["SSHCLUSTER_STORAGE_URL"])
    server = wsgi.Server(
        (url.hostname, url.port), application, 24, request_queue_size=1024, timeout=60
    )
    if url.scheme == "https":  # a Ray that release 0.2.0 has started knows only http
        folder = os.environ["SSHCLUSTER_TLS"]
        files = (f"{folder}/{name}.pem" for name in ("certificate", "key", "authority"))
        adapter = LateHandshake(*files)
        adapter.context.verify_mode = ssl.CERT_REQUIRED
        adapter.context.sslsocket_class = ClearingSocket
        server.ssl_adapter = adapter
    server.keep_alive_conn_limit = 500
    server.max_request_header_size = BLOCK
    server.prepare()
    for descriptor in (1, 2):  # the log is for a start that fails; it must not grow for weeks
        os.dup2(os.open(os.devnull, os.O_WRONLY), descriptor)
    server.serve()


main()
