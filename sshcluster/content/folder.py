"""A folder on this machine as a tree."""

from collections.abc import Callable, Iterable
from functools import partial
from pathlib import Path

from sshcluster.cluster.engine.node import Node
from sshcluster.content.deliver import Origin, source_error
from sshcluster.content.meter import Meter
from sshcluster.content.peer import network, scan
from sshcluster.content.peer.main import describe_failure
from sshcluster.content.peer.manifest import ChangedError, Tree
from sshcluster.content.session import PeerError


def read_folder(
    head: Node,
    title: str,
    top: bytes,
    walk: Callable[[], Iterable[scan.Sighting]],
    index: Path,
    prefix: str = "",
    scratch: Path | None = None,
    keeps_attributes: bool = False,
) -> tuple[Tree, Origin]:
    """Its progress is shown as the head's. scan.ScannedFolder explains the other arguments."""
    places = (top, bytes(index), prefix.encode(), bytes(scratch) if scratch else b"")
    try:
        scan.require_outside(top, [bytes(index)])
        folder = scan.ScannedFolder(*places, keeps_attributes)
        tree = folder.scan(walk(), Meter(head.show_progress, f"reading {title}").show)
    except (OSError, ChangedError, scan.TooManyFilesError) as error:
        raise source_error(title, PeerError(**describe_failure(error))) from error
    return tree, Origin(title, partial(network.answer, folder))
