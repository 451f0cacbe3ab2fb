"""Gives every node one place to write to: a folder that they share, or one that the head serves."""

import itertools
import secrets
from collections.abc import Iterator, Mapping
from dataclasses import replace
from functools import cache
from importlib import metadata

from sshcluster.base import quoting
from sshcluster.base.digest import digest
from sshcluster.base.errors import HostError
from sshcluster.base.scripts import Scripts
from sshcluster.cluster.engine.node import Node
from sshcluster.cluster.engine.parallel import on_each, on_one
from sshcluster.cluster.launch import Head, Launch
from sshcluster.cluster.notes.record import Record
from sshcluster.config.hosts import join_address
from sshcluster.config.ray_variables import STORAGE_CLIENT, STORAGE_URL_VARIABLE, STORAGE_VARIABLE
from sshcluster.content.unpack import unpack
from sshcluster.features.storage import checks

_SCRIPTS = Scripts(__file__)
FOLDER_VARIABLE = "SSHCLUSTER_STORAGE_FOLDER"
SERVED = "fsspec+sshcluster://storage"
_FIRST_PORT = 8270
_STEP = "storage"
# pyarrow asks fsspec for the first name. fsspec.open and pandas ask for the second.
_ENTRY_POINTS = """\
[fsspec.specs]
sshcluster = sshcluster_storage:Storage
fsspec+sshcluster = sshcluster_storage:Storage
"""


def set_up_storage(
    head: Node, launches: Mapping[Node, Launch], running: Head | None, token: str | None
) -> dict[Node, Launch]:
    """Returns the launches of the nodes that can use it, with the variables that say how."""
    if not head.cluster.storage or not (running.storage if running else head in launches):
        return dict(launches)
    if running:
        variables = dict(running.storage)
    else:
        variables = on_one(head, _STEP, lambda: _choose(head, launches, token))
    is_served = STORAGE_URL_VARIABLE in variables
    head.reporter.secrets.update(value for name, value in variables.items() if "SECRET" in name)
    apart = (
        []
        if is_served or not running
        else _hosts_without_shared_folder(head, variables[FOLDER_VARIABLE], launches)
    )

    def equip(node: Node) -> Launch | None:
        launch = launches[node]
        if node in apart:
            message = f"it does not share {variables[FOLDER_VARIABLE]} with the head"
            raise HostError(_STEP, message, "Mount it there, or run `up`: the head then serves it.")
        if is_served and launch.measured:
            if any(
                each.severity == "error"
                for each in node.check(checks.check_client(launch.measured))
            ):
                return None
            install_client(node, quoting.quote(launch.measured.environment.python))
        return replace(launch, added={**launch.added, **variables})

    return {node: launch for node, launch in on_each(launches, _STEP, equip).items() if launch}


def _choose(head: Node, launches: Mapping[Node, Launch], token: str | None) -> dict[str, str]:
    spec = head.cluster
    launch = launches[head]
    path = quoting.quote_path(spec.storage or "")
    made = head.upcoming_shell().ask(f"mkdir -p {path} && cd {path} && [ -w . ] && pwd")
    if made.status:
        fix = "Correct provider.sshcluster.storage, or the folder's permissions."
        raise HostError(_STEP, f"{spec.storage} cannot be written", fix, made.lines[-2:])
    folder = made.lines[-1]
    noted = Record(head.host, "storage", spec.identity)
    # While a host is off, what was true of it holds. A queue's nodes cannot be asked beforehand.
    is_served = bool(spec.pool or _hosts_without_shared_folder(head, folder, launches))
    is_served |= len(launches) <= spec.max_workers and noted.read() == ["served"]
    with head.tolerating():
        noted.write(["served"] if is_served else [])
    if not is_served:
        return {STORAGE_VARIABLE: folder, FOLDER_VARIABLE: folder}
    taken = set(launch.taken_ports).difference(launch.own_ports)
    port = (
        spec.ports[-1]
        if spec.ports
        else next(p for p in itertools.count(_FIRST_PORT) if p not in taken)
    )
    return {
        STORAGE_VARIABLE: SERVED,
        FOLDER_VARIABLE: folder,
        STORAGE_URL_VARIABLE: f"http://{join_address(launch.address or '', port)}",
        # A worker that was off during a restart comes back with the secret that it had.
        "SSHCLUSTER_STORAGE_SECRET": digest(
            token or secrets.token_hex(32), spec.identity, length=64
        ),
    }


def _hosts_without_shared_folder(
    head: Node, folder: str, nodes: Mapping[Node, Launch]
) -> list[Node]:
    """The workers that cannot add to a file that the head has just made there."""
    file = quoting.quote(f"{folder}/.sshcluster-shared-{secrets.token_hex(8)}")
    workers = [node for node in nodes if not node.is_head]
    shell = head.upcoming_shell()
    shell.ask(f": >{file} && chmod --reference={quoting.quote(folder)} {file}")
    try:
        test = f"[ -f {file} ] && echo >>{file}"
        answers = on_each(workers, _STEP, lambda node: node.upcoming_shell().ask(test).status)
    finally:
        shell.ask(f"rm -f {file}")
    return [node for node in workers if answers.get(node, 1)]


def install_client(node: Node, python: str) -> None:
    """The WebDAV libraries go into our own folder, and not among the user's packages."""
    unpack(node.upcoming_shell(), python, f"~/{STORAGE_CLIENT}", _client_version(), _client_files)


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
    return digest(_SCRIPTS.text("storage_client.py"), *versions, length=12)


def _client_files() -> Iterator[tuple[str, bytes]]:
    info = "sshcluster_storage-1.dist-info"
    yield "sshcluster_storage.py", _SCRIPTS.text("storage_client.py").encode()
    yield f"{info}/entry_points.txt", _ENTRY_POINTS.encode()
    yield f"{info}/METADATA", b"Metadata-Version: 2.1\nName: sshcluster-storage\nVersion: 1\n"
    for file in (file for library in _libraries() for file in library.files or ()):
        if file.suffix not in (".pyc", ".so") and not {"..", "test"}.intersection(file.parts):
            yield f"libraries.d/{file}", file.read_binary()
