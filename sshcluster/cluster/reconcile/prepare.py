"""All that comes before anything is stopped: set up, check, hand out the token."""

import secrets
from collections.abc import Mapping
from dataclasses import replace

from sshcluster.base import paths
from sshcluster.base.digest import digest
from sshcluster.cluster.control import Control
from sshcluster.cluster.engine.node import Node
from sshcluster.cluster.engine.parallel import on_each, on_one
from sshcluster.cluster.launch import Installation, Launch, RunningHead
from sshcluster.cluster.notes.token import place_token, running_token
from sshcluster.cluster.observe.judge import Observation
from sshcluster.cluster.observe.rehearse import likely_address
from sshcluster.cluster.reconcile.preflight import preflight
from sshcluster.cluster.reconcile.provision import Provisioning, provision


def running_head(head: Node, seen: Observation) -> RunningHead:
    token = on_one(head, "status", lambda: running_token(head, seen.raylets[0]))
    return RunningHead(seen.address or "", token, seen.variables)


def prepare(
    control: Control,
    how: Provisioning | None,
    running: RunningHead | None,
    installed: Installation,
) -> dict[Node, Launch]:
    """How to start each node that is ready. `how` is None for nodes that need no setup."""
    head = control.head
    nodes = installed.nodes
    address = running.address if running else likely_address(head)
    ready = provision(head, nodes, how, address, installed, control.before_mounts) if how else nodes
    if head in nodes and head not in ready:
        return {}
    launches = preflight(control, ready, installed, running)
    if not (running or head in launches):
        return {}
    if token := _choose_token(head, launches, running):
        head.reporter.secrets.add(token)
        launches = on_each(launches, "token", lambda n: _give_token(n, launches[n], token))
    for feature in control.features:
        launches = dict(feature.prepare(launches, running, token))
    return launches


def _choose_token(
    head: Node, launches: Mapping[Node, Launch], running: RunningHead | None
) -> str | None:
    """The cluster's token, or None if its Ray checks no token."""
    heads = launches[head].environment if head in launches else None
    if head.cluster.auth_mode == "disabled" or (
        heads and heads.is_rays_python and not heads.knows_tokens
    ):
        return None
    environments = filter(None, (launch.environment for launch in launches.values()))
    chosen = (each.token for each in environments if each is heads or each.picks_own_token)
    return running.token if running else next(filter(None, chosen), secrets.token_hex(32))


def _give_token(node: Node, launch: Launch, token: str) -> Launch:
    environment = launch.environment
    if environment and environment.token == token:
        return launch
    beside = paths.other_token(digest(token, length=12))
    own_choice = environment and environment.variables.get("RAY_AUTH_TOKEN_PATH")
    places = [own_choice] if own_choice else [paths.RAY_TOKEN, beside]
    placed = place_token(node.upcoming_shell(), token, places)
    if own_choice or placed.endswith(paths.in_home(paths.RAY_TOKEN)):
        return launch
    return replace(launch, added={**launch.added, "RAY_AUTH_TOKEN_PATH": placed})
