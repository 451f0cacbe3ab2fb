"""Gives every node the head's token."""

import secrets
from collections.abc import Mapping
from dataclasses import replace

from sshcluster.digest import digest
from sshcluster.engine.node import Node
from sshcluster.engine.parallel import on_each
from sshcluster.notes.token import place_token
from sshcluster.steps.launch import Head, Launch

_DEFAULT_PATH = "~/.ray/auth_token"


def share_token(
    head: Node, launches: Mapping[Node, Launch], running: Head | None
) -> dict[Node, Launch]:
    """Returns the launches of the nodes that have it now."""
    heads = launches[head].environment
    if head.cluster.auth_mode == "disabled" or (heads and heads.is_rays and not heads.knows_tokens):
        return dict(launches)
    environments = filter(None, (launch.environment for launch in launches.values()))
    chosen = (each.token for each in environments if each is heads or each.picks_own_token)
    token = running.token if running else next(filter(None, chosen), secrets.token_hex(32))
    if token is None:
        return dict(launches)  # the running head checks none
    head.reporter.secrets.add(token)
    return on_each(launches, "token", lambda node: _place(node, launches[node], token))


def _place(node: Node, launch: Launch, token: str) -> Launch:
    environment = launch.environment
    if environment and environment.token == token:
        return launch
    beside = f"~/.ray/sshcluster-{digest(token, length=12)}.token"
    own_choice = environment and environment.variables.get("RAY_AUTH_TOKEN_PATH")
    paths = [own_choice] if own_choice else [_DEFAULT_PATH, beside]
    placed = place_token(node.upcoming_shell(), token, paths)
    if own_choice or placed.endswith(_DEFAULT_PATH[1:]):
        return launch
    return replace(launch, added={**launch.added, "RAY_AUTH_TOKEN_PATH": placed})
