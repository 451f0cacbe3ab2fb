"""The scripts that run on nodes. Each is kept in `scripts/`, beside the module that sends it."""

from functools import cache
from pathlib import Path

from sshcluster.base import paths, quoting

# The source travels in a variable, to keep it out of process lists and Ray's job table. The
# current folder leaves sys.path, or a ~/ray checkout would stand in for the installed Ray. Our
# running scripts are known by this text, so later releases must keep it.
LOADER = (
    "import os, sys; sys.path[:] = filter(None, sys.path); exec(os.environ.pop('SSHCLUSTER_PROBE'))"
)


class Scripts:
    def __init__(self, module_file: str) -> None:
        self._folder = Path(module_file).parent / "scripts"

    def path(self, name: str) -> Path:
        return self._folder / name

    def text(self, name: str) -> str:
        return _read(self.path(name))

    def bash(self, name: str, *arguments: object) -> str:
        """The script, with its arguments and the variables of `paths.AS_SHELL` set."""
        return f"{paths.AS_SHELL}set -- {quoting.join(arguments)}\n{self.text(name)}"

    def python(self, name: str, interpreter: str, arguments: str = "") -> str:
        return as_python(self.text(name), interpreter, arguments)


def as_python(source: str, interpreter: str, arguments: str = "") -> str:
    """Shell that becomes this Python script. `interpreter` and `arguments` are shell words."""
    exports = quoting.exports({"SSHCLUSTER_PROBE": source})
    return f"{exports}exec {interpreter} -c {quoting.quote(LOADER)} {arguments}"


@cache
def _read(path: Path) -> str:
    return path.read_text()
