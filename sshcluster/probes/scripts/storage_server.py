"""storage_server.py NAME CLIENT: serves the storage by WebDAV, and returns once it listens."""

from __future__ import annotations

import contextlib
import errno
import hmac
import os
import sys
import tempfile
import urllib.parse
from typing import Any

sys.path.insert(0, os.path.join(os.path.realpath(sys.argv[2]), "libraries.d"))

from cheroot import wsgi
from wsgidav.dav_error import DAVError
from wsgidav.error_printer import ErrorPrinter
from wsgidav.fs_dav_provider import FilesystemProvider
from wsgidav.request_resolver import RequestResolver
from wsgidav.wsgidav_app import WsgiDAVApp

SHARE = "/storage"
BLOCK = 1 << 20
LOGIN = f"Bearer {os.environ['SSHCLUSTER_STORAGE_SECRET']}".encode()
os.umask(UMASK := os.umask(0))

# It refuses every path that leads out of the folder, by a link or otherwise.
provider = FilesystemProvider(
    os.environ["SSHCLUSTER_STORAGE_FOLDER"], fs_opts={"follow_symlinks": False}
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


def receive(request: dict[str, Any]) -> str:
    """wsgidav writes in place, and takes a body that is cut short for the whole."""
    name, left = request["PATH_INFO"].encode("latin-1").decode(), request.get("CONTENT_LENGTH", "")
    if not (left.isdecimal() and name.startswith(f"{SHARE}/") and name[len(SHARE) :].strip("/.")):
        return "400 Bad Request"
    draft = None
    try:
        path, left = provider._loc_to_file_path(name[len(SHARE) :], request), int(left)
        if os.path.isdir(path):
            return "405 Method Not Allowed"
        descriptor, draft = tempfile.mkstemp(prefix=".sshcluster-part-", dir=os.path.dirname(path))
        with open(descriptor, "wb") as file:
            while left and (data := request["wsgi.input"].read(min(BLOCK, left))):
                left -= file.write(data)
            if left:
                return "400 Bad Request"
            file.flush()
            os.fchmod(descriptor, 0o666 & ~UMASK)
            os.fdatasync(descriptor)
        os.replace(draft, path)
        return "201 Created"
    except DAVError:
        return "403 Forbidden"
    except OSError as error:
        code = 507 if error.errno in (errno.ENOSPC, errno.EDQUOT) else 409
        return f"{code} {error.strerror or 'Timed out'}"
    finally:
        with contextlib.suppress(OSError):
            os.unlink(draft or "")


def application(request: dict[str, Any], respond: Any) -> Any:
    if not hmac.compare_digest(request.get("HTTP_AUTHORIZATION", "").encode("latin-1"), LOGIN):
        respond("401 Unauthorized", [("Content-Length", "0"), ("Connection", "close")])
        request["wsgi.input"].remaining = 0  # or cheroot would read a stranger's body into memory
    elif request["REQUEST_METHOD"] == "PUT":
        respond(receive(request), [("Content-Length", "0")])
        while request["wsgi.input"].read(BLOCK):  # the client reads no answer until it has sent all
            pass
    else:
        return webdav(request, respond)
    return []


def main() -> None:
    url = urllib.parse.urlsplit(os.environ["SSHCLUSTER_STORAGE_URL"])
    server = wsgi.Server(
        (url.hostname, url.port), application, 24, request_queue_size=1024, timeout=60
    )
    server.keep_alive_conn_limit, server.max_request_header_size = 500, BLOCK
    ready, tell = os.pipe()
    if os.fork():
        os.close(tell)
        os._exit(0 if os.read(ready, 1) else 1)
    os.setsid()
    server.prepare()
    for descriptor in range(3):
        os.dup2(os.open(os.devnull, os.O_RDWR), descriptor)
    os.write(tell, b"!")
    server.serve()


main()
