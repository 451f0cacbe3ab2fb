"""Gives every node the head's token, without overwriting any that it has."""

import hashlib
import secrets
from collections.abc import Sequence

from sshcluster.cluster.node import Node
from sshcluster.cluster.session import Session
from sshcluster.errors import HostError
from sshcluster.probes import source

DEFAULT_PATH = "~/.ray/auth_token"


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
    beside = f"~/.ray/sshcluster-{hashlib.sha256(token.encode()).hexdigest()[:12]}.token"
    own_choice = environment and environment.variables.get("RAY_AUTH_TOKEN_PATH")
    paths = [own_choice] if own_choice else [DEFAULT_PATH, beside]
    result = shell.run(source.bash("place_token.sh", token, *paths), node.timeouts.probe)
    placed = dict(source.records(result.output)).get("placed")
    if not placed:
        fix = f"Make {paths[0]} writable, or put the head's token there yourself."
        raise HostError("token", "Ray's token cannot be stored", fix, result.lines[-3:])
    if not own_choice and not placed.endswith(DEFAULT_PATH[1:]):
        node.added["RAY_AUTH_TOKEN_PATH"] = placed
