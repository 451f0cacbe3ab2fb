"""Environments that have been built, packed, and kept in this machine's cache."""

import os
import re
import shutil
from collections.abc import Sequence
from mmap import ACCESS_READ, mmap
from pathlib import Path

from sshcluster.content.pack import Pack, open_pack, write_pack
from sshcluster.content.seeds import Seeds
from sshcluster.features.environment import cache
from sshcluster.features.environment.build import build
from sshcluster.features.environment.lock import Lock
from sshcluster.features.environment.sources import Source
from sshcluster.features.environment.tools import PREFIX, Tools

ENVIRONMENTS = "bundles"
TOOLCHAINS = "toolchains"
INCOMPLETE = "incomplete"  # environments without the packages that are yet to be compiled
_ZSTD = re.compile(r"bin/zstd|lib/lib(zstd|z|lz4|lzma)\.so\.\d+")
_EXTENSIONS = (
    "_bisect|_blake2|_hashlib|_json|_posixsubprocess|_random|_sha2|_sha512|_socket|_ssl|_struct"
    "|_contextvars|array|binascii|fcntl|math|select|zlib"
)
_PYTHON = re.compile(
    r"bin/python|lib/lib(crypto|ssl)\.so\.[\d.]+"
    rf"|lib/python3\.\d+/(os\.py|lib-dynload/({_EXTENSIONS})\..*\.so)"
)
_PACKAGES = "collections|compression|importlib|json|re|string"
_MODULE = re.compile(
    rf"lib/python3\.\d+/(\w+|({_PACKAGES})/[\w/]+|encodings/(__init__|aliases|ascii|utf_8))\.py"
)


def seeds_in(bundle: Pack) -> Seeds:
    """The files that run our program for transfers on a host with no Python."""
    names = [os.fsdecode(entry.path) for entry in bundle.entries]
    for_python = list(filter(_PYTHON.fullmatch, names))
    [library] = (os.path.dirname(name) for name in for_python if name.endswith("/os.py"))
    modules = list(filter(_MODULE.fullmatch, names))
    return Seeds(bundle, list(filter(_ZSTD.fullmatch, names)), for_python, library, modules)


def cached_bundle(name: str, kind: str = ENVIRONMENTS) -> Pack | None:
    folder = cache.cache_folder() / kind / name
    cache.mark_as_used(folder)
    return open_pack(folder)


def make_bundle(tools: Tools, lock: Lock, sources: Sequence[Source], kind: str) -> Pack:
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
