"""What `fsspec+sshcluster://` means on a node: webdav4, pointed at the head that runs now.

Tune pickles its file system into its results, so neither address nor secret may be an argument.
"""

from __future__ import annotations

import contextlib
import errno
import logging
import opcode
import os
import posixpath
import ssl
import sys
import traceback
from collections.abc import Iterator
from functools import partial
from typing import Any
from urllib.parse import quote

sys.path.append(os.path.join(os.path.dirname(os.path.realpath(__file__)), "libraries.d"))

from fsspec import AbstractFileSystem
from httpx import BaseTransport, HTTPTransport, Limits, Request, Response
from webdav4 import client as dav
from webdav4.fsspec import UploadFile, WebdavFile, WebdavFileSystem

_TOP = "storage"
_DRAFT = ".sshcluster-part-"  # what the server calls a file that is still arriving
_ERRNO_OF_STATUS = {403: errno.EACCES, 405: errno.EISDIR, 412: errno.EEXIST}
# Asked for everything, the server adds each name as text, and XML cannot hold every name.
_PROPERTIES = """<propfind xmlns="DAV:"><prop>
<resourcetype/><getcontentlength/><getlastmodified/><creationdate/><getetag/>
</prop></propfind>"""


def _is_about_another_server(record: logging.LogRecord) -> bool:
    return f"{os.environ.get('SSHCLUSTER_STORAGE_URL')}/" not in record.getMessage()


# httpx logs each request, and a harmless "405 Method Not Allowed" in a job's output looks a fault.
logging.getLogger("httpx").addFilter(_is_about_another_server)


def _os_error(code: int, path: str) -> OSError:
    return OSError(code, os.strerror(code), path)


@contextlib.contextmanager
def _as_os_errors(path: str) -> Iterator[None]:
    """Callers of fsspec and pyarrow catch OSError, and know nothing of webdav4's errors."""
    try:
        yield
    except dav.ResourceNotFound as error:
        raise _os_error(errno.ENOENT, path) from error
    except dav.InsufficientStorage as error:
        raise _os_error(errno.ENOSPC, path) from error
    except dav.ForbiddenOperation as error:
        raise _os_error(errno.EACCES, path) from error
    except dav.HTTPError as error:
        code = _ERRNO_OF_STATUS.get(error.status_code, errno.EIO)
        raise OSError(code, error.response.reason_phrase, path) from error
    except dav.ClientError as error:
        raise OSError(errno.EIO, str(error), path) from error


def _is_leaving_a_with_block() -> bool:
    """Whether an exception is ending a `with` block, somewhere among our callers."""
    calls_exit = opcode.opmap["WITH_EXCEPT_START"]
    frames = (frame for frame, _ in traceback.walk_stack(sys._getframe()))
    return any(frame.f_code.co_code[frame.f_lasti] == calls_exit for frame in frames)


def _tls_context() -> ssl.SSLContext:
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    if folder := os.environ.get("SSHCLUSTER_TLS"):  # release 0.2.0 started Ray without
        context.load_verify_locations(f"{folder}/authority.pem")
        context.load_cert_chain(f"{folder}/certificate.pem", f"{folder}/key.pem")
    return context


class _Transport(BaseTransport):
    """Gives each download a connection of its own, outside the shared pool.

    The garbage collector may close a forgotten file at any moment. If its thread held the lock of
    the file's pool just then, it would wait for itself for ever.
    """

    def __init__(self) -> None:
        # It tries for half a minute, while the server is restarted.
        self._new_pool = partial(HTTPTransport, verify=_tls_context(), retries=7)
        self._shared = self._new_pool()

    def handle_request(self, request: Request) -> Response:
        if request.method != "GET":
            return self._shared.handle_request(request)
        return self._new_pool(limits=Limits(max_keepalive_connections=0)).handle_request(request)


class _Client(dav.Client):  # type: ignore[misc]
    def join_url(self, path: str, add_trailing_slash: bool = False) -> Any:
        """webdav4 takes `%`, `?` and `#` in a name for parts of the URL."""
        return super().join_url(quote(path), add_trailing_slash)

    def propfind(self, path: str, data: str | None = None, **options: Any) -> Any:
        return super().propfind(path, data or _PROPERTIES, **options)


class _WholeOrNothing(UploadFile):  # type: ignore[misc]
    """webdav4 sends what it has however the writing ends."""

    def __init__(self, fs: Storage, path: str, mode: str) -> None:
        super().__init__(fs, path, mode)
        self._method = "POST" if "a" in mode else "PUT"
        self._error_at_opening = sys.exc_info()[1]  # a handler may well save a file of its own

    def write(self, data: bytes) -> int:
        try:
            return int(super().write(data))
        except BaseException:
            self.discard()
            raise

    def close(self) -> None:
        # At the end of a `with` block, pyarrow's streams and Python's text and gzip wrappers call
        # this and keep the exception to themselves. A script that has caught one and then closes
        # the file does want it, and only the callers' frames tell the two apart.
        error = sys.exc_info()[1]
        if error not in (None, self._error_at_opening) and _is_leaving_a_with_block():
            self._give_up(f"{type(error).__name__} ended the writing")
        try:
            super().close()
        finally:
            self.discard()

    def commit(self) -> None:
        self.fs.make_parent(self.path)
        headers = {"Content-Length": str(self.seek(0, os.SEEK_END))}
        self.seek(0)
        blocks = iter(lambda: self.read(self.blocksize), b"")
        with _as_os_errors(self.path):
            self.fs.client.request(self._method, self.path, content=blocks, headers=headers)

    def _give_up(self, reason: str) -> None:
        if not self.closed:
            self.discard()
            logging.getLogger(__name__).warning("%s was not saved: %s", self.path, reason)

    def __del__(self) -> None:
        self._give_up("it was never closed")


class _InBlocks(WebdavFile):  # type: ignore[misc]
    """webdav4 copies all that it has of a large read again with each block, and Ray reads 64 MB."""

    def read(self, length: int | None = -1) -> bytes:
        read = super().read
        if length is None or length < 0:
            return bytes(read(-1))
        starts = range(0, length, self.blocksize)
        return b"".join(read(min(self.blocksize, length - start)) for start in starts)

    def seek(self, loc: int, whence: int = os.SEEK_SET) -> int:
        if whence == os.SEEK_END:  # webdav4 refuses this for an empty file
            return int(super().seek(self.size + loc))
        return int(super().seek(loc, whence))


class Storage(WebdavFileSystem):  # type: ignore[misc]
    """pyarrow passes plain names where fsspec takes patterns, so one that exists is literal."""

    protocol = "sshcluster"

    def __init__(self, **_: object) -> None:
        url = os.environ["SSHCLUSTER_STORAGE_URL"]
        client = _Client(
            url,
            headers={"Authorization": f"Bearer {os.environ['SSHCLUSTER_STORAGE_SECRET']}"},
            transport=_Transport(),
            timeout=300,
            trust_env=False,
        )
        super().__init__(url, client=client)

    @classmethod
    def _strip_protocol(cls, path: Any) -> Any:
        """pyarrow takes `fsspec+` off, but fsspec and pandas pass the whole URI."""
        if isinstance(path, str) and path.startswith("fsspec+sshcluster://"):
            path = path[len("fsspec+") :]
        return super()._strip_protocol(path)

    def _describe(self, path: str, depth: int) -> dict[str, dict[str, Any]]:
        with _as_os_errors(path):
            answer = self.client.propfind(path, headers={"Depth": str(depth)})
        found = {}
        for response in answer.responses.values():
            name = response.path_norm.strip("/")
            properties = response.properties
            found[name] = {
                "name": name,
                "type": properties.resource_type,
                "size": properties.content_length or 0,
                "mtime": properties.modified,
                "modified": properties.modified,
                "created": properties.created,
                "etag": properties.etag,
            }
        return found

    def info(self, path: str, **_: Any) -> dict[str, Any]:
        [found] = self._describe(self._strip_protocol(path), depth=0).values()
        return found

    def ls(self, path: str, detail: bool = True, **_: Any) -> list[Any]:
        path = posixpath.normpath(self._strip_protocol(path)).strip("/")
        found = self._describe(path, depth=1)
        if found.pop(path)["type"] != "directory":
            raise _os_error(errno.ENOTDIR, path)
        names = sorted(name for name in found if not posixpath.basename(name).startswith(_DRAFT))
        return [found[name] for name in names] if detail else names

    def _type(self, path: Any) -> str | None:
        """fsspec takes any error for "not there", so a job would start afresh, and not resume."""
        if isinstance(path, list):
            return None
        try:
            return str(self.info(path)["type"])
        except FileNotFoundError:
            return None

    def exists(self, path: str, **_: Any) -> bool:
        return self._type(path) is not None

    def isfile(self, path: str) -> bool:
        return self._type(path) == "file"

    def isdir(self, path: str) -> bool:
        return self._type(path) == "directory"

    def _mkdir(self, path: str, exist_ok: bool = False) -> None:
        with _as_os_errors(path):
            try:
                super()._mkdir(path, exist_ok)
            except dav.HTTPError:
                if not (exist_ok and self.isdir(path)):  # another node may just have made it
                    raise

    def make_parent(self, path: str) -> None:
        """What is written for S3 and its like expects to need no folders."""
        parent = self._parent(path)
        if not self.isdir(parent):
            self.makedirs(parent, exist_ok=True)

    def rm_file(self, path: str) -> None:
        path = self._strip_protocol(path)
        # The top folder is the one that is served: without it, nothing could be written again.
        is_top = posixpath.normpath(path).strip("/") == _TOP
        for each in self.ls(path, detail=False) if is_top else [path]:
            with _as_os_errors(each):
                self.client.remove(each)

    def rmdir(self, path: str) -> None:
        if self.ls(path):
            raise _os_error(errno.ENOTEMPTY, path)
        self.rm_file(path)

    def rm(self, path: Any, recursive: bool = False, maxdepth: int | None = None) -> None:
        if isinstance(path, list):
            for each in path:
                self.rm(each, recursive, maxdepth)
            return
        names = [path] if self.exists(path) else self.expand_path(path)
        for name in reversed(names):
            # The server removes a folder with all that is in it.
            if not self.isdir(name) or (recursive and maxdepth is None):
                self.rm_file(name)
            elif not recursive:
                raise _os_error(errno.EISDIR, name)
            else:
                for file in self.find(name, maxdepth):
                    self.rm_file(file)

    def _transfer(self, method: str, source: str, target: str, overwrite: bool = True) -> None:
        source = self._strip_protocol(source)
        headers = {
            "Destination": str(self.client.join_url(self._strip_protocol(target))),
            "Overwrite": "T" if overwrite else "F",
        }
        with _as_os_errors(source):
            self.client.request(method, source, headers=headers)

    def _place_for_file(self, source: str, target: str) -> str:
        """As with `cp` and `mv`, a folder as the target means "into it"."""
        if str(target).endswith("/") or self.isdir(target):
            target = posixpath.join(target, posixpath.basename(source))
        self.make_parent(target)
        return target

    def cp_file(self, path1: str, path2: str, **_: Any) -> None:
        if self.isdir(path1):
            self.makedirs(path2, exist_ok=True)
        else:
            self._transfer("COPY", path1, self._place_for_file(path1, path2))

    def copy(self, path1: Any, path2: Any, *arguments: Any, **options: Any) -> None:
        if self.isfile(path1) and not isinstance(path2, list):
            self.cp_file(path1, path2)
        else:
            AbstractFileSystem.copy(self, path1, path2, *arguments, **options)

    def mv(
        self, path1: Any, path2: Any, recursive: bool = False, maxdepth: int | None = None, **_: Any
    ) -> None:
        if maxdepth is not None:
            raise NotImplementedError("the storage moves a folder only as a whole")
        kind = self._type(path1)
        if kind == "file":
            self._transfer("MOVE", path1, self._place_for_file(path1, path2))
        elif kind is None:  # a pattern or a list
            AbstractFileSystem.mv(self, path1, path2, recursive)
        elif self._strip_protocol(path1) != self._strip_protocol(path2):
            if self.exists(path2):
                self.rmdir(path2)  # as rename(2) has it, only an empty folder is replaced
            self._transfer("MOVE", path1, path2, overwrite=False)

    def upload_fileobj(
        self, fobj: Any, rpath: str, mode: str = "overwrite", **options: Any
    ) -> None:
        if mode == "create" and self.exists(rpath):
            raise _os_error(errno.EEXIST, rpath)
        with _as_os_errors(rpath):
            super().upload_fileobj(fobj, rpath, **options)

    def _open(self, path: str, mode: str = "rb", **_: Any) -> Any:
        if mode not in ("rb", "wb", "xb", "ab"):
            raise NotImplementedError(f"the storage cannot open a file with the mode {mode}")
        if mode == "rb":
            found = self.info(path)
            if found["type"] != "file":
                raise _os_error(errno.EISDIR, path)
            with _as_os_errors(path):
                return _InBlocks(self, found["name"], block_size=1 << 20)
        if mode == "xb" and self.exists(path):
            raise _os_error(errno.EEXIST, path)
        return _WholeOrNothing(self, path, mode)
