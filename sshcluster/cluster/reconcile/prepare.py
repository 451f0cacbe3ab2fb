"""All that comes before anything is stopped: set up, check, hand out the token and the storage."""

import secrets
from collections.abc import Mapping, Sequence
from dataclasses import replace

from sshcluster.base import paths
from sshcluster.base.digest import digest
from sshcluster.cluster.engine.node import Node
from sshcluster.cluster.engine.parallel import on_each, on_one
from sshcluster.cluster.launch import Head, Launch, Shipped
from sshcluster.cluster.notes.token import place_token, running_token
from sshcluster.cluster.observe.judge import Observation
from sshcluster.cluster.observe.observer import Observer
from sshcluster.cluster.observe.rehearse import likely_address
from sshcluster.cluster.reconcile.preflight import preflight
from sshcluster.cluster.reconcile.provision import Provisioning, provision
from sshcluster.features.storage.set_up import set_up_storage


def running_head(head: Node, seen: Observation) -> Head:
    token = on_one(head, "status", lambda: running_token(head, seen.raylets[0]))
    return Head(seen.address or "", token, seen.environment, seen.storage)


def prepare(
    observer: Observer,
    nodes: Sequence[Node],
    how: Provisioning | None,
    running: Head | None,
    shipped: Shipped,
) -> dict[Node, Launch]:
    """How to start each node that is ready. `how` is None for nodes that need no setup."""
    head = observer.head
    address = running.address if running else likely_address(head)
    ready = provision(head, nodes, how, address, shipped) if how else nodes
    if head in nodes and head not in ready:
        return {}
    launches = preflight(observer, ready, shipped, running)
    if not (running or head in launches):
        return {}
    if token := _choose_token(head, launches, running):
        head.reporter.secrets.add(token)
        launches = on_each(launches, "token", lambda n: _give_token(n, launches[n], token))
    return set_up_storage(head, launches, running, token)


def _choose_token(head: Node, launches: Mapping[Node, Launch], running: Head | None) -> str | None:
    """None where Ray checks none."""
    heads = launches[head].environment if head in launches else None
    if head.cluster.auth_mode == "disabled" or (heads and heads.is_rays and not heads.knows_tokens):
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
