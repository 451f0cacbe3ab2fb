"""Ray's token on a node. No file that is there is ever overwritten."""

from collections.abc import Sequence

from sshcluster.base import script_output
from sshcluster.base.errors import HostError, UnknownError
from sshcluster.base.scripts import Scripts
from sshcluster.cluster.engine.node import Node
from sshcluster.cluster.facts.processes import Process
from sshcluster.cluster.facts.raylet import take_environment
from sshcluster.remote.shell import Shell

_SCRIPTS = Scripts(__file__)
_TELL_TOKEN = """
printf '\\0token:%s\\0' "${RAY_AUTH_TOKEN:-$(cat "${RAY_AUTH_TOKEN_PATH:-$HOME/.ray/auth_token}")}"
"""


def place_token(shell: Shell, token: str, paths: Sequence[str]) -> str:
    """Returns the first of the paths that holds it now."""
    result = shell.ask(_SCRIPTS.bash("place_token.sh", token, *paths))
    if placed := dict(script_output.records(result.output)).get("placed"):
        return placed
    fix = f"Make {paths[0]} writable, or put the head's token there yourself."
    raise HostError("token", "Ray's token cannot be stored", fix, result.lines[-3:])


def running_token(head: Node, raylet: Process) -> str | None:
    """The token that this raylet was started with. A new start might pick another."""
    result = head.ray_shell().ask(take_environment(raylet) + _TELL_TOKEN)
    if (said := dict(script_output.records(result.output)).get("token")) is None:
        raise UnknownError("token", "its running Ray's token cannot be read", "Run this again.")
    if token := said.strip():
        head.reporter.secrets.add(token)
    return token or None
