"""Small text files that we keep on nodes. docs/architecture.md gives their formats."""

from sshcluster import quoting
from sshcluster.digest import digest
from sshcluster.errors import HostError
from sshcluster.remote.shell import Shell

_FOLDER = "~/.local/state/sshcluster"
# Inside a scheduler's job, the notes end with the job.
_PLACE = '"${SSHCLUSTER_TEMP:-$HOME/.local/state/sshcluster}"'


class Record:
    def __init__(self, shell: Shell, kind: str, *owner: str) -> None:
        self._shell = shell
        self._path = f"{_PLACE}/{kind}-{digest(*owner)}"

    def read(self) -> list[str]:
        return self._shell.ask(f"cat {self._path} 2>/dev/null").lines

    def write(self, lines: list[str]) -> None:
        script = f"rm -f {self._path}"
        if lines:
            script = (
                f"mkdir -p {_PLACE} && printf '%s\\n' {quoting.join(lines)}"
                f" >{self._path}.$$ && mv {self._path}.$$ {self._path}"
            )
        result = self._shell.ask(script)
        if result.status:
            fix = "Make room in the home folder, and check that it can be written."
            raise HostError("state", f"a note cannot be kept in {_FOLDER}", fix, result.lines[-2:])
