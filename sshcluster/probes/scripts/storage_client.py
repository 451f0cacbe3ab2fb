"""What `fsspec+sshcluster://` means on a node: webdav4, pointed at the head that runs now.

Tune pickles its file system into its results, so neither address nor secret may be an argument.
"""

from __future__ import annotations

import os
import sys
from typing import Any

sys.path.append(os.path.join(os.path.dirname(os.path.realpath(__file__)), "libraries.d"))

from httpx import HTTPTransport
from webdav4.fsspec import UploadFile, WebdavFile, WebdavFileSystem


class _WholeOrNothing(UploadFile):  # type: ignore[misc]
    """webdav4 sends what it has however the writing ends."""

    def write(self, data: bytes) -> int:
        try:
            return int(super().write(data))
        except BaseException:
            self.discard()
            raise

    def __exit__(self, error: object, *_: object) -> None:
        self.discard() if error else self.close()

    def __del__(self) -> None:
        self.discard()


class _InBlocks(WebdavFile):  # type: ignore[misc]
    """webdav4 copies all that it has of a large read again with each block, and Ray reads 64 MB."""

    def read(self, length: int = -1) -> bytes:
        read, block = super().read, self.blocksize
        sizes = [-1] if length < 0 else (min(block, length - at) for at in range(0, length, block))
        return b"".join(map(read, sizes))


class Storage(WebdavFileSystem):  # type: ignore[misc]
    protocol = "sshcluster"

    def __init__(self, **_: object) -> None:
        super().__init__(
            os.environ["SSHCLUSTER_STORAGE_URL"],
            headers={"Authorization": f"Bearer {os.environ['SSHCLUSTER_STORAGE_SECRET']}"},
            transport=HTTPTransport(retries=7),  # for half a minute, while the server is restarted
            timeout=300,
            trust_env=False,
        )

    def _open(self, path: str, mode: str = "rb", **options: Any) -> Any:
        if mode == "wb":
            return _WholeOrNothing(self, path, mode)
        if mode == "rb" and self.isfile(path):
            return _InBlocks(self, path, block_size=1 << 20)
        return super()._open(path, mode, **options)
