"""A small text file on a node, named for its kind and its owner."""

from sshcluster.base import quoting
from sshcluster.base.digest import digest
from sshcluster.base.errors import HostError
from sshcluster.remote.shell import Result, Shell

# Inside a scheduler's job, the notes end with the job.
_FOLDER = '"${SSHCLUSTER_TEMP:-$HOME/.local/state/sshcluster}"'


class Record:
    def __init__(self, shell: Shell, kind: str, *owner: str) -> None:
        self._shell = shell
        self._path = f"{_FOLDER}/{kind}-{digest(*owner)}"

    def read(self) -> list[str]:
        return self._ask(f"[ ! -e {self._path} ] || cat {self._path}", "read").lines

    def write(self, lines: list[str]) -> None:
        script = f"rm -f {self._path}"
        if lines:
            script = (
                f"mkdir -p {_FOLDER} && printf '%s\\n' {quoting.join(lines)}"
                f" >{self._path}.$$ && mv {self._path}.$$ {self._path}"
            )
        self._ask(script, "kept")

    def _ask(self, script: str, verb: str) -> Result:
        if (result := self._shell.ask(script)).status:
            message = f"a note cannot be {verb} in ~/.local/state/sshcluster"
            fix = "Make room in the home folder, and check that folder's permissions."
            raise HostError("state", message, fix, result.lines[-2:])
        return result
