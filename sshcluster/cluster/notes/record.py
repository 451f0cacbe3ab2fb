"""A small text file on a node, named for its kind and its owner."""

from sshcluster.base import paths, quoting
from sshcluster.base.digest import digest
from sshcluster.base.errors import HostError
from sshcluster.remote.shell import Result, Shell

# Anyone can make a folder there, so only one of our own counts.
_HAS_OWN_FOLDER = f"[ -O {paths.OUTSIDE_HOME} ] && [ ! -L {paths.OUTSIDE_HOME} ]"


class Record:
    def __init__(self, shell: Shell, kind: str, *owner: str) -> None:
        self._shell = shell
        self._name = f"{kind}-{digest(*owner)}"

    @property
    def read_script(self) -> str:
        path = f"{paths.NOTES}/{self._name}"
        return f"{{ [ ! -e {path} ] || cat {path}; }}"

    def read(self, through: str = "") -> list[str]:
        """`through` is a filter, in shell, that runs on the node."""
        filtered = f"(set -o pipefail; {self.read_script} | {through})"
        return self._ask(filtered if through else self.read_script, "read").lines

    def write(self, lines: list[str]) -> None:
        self._ask(self._write_script(lines), "kept")

    def _write_script(self, lines: list[str]) -> str:
        if not lines:
            return f"rm -f {paths.NOTES}/{self._name}"
        return f"mkdir -p {paths.NOTES} && {_replacing(f'{paths.NOTES}/{self._name}', lines)}"

    def _ask(self, script: str, verb: str) -> Result:
        if (result := self._shell.ask(script)).status:
            message = f"a note cannot be {verb} in {paths.STATE}"
            fix = "Make room in the home folder, and check that folder's permissions."
            raise HostError("state", message, fix, result.lines[-2:])
        return result


class VitalRecord(Record):
    """If the home is full or read-only it is kept outside, and that copy then overrules."""

    @property
    def read_script(self) -> str:
        spare = f"{paths.OUTSIDE_HOME}/{self._name}"
        in_home = super().read_script
        return f"if {_HAS_OWN_FOLDER} && [ -e {spare} ]; then cat {spare}; else {in_home}; fi"

    def _write_script(self, lines: list[str]) -> str:
        spare = f"{paths.OUTSIDE_HOME}/{self._name}"
        return f"""if {super()._write_script(lines)}; then
            ! {{ {_HAS_OWN_FOLDER}; }} || rm -f {spare}
        else
            mkdir -pm 700 {paths.OUTSIDE_HOME} && {_HAS_OWN_FOLDER} && {_replacing(spare, lines)}
        fi"""


def _replacing(path: str, lines: list[str]) -> str:
    text = quoting.quote("".join(f"{line}\n" for line in lines))
    return f"{{ printf %s {text} >{path}.$$ && mv {path}.$$ {path} || ! rm -f {path}.$$; }}"
