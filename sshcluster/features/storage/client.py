"""The storage's client, with the libraries that it and the server need, as files for a node."""

from collections.abc import Iterator
from functools import cache
from importlib import metadata

from sshcluster.base import paths
from sshcluster.base.digest import digest
from sshcluster.base.scripts import Scripts
from sshcluster.cluster.engine.node import Node
from sshcluster.content.unpack import unpack

_SCRIPTS = Scripts(__file__)
_MODULES = {"sshcluster_storage.py": "storage_client.py", "sitecustomize.py": "storage_guard.py"}
# pyarrow asks fsspec for the first name. fsspec.open and pandas ask for the second.
_ENTRY_POINTS = """\
[fsspec.specs]
sshcluster = sshcluster_storage:Storage
fsspec+sshcluster = sshcluster_storage:Storage
"""


def install_client(node: Node, python: str) -> None:
    """The WebDAV libraries go into our own folder, and not among the user's packages."""
    unpack(node.upcoming_shell(), python, paths.STORAGE_CLIENT, _client_version(), _client_files)


@cache
def _libraries() -> list[metadata.Distribution]:
    """As they are installed here. All are plain Python, or can do without their compiled part."""
    from packaging.requirements import Requirement

    found: dict[str, metadata.Distribution] = {}
    wanted = ["cheroot", "webdav4", "wsgidav"]
    while wanted:
        library = metadata.distribution(wanted.pop())
        # Ray has its own YAML, and the other two serve only async code and Windows.
        if library.name.lower() not in (*found, "pyyaml", "anyio", "tzdata"):
            found[library.name.lower()] = library
            needs = map(Requirement, library.requires or ())
            wanted += [each.name for each in needs if not each.marker or each.marker.evaluate()]
    return list(found.values())


@cache
def _client_version() -> str:
    versions = sorted(f"{library.name} {library.version}" for library in _libraries())
    return digest(*map(_SCRIPTS.text, _MODULES.values()), _ENTRY_POINTS, *versions, length=12)


def _client_files() -> Iterator[tuple[str, bytes]]:
    info = "sshcluster_storage-1.dist-info"
    for module, script in _MODULES.items():
        yield module, _SCRIPTS.text(script).encode()
    yield f"{info}/entry_points.txt", _ENTRY_POINTS.encode()
    yield f"{info}/METADATA", b"Metadata-Version: 2.1\nName: sshcluster-storage\nVersion: 1\n"
    for file in (file for library in _libraries() for file in library.files or ()):
        if file.suffix not in (".pyc", ".so") and not {"..", "test"}.intersection(file.parts):
            yield f"libraries.d/{file}", file.read_binary()
