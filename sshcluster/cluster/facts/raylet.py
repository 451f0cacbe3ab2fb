"""Runs our scripts in the very environment that the start commands gave a running raylet."""

from typing import Any

from sshcluster.base import quoting, script_output
from sshcluster.base.scripts import Scripts
from sshcluster.cluster.facts.processes import Process
from sshcluster.remote.shell import Shell

_SCRIPTS = Scripts(__file__)


def python_of(raylet: Process) -> str:
    """The interpreter that this raylet starts its workers with."""
    command = raylet.option("--python_worker_command") or "python"
    # Ray puts a path that has blanks in double quotes.
    return command.split('"')[1] if command.startswith('"') else command.partition(" ")[0]


def take_environment(raylet: Process) -> str:
    """Shell that takes on this raylet's variables and working folder."""
    return _SCRIPTS.bash("raylet_env.sh", raylet.pid)


def beside_raylet(raylet: Process, scripts: Scripts, name: str, arguments: str = "") -> str:
    """Shell that becomes this Python script, with the raylet's interpreter and environment."""
    python = quoting.quote(python_of(raylet))
    return take_environment(raylet) + scripts.python(name, python, arguments)


def list_packages(shell: Shell, raylet: Process) -> dict[str, Any]:
    """Its Python's version as `python`, and its `packages`. Empty if that Python does not say."""
    result = shell.ask(beside_raylet(raylet, _SCRIPTS, "packages.py"))
    return script_output.answer(result.lines)
