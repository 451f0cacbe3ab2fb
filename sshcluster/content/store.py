"""A folder on a node that holds trees and their blobs. docs/architecture.md has its layout."""

import re
from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass, field
from typing import Literal

from sshcluster.base import quoting, script_output
from sshcluster.base.amounts import size
from sshcluster.base.digest import digest
from sshcluster.base.errors import HostError, UnknownError
from sshcluster.base.scripts import Scripts
from sshcluster.cluster.engine.node import Node
from sshcluster.content.peer.places import STAMP
from sshcluster.remote.shell import Result, Shell

_SCRIPTS = Scripts(__file__)
_DISK_BLOCK = 4096
_SEARCHING_SECONDS = 1800


@dataclass(frozen=True)
class Destination:
    """Where a tree goes on each node."""

    path: str  # of the store
    name: str  # of the tree's folder in it; it has to change with the content
    owner: str  # stands for this cluster, since others may use the same store
    title: str  # what messages call the tree
    path_setting: str  # the key in the cluster file that moves the store
    path_check: str  # the check that fails if the store cannot be written
    is_data: bool = False  # it is closed to other users, and its folders are read-only too
    placeholder: str = ""  # what stands in templates for the tree's folder

    @property
    def how_to_move(self) -> str:
        return f"set {self.path_setting} to a folder on another disk"


@dataclass(frozen=True)
class Store:
    """What the folder has of one tree. Sizes are in bytes."""

    folder: str
    is_present: bool = False
    is_damaged: bool = False  # it is there, but was written to, and so does not count as present
    is_used: bool = False  # it is marked as this cluster's
    has_blobs: bool = False  # of any tree
    is_ready: bool = False  # this host has adopted it, and it is this cluster's last
    whole: Collection[str] = ()  # blobs
    begun: Mapping[str, int] = field(default_factory=dict)  # with how much of each is there
    blocked: str | None = None  # the folder that we may not write
    free: int | None = None
    free_files: int | None = None
    quota: int | None = None  # what is left of it


@script_output.reading("its stored files")
def read_store(
    shell: Shell, to: Destination, host: str, depth: Literal["blobs", "damage", "brief"]
) -> Store:
    """`host` tells apart the hosts that share the folder."""
    words = (to.path, to.name, to.owner, digest(host, length=8), depth)
    timeout = _SEARCHING_SECONDS if depth == "damage" else None
    result = shell.ask(_SCRIPTS.bash("store_state.sh", *words), timeout)
    answer = dict(script_output.records(result.output))
    if "present" in answer:
        return Store(answer["folder"], True, is_used="used" in answer, is_ready="ready" in answer)
    if "quota" not in answer:
        raise UnknownError("ship", f"{to.path} could not be looked at", "Run this again.")
    whole = set()
    begun = {}
    listed = re.findall(r"(\w+-(\d+)-\d+) (\d+) (\d+) (\d+)", answer.get("blobs", ""))
    for key, wanted, length, time, links in listed:
        if length == wanted and int(time) == STAMP:
            whole.add(key)
        elif int(length) < int(wanted) and int(time) != STAMP and links == "1":
            begun[key] = int(length)
    device, *numbers = answer["disk"].rsplit(None, 3) or [""]
    free, files, free_files = (
        int(n) if n.isdecimal() else None for n in [*numbers, "", "", ""][:3]
    )
    return Store(
        answer["folder"],
        is_damaged="damaged" in answer,
        has_blobs="stocked" in answer,
        whole=whole,
        begun=begun,
        blocked=answer.get("blocked"),
        free=None if free is None else 1024 * free,
        free_files=free_files if files else None,
        quota=quota_left(answer["quota"], device),
    )


def quota_left(table: str, device: str) -> int | None:
    """A row of `quota` has the device, the KiB in use, and the soft and the hard limit."""
    for fields in (line.replace("*", "").split()[:4] for line in table.splitlines()):
        if fields[:1] == [device] and len(fields) == 4 and "".join(fields[1:]).isdecimal():
            used, soft, hard = map(int, fields[1:])
            return 1024 * max(0, (soft or hard) - used) if soft or hard else None
    return None


def lack_of_room(store: Store, to: Destination, length: int, files: int) -> HostError | None:
    needed = length + files * _DISK_BLOCK // 2
    wants = f"{to.title} needs {size(needed)} in {store.folder}"
    if store.blocked:
        fix = f"Correct its permissions, or {to.how_to_move}."
        return HostError(to.path_check, f"{store.blocked} cannot be written", fix)
    if store.quota is not None and store.quota < needed:
        message = f"{wants}, and this user's quota leaves {size(store.quota)}"
    elif store.free is not None and store.free < needed:
        message = f"{wants}, and the disk has {size(store.free)} free"
    elif store.free_files is not None and store.free_files < files:
        message = f"{to.title} has {files} files, and its disk takes {store.free_files} more"
    else:
        return None
    fix = f"Make room, as `sshcluster clean` may, or {to.how_to_move}."
    return HostError("disk-space", message, fix)


def require_room(node: Node, store: Store, to: Destination, length: int, files: int) -> None:
    if (error := lack_of_room(store, to, length, files)) and error.check not in node.waived:
        raise error


def mark_as_used(shell: Shell, to: Destination) -> None:
    """So that another cluster's `clean` leaves it."""
    shell.ask(f": >{quoting.quote_path(f'{to.path}/{to.name}/.sshcluster/users/{to.owner}')}")


def adopt(shell: Shell, to: Destination, host: str, timeout: float, test: str = "true") -> Result:
    """Notes the tree as the owner's last, if `test` passes in its folder once on each host."""
    words = (to.path, to.name, to.owner, digest(host, length=8), test)
    return shell.run(_SCRIPTS.bash("store_adopt.sh", *words), timeout)


def remove_unused(
    shell: Shell,
    to: Destination,
    kept: Iterable[str],
    variable: str,
    dry_run: bool,
    timeout: float,
) -> tuple[list[str], int]:
    """The trees that went, and the size of the files that only they had.

    `to.name` is a pattern for those that may go. One that a process has in `variable` stays.
    """
    mode = "list" if dry_run else "remove"
    words = (to.path, to.name, to.owner, variable, mode, *kept)
    if (result := shell.run(_SCRIPTS.bash("store_clean.sh", *words), timeout)).status:
        fix = f"Correct what is shown, or the permissions of {to.path}."
        raise HostError("clean", f"{to.title} could not be removed", fix, result.lines[-3:])
    answer = dict(script_output.records(result.output))
    return answer.get("unused", "").split(), int(answer.get("freed", 0))
