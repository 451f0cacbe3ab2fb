"""The log files in Ray's session folders on a node."""

from collections.abc import Iterable
from dataclasses import dataclass, field

from sshcluster.base import script_output
from sshcluster.base.errors import HostError
from sshcluster.base.scripts import Scripts
from sshcluster.remote.shell import Shell

_SCRIPTS = Scripts(__file__)


@dataclass(frozen=True)
class LogFile:
    name: str  # under logs/
    age: float
    size: int
    is_open: bool


@dataclass
class SessionFolder:
    path: str
    owner: str = ""
    in_use: bool = False
    logs: list[LogFile] = field(default_factory=list)


@script_output.reading("its logs")
def list_sessions(shell: Shell, temp_dirs: Iterable[str]) -> list[SessionFolder]:
    records = script_output.records(shell.run(_SCRIPTS.bash("session_files.sh", *temp_dirs)).output)
    open_files = {value for key, value in records if key == "open"}
    if (now := script_output.clock(records)) is None:
        raise HostError("clean", "its log folders could not be listed", "Run this again.")
    folders: list[SessionFolder] = []
    for key, value in records:
        if key == "session":
            in_use = any(file.startswith(f"{value}/") for file in open_files)
            folders.append(SessionFolder(value, in_use=in_use))
        elif key == "owner":
            folders[-1].owner = value
        elif key == "file":
            changed, blocks, name = value.split(" ", 2)
            is_open = f"{folders[-1].path}/logs/{name}" in open_files
            # An empty file still costs an inode, and Ray's log monitor a look.
            size = max(4096, 512 * int(blocks))
            folders[-1].logs.append(LogFile(name, now - float(changed), size, is_open))
    return folders


def remove_logs(shell: Shell, folder: SessionFolder, names: Iterable[str]) -> None:
    state = "running" if folder.in_use else "ended"
    result = shell.run(_SCRIPTS.bash("remove_logs.sh", folder.path, state, *names))
    if result.status:
        fix = "Check their permissions."
        raise HostError("clean", "old logs could not be removed", fix, result.lines[:3])
