"""Environments that have been built, packed, and kept in this machine's cache."""

import re
import shutil
from collections.abc import Sequence
from mmap import ACCESS_READ, mmap
from pathlib import Path

from sshcluster.content.pack import PackedTree, open_pack, write_pack
from sshcluster.content.send import Unpacker
from sshcluster.content.tree import Tree
from sshcluster.features.environment import cache
from sshcluster.features.environment.build import build
from sshcluster.features.environment.lock import Lock
from sshcluster.features.environment.sources import Source
from sshcluster.features.environment.tools import PREFIX, Tools

ENVIRONMENTS = "bundles"
TOOLCHAINS = "toolchains"
INCOMPLETE = "incomplete"  # environments without the packages that are yet to be compiled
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


def cached_bundle(name: str, kind: str = ENVIRONMENTS) -> PackedTree | None:
    folder = cache.cache_folder() / kind / name
    cache.mark_as_used(folder)
    return open_pack(folder)


def make_bundle(tools: Tools, lock: Lock, sources: Sequence[Source], kind: str) -> PackedTree:
    if bundle := cached_bundle(lock.name, kind):
        return bundle
    folder = cache.cache_folder() / kind / lock.name
    shutil.rmtree(folder, ignore_errors=True)  # it may have been cut short
    with cache.scratch_folder() as scratch:

        def holds_prefix(file: Path) -> bool:
            """Only conda's packages have their own folder written into them."""
            if not str(file).startswith(f"{scratch}/conda/") or not file.stat().st_size:
                return False
            with file.open("rb") as opened, mmap(opened.fileno(), 0, access=ACCESS_READ) as data:
                return data.find(PREFIX.encode()) >= 0

        files = build(tools, lock, sources, scratch)
        (draft := scratch / "bundle").mkdir()
        write_pack(draft, files, holds_prefix)
        cache.keep(draft, folder)
    bundle = open_pack(folder)
    assert bundle is not None
    return bundle
