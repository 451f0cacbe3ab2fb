"""Ray's token on a node. No file that is there is ever overwritten."""

from collections.abc import Sequence

from sshcluster.engine.node import Node
from sshcluster.errors import HostError, UnknownError
from sshcluster.probes import source
from sshcluster.probes.processes import Process
from sshcluster.remote.shell import Shell

_TELL_TOKEN = """
printf '\\0token:%s\\0' "${RAY_AUTH_TOKEN:-$(cat "${RAY_AUTH_TOKEN_PATH:-$HOME/.ray/auth_token}")}"
"""


def place_token(shell: Shell, token: str, paths: Sequence[str]) -> str:
    """Returns the first of the paths that holds it now."""
    result = shell.ask(source.bash("place_token.sh", token, *paths))
    if placed := dict(source.records(result.output)).get("placed"):
        return placed
    fix = f"Make {paths[0]} writable, or put the head's token there yourself."
    raise HostError("token", "Ray's token cannot be stored", fix, result.lines[-3:])


def running_token(head: Node, raylet: Process) -> str | None:
    """The one that this raylet was started with, whatever a new start would pick."""
    result = head.ray_shell().ask(source.bash("raylet_env.sh", raylet.pid) + _TELL_TOKEN)
    if (said := dict(source.records(result.output)).get("token")) is None:
        raise UnknownError("token", "its running Ray's token cannot be read", "Run this again.")
    if token := said.strip():
        head.reporter.secrets.add(token)
    return token or None
