"""The head's list of workers that may be running, so that one dropped from the file is stopped."""

import json
import os
from collections.abc import Collection, Iterable
from dataclasses import replace

from sshcluster.base.model import ClusterSpec, NodeSpec
from sshcluster.cluster.engine.node import Node
from sshcluster.cluster.notes.record import Record
from sshcluster.config import hosts


def _record(head: Node) -> Record:
    return Record(head.host, "workers", head.cluster.identity, head.facts.place)


def removed(head: Node) -> list[NodeSpec]:
    """Those that the file no longer has."""
    listed = {node.name for node in head.cluster.nodes}
    noted = (_parse(head.cluster, line) for line in _record(head).read())
    return [node for node in noted if node and node.name not in listed]


def update(head: Node, stopped: Collection[str]) -> None:
    """Note the file's workers. One that has left the file stays until it is seen to stop."""
    with head.tolerating():
        left = [node for node in removed(head) if node.name not in stopped]
        write(head, [*head.cluster.workers, *left])


def write(head: Node, workers: Iterable[NodeSpec]) -> None:
    logins = ((node.name, node.login) for node in workers)
    noted = [{"name": n, "login": str(at), "key": at.key, "jump": at.jump} for n, at in logins]
    with head.tolerating():
        _record(head).write(list(map(json.dumps, noted)))


def _parse(cluster: ClusterSpec, line: str) -> NodeSpec | None:
    """The note comes from another machine, so it is checked like a cluster file."""
    template = (cluster.workers or (cluster.head,))[0]
    try:
        noted = json.loads(line)
        login = hosts.parse_login(noted["login"])
        hosts.parse_login(noted["name"])
        for hop in filter(None, (noted["jump"] or "").split(",")):
            hosts.parse_login(hop)
    except (ValueError, KeyError, TypeError, AttributeError):
        return None
    # Another operator's key path means nothing here.
    key = noted.get("key") if os.path.isfile(str(noted.get("key"))) else cluster.head.login.key
    proxy_command = None if noted["jump"] else template.login.proxy_command
    login = replace(login, key=key, jump=noted["jump"], proxy_command=proxy_command)
    return NodeSpec(noted["name"], "worker", login, (), (), (), template.container)
