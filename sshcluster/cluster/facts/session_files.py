"""The log files in Ray's session folders on a node."""

from collections.abc import Iterable
from dataclasses import dataclass, field

from sshcluster.base import quoting, script_output
from sshcluster.base.errors import HostError
from sshcluster.base.scripts import Scripts
from sshcluster.remote.shell import Shell, clean_lines

_SCRIPTS = Scripts(__file__)
MARK = "sshcluster"  # a file in the session's folder that names its cluster
_STAYS_CLOSED = "sshcluster-private"  # another, there if all that is made in it will be private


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


def mark_script(folders: Iterable[str], identity: str) -> str:
    marks = (quoting.quote(f"{folder}/{MARK}") for folder in folders)
    return "".join(f"printf %s {quoting.quote(identity)} >{mark}\n" for mark in marks)


def privacy_script(folders: Iterable[str]) -> str:
    """Ray leaves each job's files and output for all to read."""
    return _SCRIPTS.bash("close_session.sh", _STAYS_CLOSED, *folders)


def is_private(shell: Shell, folder: str) -> bool:
    script = f"""cd {quoting.quote(folder)} && closed() {{ [[ $(stat -c %a "$1") == 700 ]]; }} &&
        closed runtime_resources/working_dir_files && closed runtime_resources/py_modules_files &&
        {{ [[ -e {_STAYS_CLOSED} ]] || closed .; }}"""
    return not shell.ask(script).status


def read_daemon_logs(shell: Shell, temp_dir: str, since: int) -> dict[str, list[str]]:
    answer = shell.ask(_SCRIPTS.bash("ray_logs.sh", since - 1, temp_dir))
    return {name: clean_lines(text.encode()) for name, text in script_output.records(answer.output)}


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
