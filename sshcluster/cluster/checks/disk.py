"""Can Ray keep its sockets and logs in its temp dir?"""

import re
from collections.abc import Iterator, Sequence

from sshcluster.base.amounts import size
from sshcluster.base.model import Finding
from sshcluster.cluster.checks.installation import release
from sshcluster.cluster.checks.node_facts import NodeFacts
from sshcluster.cluster.facts.ray_environment import Disk

SOCKET_PATH_BYTES = 107
_SOCKET = "/session_2000-01-01_00-00-00_000000_{pid}/sockets/plasma_store"
_NETWORK_KIND = re.compile(r"nfs|cifs|smb|lustre|gpfs|beegfs|ceph|fuse\.(sshfs|glusterfs)")
_MOVE = "pass --temp-dir with a short path on a local disk"


def temp_dir(node: NodeFacts, head: NodeFacts | None) -> str:
    """A worker uses the head's, unless it is given its own and its Ray is new enough to take it."""
    own = "--temp-dir" in node.flags and release(node.environment.ray_version or "") >= (2, 55)
    return (node if own or head is None else head).environment.temp_dir


def check_disk(node: NodeFacts, disk: Disk) -> Iterator[Finding]:
    folder = disk.folder
    if not folder.startswith("/"):
        fix = "Give an absolute path. After `=`, bash leaves ~ alone: write $HOME."
        yield node.error("temp-dir", f"the temp dir {folder} is not an absolute path", fix)
        return
    length = len(folder.encode())
    shortest, longest = (length + len(_SOCKET.format(pid=pid)) for pid in (10, 4194304))
    if longest > SOCKET_PATH_BYTES:
        most = length - (longest - SOCKET_PATH_BYTES)
        message = (
            f"the temp dir {folder} makes socket paths of up to {longest} bytes, "
            f"and {SOCKET_PATH_BYTES} fit"
        )
        report = node.error if shortest > SOCKET_PATH_BYTES else node.warning
        yield report("temp-dir-length", message, f"Pass a --temp-dir of at most {most} bytes.")
    if disk.blocked:
        message = f"{disk.blocked} cannot be written; it belongs to {disk.blocked_by}"
        yield node.error("temp-dir", message, f"Have its owner remove it, or {_MOVE}.")
    elif disk.free < 100_000 or (disk.free_inodes is not None and disk.free_inodes < 20):
        lack = f"{disk.free} bytes" if disk.free < 100_000 else f"{disk.free_inodes} inodes"
        message = f"the disk under {folder} has {lack} free, and Ray needs room for its logs"
        yield node.error("disk-space", message, f"Free some, or {_MOVE}.")
    elif disk.free < (wanted := max(1e9, 0.05 * disk.size)):
        free = size(disk.free)
        room = size(wanted)
        message = f"the disk under {folder} has {free} free, and Ray needs {room} to spill objects"
        yield node.warning("disk-space", message, f"Free some, or {_MOVE}.")
    if _NETWORK_KIND.match(disk.kind):
        message = (
            f"the temp dir {folder} is on {disk.kind}, where the nodes' sockets and logs collide"
        )
        yield node.warning("temp-dir-shared", message, f"On the head, {_MOVE}.")


def check_sharing(disks: Sequence[tuple[NodeFacts, Disk]]) -> Iterator[tuple[NodeFacts, Finding]]:
    """Containers and virtual hosts under one kernel can share a folder without any network."""
    users: dict[tuple[str, str], list[tuple[NodeFacts, Disk]]] = {}
    for node, disk in disks:
        users.setdefault((node.host.boot, disk.inode), []).append((node, disk))
    for node, disk in (pair for group in users.values() if len(group) > 1 for pair in group):
        message = (
            f"the temp dir {disk.folder} is shared with another node, "
            "so their sockets and logs collide"
        )
        yield node, node.warning("temp-dir-shared", message, f"On the head, {_MOVE}.")
