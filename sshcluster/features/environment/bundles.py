"""Environments that have been built, packed, and kept in this machine's cache."""

import contextlib
import os
import re
import shutil
import time
from mmap import ACCESS_READ, mmap
from pathlib import Path

from sshcluster.content.pack import PackedTree, open_pack, write_pack
from sshcluster.content.send import Unpacker
from sshcluster.content.tree import Tree
from sshcluster.features.environment.build import build
from sshcluster.features.environment.lock import Lock
from sshcluster.features.environment.tools import PREFIX, Tools, cache_folder, scratch_folder

KEPT_BUNDLES = 4
_ABANDONED_SECONDS = 86400
_ZSTD = re.compile(r"bin/zstd|lib/lib(zstd|z|lz4|lzma)\.so\.\d+")
_PYTHON = re.compile(
    r"bin/python|lib/libcrypto\.so\.[\d.]+|lib/python3\.\d+/(lib-dynload/_hashlib\..*\.so"
    r"|(encodings/(__init__|aliases|utf_8)"
    r"|os|io|abc|_collections_abc|codecs|stat|posixpath|genericpath)\.py)"
)


def unpacker_in(bundle: Tree) -> Unpacker:
    """A host may have neither zstd nor Python, so a few of the environment's own files go first."""
    names = [entry.path for entry in bundle.entries]
    return Unpacker(
        python="bin/python",
        zstd="bin/zstd",
        plain_seeds=list(filter(_ZSTD.fullmatch, names)),
        seeds=list(filter(_PYTHON.fullmatch, names)),
        placeholder=PREFIX,
    )


def cached_bundle(name: str) -> PackedTree | None:
    folder = cache_folder() / "bundles" / name
    if bundle := open_pack(folder):
        with contextlib.suppress(OSError):
            os.utime(folder)  # the least recently used go first
    return bundle


def make_bundle(tools: Tools, lock: Lock) -> PackedTree:
    bundles = cache_folder() / "bundles"
    with scratch_folder() as scratch:

        def holds_prefix(file: Path) -> bool:
            """Only conda's packages have their own folder written into them."""
            if not str(file).startswith(f"{scratch}/conda/") or not file.stat().st_size:
                return False
            with file.open("rb") as opened, mmap(opened.fileno(), 0, access=ACCESS_READ) as data:
                return data.find(PREFIX.encode()) >= 0

        files = build(tools, lock, scratch)
        (draft := scratch / "bundle").mkdir()
        write_pack(draft, files, holds_prefix)
        bundles.mkdir(exist_ok=True)
        if not cached_bundle(lock.name):  # another command may have been quicker
            shutil.rmtree(bundles / lock.name, ignore_errors=True)
            draft.rename(bundles / lock.name)
    _make_room(bundles)
    bundle = cached_bundle(lock.name)
    assert bundle is not None
    return bundle


def _make_room(bundles: Path) -> None:
    with contextlib.suppress(OSError):
        old = sorted(bundles.iterdir(), key=os.path.getmtime)[:-KEPT_BUNDLES]
        for scratch in cache_folder().glob("scratch-*"):  # of a command that was killed
            old += [scratch] if time.time() - scratch.stat().st_mtime > _ABANDONED_SECONDS else []
        for folder in old:
            shutil.rmtree(folder)
