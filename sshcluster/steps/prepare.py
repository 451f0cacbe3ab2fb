"""All that comes before anything is stopped: set up, check, and hand out the token."""

from collections.abc import Sequence

from sshcluster.engine.node import Node
from sshcluster.engine.parallel import on_one
from sshcluster.notes.token import running_token
from sshcluster.observe.judge import Observation
from sshcluster.observe.observer import Observer
from sshcluster.observe.rehearse import likely_address
from sshcluster.steps.launch import Head, Launch
from sshcluster.steps.preflight import preflight
from sshcluster.steps.provision import Provisioning, provision
from sshcluster.steps.tokens import share_token


def running_head(head: Node, seen: Observation) -> Head:
    token = on_one(head, "status", lambda: running_token(head, seen.raylets[0]))
    return Head(seen.address or "", token)


def prepare(
    observer: Observer, nodes: Sequence[Node], how: Provisioning | None, running: Head | None
) -> dict[Node, Launch]:
    """How to start each node that is ready. `how` is None for nodes that need no setup."""
    head = observer.head
    if how:
        nodes = provision(head, nodes, how, running.address if running else likely_address(head))
    launches = preflight(observer, nodes, running)
    return share_token(head, launches, running) if head in launches else {}
