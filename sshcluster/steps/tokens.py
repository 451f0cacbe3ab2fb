"""Gives every node the head's token, without overwriting any that it has."""

import secrets
from collections.abc import Sequence

from sshcluster.cluster.node import Node
from sshcluster.cluster.session import Session
from sshcluster.digest import digest
from sshcluster.errors import HostError
from sshcluster.probes import source
from sshcluster.remote.shell import Shell

DEFAULT_PATH = "~/.ray/auth_token"
_TELL_TOKEN = """
printf '\\0token:%s\\0' "${RAY_AUTH_TOKEN:-$(cat "${RAY_AUTH_TOKEN_PATH:-$HOME/.ray/auth_token}")}"
"""


def share_token(session: Session, nodes: Sequence[Node]) -> None:
    head = session.head.environment
    if session.spec.auth_mode == "disabled" or (head and head.is_rays and not head.knows_tokens):
        return
    chosen = [n.environment for n in nodes if n.environment and n.environment.picks_own_token]
    token = next(filter(None, [head and head.token, *(each.token for each in chosen)]), None)
    token = token or secrets.token_hex(32)
    session.secrets.add(token)
    session.step("token", nodes, lambda node: _place(node, token))


def _place(node: Node, token: str) -> None:
    environment, shell = node.environment, node.runtime.upcoming()
    assert shell is not None
    if environment and environment.token == token:
        return
    beside = f"~/.ray/sshcluster-{digest(token, length=12)}.token"
    own_choice = environment and environment.variables.get("RAY_AUTH_TOKEN_PATH")
    paths = [own_choice] if own_choice else [DEFAULT_PATH, beside]
    placed = place_token(shell, token, paths)
    if not own_choice and not placed.endswith(DEFAULT_PATH[1:]):
        node.added["RAY_AUTH_TOKEN_PATH"] = placed


def place_token(shell: Shell, token: str, paths: Sequence[str]) -> str:
    """Returns the first of the paths that holds it now."""
    result = shell.ask(source.bash("place_token.sh", token, *paths))
    if placed := dict(source.records(result.output)).get("placed"):
        return placed
    fix = f"Make {paths[0]} writable, or put the head's token there yourself."
    raise HostError("token", "Ray's token cannot be stored", fix, result.lines[-3:])


def running_token(session: Session) -> str | None:
    """The one that the head's raylet was started with."""
    shell = session.head.runtime.current()
    for raylet in session.raylets(session.head) if shell else ():
        assert shell is not None
        script = source.bash("raylet_env.sh", raylet.pid) + _TELL_TOKEN
        said = dict(source.records(shell.ask(script).output))
        if token := said.get("token", "").strip():
            session.secrets.add(token)
            return token
    return None
