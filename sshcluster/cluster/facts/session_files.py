"""Ray's session folders on a node: whose they are, who may read them, and what daemons said."""

from collections.abc import Iterable

from sshcluster.base import quoting, script_output
from sshcluster.base.scripts import Scripts
from sshcluster.remote.shell import Shell, clean_lines

_SCRIPTS = Scripts(__file__)
MARK = "sshcluster"  # a file in the session's folder that names its cluster
_STAYS_CLOSED = "sshcluster-private"  # another, there if all that is made in it will be private


def mark_script(folders: Iterable[str], identity: str) -> str:
    marks = (quoting.quote(f"{folder}/{MARK}") for folder in folders)
    return "".join(f"printf %s {quoting.quote(identity)} >{mark}\n" for mark in marks)


def privacy_script(identity: str, folders: Iterable[str] = ()) -> str:
    """Marks sessions as the cluster's, and closes them: Ray leaves jobs' files for all to read.

    With no folders, it takes those of the raylets that carry the cluster's marker.
    """
    return _SCRIPTS.bash("close_session.sh", identity, MARK, _STAYS_CLOSED, *folders)


def is_private(shell: Shell, folder: str) -> bool:
    script = f"""cd {quoting.quote(folder)} && closed() {{ [[ $(stat -c %a "$1") == 700 ]]; }} &&
        closed runtime_resources/working_dir_files && closed runtime_resources/py_modules_files &&
        {{ [[ -e {_STAYS_CLOSED} ]] || closed .; }}"""
    return not shell.ask(script).status


def read_daemon_logs(shell: Shell, temp_dir: str, since: int) -> dict[str, list[str]]:
    answer = shell.ask(_SCRIPTS.bash("ray_logs.sh", since - 1, temp_dir))
    return {name: clean_lines(text.encode()) for name, text in script_output.records(answer.output)}
