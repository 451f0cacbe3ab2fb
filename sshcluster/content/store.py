"""A folder on a node that holds trees and their blobs. docs/architecture.md has its layout."""

import re
from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass, field

from sshcluster.base import script_output
from sshcluster.base.digest import digest
from sshcluster.base.errors import HostError, UnknownError
from sshcluster.base.scripts import Scripts
from sshcluster.remote.shell import Result, Shell

_SCRIPTS = Scripts(__file__)
STAMP = 1_000_000_000  # the time on every whole blob. Another shows that it is cut off or edited.


@dataclass(frozen=True)
class Destination:
    """Where a tree goes on each node."""

    path: str  # of the store
    name: str  # of the tree's folder in it; it has to change with the content
    owner: str  # stands for this cluster, since others may use the same store
    title: str  # what messages call the tree
    path_setting: str  # the key in the cluster file that moves the store

    @property
    def how_to_move(self) -> str:
        return f"set {self.path_setting} to a folder on another disk"


@dataclass(frozen=True)
class Store:
    """What the folder has of one tree. Sizes are in bytes."""

    folder: str
    is_present: bool = False
    is_ready: bool = False  # this host has adopted it, and it is this cluster's last
    whole: Collection[str] = ()  # blobs
    begun: Mapping[str, int] = field(default_factory=dict)  # with how much of each is there
    blocked: str | None = None  # the folder that we may not write
    free: int | None = None
    free_files: int | None = None
    quota: int | None = None  # what is left of it


@script_output.reading("its stored files")
def read_store(shell: Shell, to: Destination, host: str) -> Store:
    """`host` tells apart the hosts that share the folder."""
    script = _SCRIPTS.bash("store_state.sh", to.path, to.name, to.owner, digest(host, length=8))
    answer = dict(script_output.records(shell.ask(script).output))
    if "present" in answer:
        return Store(answer["folder"], True, "ready" in answer)
    if "quota" not in answer:
        raise UnknownError("ship", f"{to.path} could not be looked at", "Run this again.")
    whole = set()
    begun = {}
    for key, wanted, size, time, links in re.findall(
        r"(\w+-(\d+)-\d+) (\d+) (\d+) (\d+)", answer["blobs"]
    ):
        if size == wanted and int(time) == STAMP:
            whole.add(key)
        elif int(size) < int(wanted) and int(time) != STAMP and links == "1":
            begun[key] = int(size)
    device, *numbers = answer["disk"].rsplit(None, 3) or [""]
    free, files, free_files = (
        int(n) if n.isdecimal() else None for n in [*numbers, "", "", ""][:3]
    )
    return Store(
        answer["folder"],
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
        fix = f"Check the permissions of {to.path}."
        raise HostError("clean", f"{to.title} could not be removed", fix, result.lines[-3:])
    answer = dict(script_output.records(result.output))
    sizes = (key.partition("-")[2].partition("-")[0] for key in answer.get("orphans", "").split())
    return answer.get("unused", "").split(), sum(map(int, filter(str.isdecimal, sizes)))
