"""Each kind of entry as a tree, with the place that it can be fetched from."""

import contextlib
import os
import posixpath
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from sshcluster.base import paths, quoting
from sshcluster.base.digest import digest
from sshcluster.base.errors import HostError
from sshcluster.base.model import DataEntry, DataSpec
from sshcluster.cluster.engine.node import Node
from sshcluster.content.deliver import Origin, source_error
from sshcluster.content.folder import read_folder
from sshcluster.content.meter import Meter
from sshcluster.content.peer import scan
from sshcluster.content.peer.manifest import Tree
from sshcluster.content.session import PeerError, PeerSession
from sshcluster.features.data.hub import HubRepository
from sshcluster.features.environment.cache import cache_folder, scratch_folder
from sshcluster.remote.file_filter import FileFilter
from sshcluster.remote.shell import Shell


@dataclass(frozen=True)
class Offered:
    """In a dry run, a tree whose root is empty tells only its size."""

    tree: Tree
    origin: Origin
    inside: str = ""  # the path in the tree that a job's link leads to
    is_rough: bool = False  # its size takes no account of the entry's patterns


def require_local(entry: DataEntry) -> None:
    if entry.kind == "local" and not os.path.exists(entry.location):
        fix = "Correct provider.sshcluster.data. Its paths start at the cluster file."
        raise HostError("source", f"{entry.location} is not on this machine", fix)


def from_here(
    head: Node, entry: DataEntry, is_estimate: bool, cleanup: contextlib.ExitStack
) -> Offered:
    require_local(entry)
    top = os.fsencode(entry.location)
    index = cache_folder() / "indexes" / _index_name(entry)
    scratch = cleanup.enter_context(scratch_folder()) if is_estimate else None
    walk = partial(scan.walk, top, *_selection(entry))
    inside = _inside(entry)
    return Offered(*read_folder(head, entry.source, top, walk, index, inside, scratch), inside)


def from_hub(head: Node, repository: HubRepository, source: str, is_estimate: bool) -> Offered:
    if not repository.is_downloaded:
        if is_estimate:
            files = repository.list_files()
            return Offered(Tree("", sum(files.values()), len(files)), Origin(source))
        repository.download()
    top = bytes(repository.folder)
    index = cache_folder() / "indexes" / repository.folder.name
    read = read_folder(head, source, top, partial(scan.walk, top), index, "files")
    return Offered(*read, f"files/snapshots/{repository.commit}")


def from_host(
    node: Node,
    shell: Shell,
    prelude: str,
    entry: DataEntry,
    spec: DataSpec,
    is_estimate: bool,
    cleanup: contextlib.ExitStack,
) -> Offered:
    """Only its root's key comes here. The peer that has read it stays, and serves it."""
    path = quoting.quote_path(entry.location)
    test = f'[ -e {path} ] || exit 1\n{prelude}\ntype -P "$python" || exit 2'
    if (status := shell.ask(test).status) == 1:
        fix = "Correct provider.sshcluster.data, and see that its disk is mounted."
        raise HostError("source", f"{entry.location} is not on this host", fix)
    if status and is_estimate:  # `up` has yet to send it a Python
        lines = shell.run(f"du -sLb {path} 2>/dev/null", node.timeouts.setup).lines
        tree = Tree("", int(lines[-1].split()[0]) if lines else 0, 1)
        return Offered(tree, Origin(entry.source), is_rough=bool(entry.include or entry.exclude))

    def offer() -> tuple[PeerSession, Tree]:
        peer = PeerSession(node, shell, prelude)
        cleanup.callback(peer.close)
        peer.is_origin = True
        reply = peer.call(
            "offer",
            Meter(node.show_progress, f"reading {entry.source}").show,
            top=entry.location,
            index=f"{paths.STATE}/index-{_index_name(entry)}",
            prefix=_inside(entry),
            selection=_selection(entry),
            own_folders=[spec.path],
            is_estimate=is_estimate,
        )
        return peer, Tree(*reply["tree"])

    try:
        first, tree = offer()
    except PeerError as error:
        raise source_error(entry.source, error) from error
    origin = Origin(entry.source, node=node, start_peer=_serving(first, lambda: offer()[0]))
    return Offered(tree, origin, _inside(entry))


def _serving(peer: PeerSession, restart: Callable[[], PeerSession]) -> Callable[[], PeerSession]:
    def serving() -> PeerSession:
        nonlocal peer
        if peer.has_ended:  # our link to it was cut
            peer = restart()
        if not peer.port:
            peer.serve()
        return peer

    return serving


def _selection(entry: DataEntry) -> tuple[str, str]:
    return FileFilter(entry.exclude, includes=entry.include).expressions


def _inside(entry: DataEntry) -> str:
    """It keeps its own name, since a script may follow the link and then look at the suffix."""
    return f"files/{posixpath.basename(entry.location)}"


def _index_name(entry: DataEntry) -> str:
    return digest(entry.host, entry.location, *_selection(entry))


def open_repository(head: Node, entry: DataEntry, upgrade: bool) -> HubRepository:
    return HubRepository(head, entry, Path(head.cluster.data.lock), upgrade)
