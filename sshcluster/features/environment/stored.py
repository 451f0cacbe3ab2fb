"""The folder on a node that holds the environments. docs/architecture.md has its layout."""

import re
from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass, field

from sshcluster.base import script_output
from sshcluster.base.errors import HostError, UnknownError
from sshcluster.base.model import EnvironmentSpec
from sshcluster.base.scripts import Scripts
from sshcluster.remote.shell import Shell

_SCRIPTS = Scripts(__file__)
STAMP = 1_000_000_000  # the time on every whole blob. Another shows that it is cut off or edited.


@dataclass(frozen=True)
class Store:
    """What the folder has of one environment. Sizes are in bytes."""

    folder: str
    is_present: bool = False
    is_ready: bool = False  # it has imported Ray on this host, and is this cluster's last
    whole: Collection[str] = ()  # blobs
    begun: Mapping[str, int] = field(default_factory=dict)  # with how much of each is there
    blocked: str | None = None  # the folder that we may not write
    free: int | None = None
    free_files: int | None = None
    quota: int | None = None  # what is left of it


@script_output.reading("its environments")
def read_store(shell: Shell, spec: EnvironmentSpec, name: str, host: str) -> Store:
    script = _SCRIPTS.bash("environment_state.sh", spec.path, name, spec.owner, host)
    answer = dict(script_output.records(shell.ask(script).output))
    if "present" in answer:
        return Store(answer["folder"], True, "ready" in answer)
    if "quota" not in answer:
        raise UnknownError("environment", f"{spec.path} could not be looked at", "Run this again.")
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


def remove_unused(
    shell: Shell, spec: EnvironmentSpec, kept: Iterable[str], dry_run: bool, timeout: float
) -> tuple[list[str], int]:
    """The environments that went, and the size of the files that only they had."""
    mode = "list" if dry_run else "remove"
    result = shell.run(
        _SCRIPTS.bash("environment_clean.sh", spec.path, spec.owner, mode, *kept), timeout
    )
    if result.status:
        fix = f"Check the permissions of {spec.path}."
        raise HostError("clean", "old environments could not be removed", fix, result.lines[-3:])
    answer = dict(script_output.records(result.output))
    sizes = (key.partition("-")[2].partition("-")[0] for key in answer.get("orphans", "").split())
    return answer.get("unused", "").split(), sum(map(int, filter(str.isdecimal, sizes)))
