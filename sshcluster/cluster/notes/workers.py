"""The head's list of workers that may be running, so that one dropped from the file is stopped."""

import json
import os
from collections.abc import Collection, Iterable
from dataclasses import replace

from sshcluster.base.model import ClusterSpec, NodeSpec
from sshcluster.cluster.engine.node import Node
from sshcluster.cluster.notes.record import VitalRecord
from sshcluster.config import hosts


def _record(head: Node) -> VitalRecord:
    return VitalRecord(head.host, "workers", head.cluster.identity, head.facts.place)


def removed(head: Node) -> list[NodeSpec]:
    """The noted workers that the file no longer lists."""
    listed = {node.name for node in head.cluster.nodes}
    noted = (_parse(head.cluster, line) for line in _record(head).read())
    return [node for node in noted if node and node.name not in listed]


def update(head: Node, may_run: Iterable[NodeSpec], stopped: Collection[str]) -> None:
    """A worker stays in the note until it is seen to stop, whatever the file says by then."""
    before = _record(head).read()
    noted = {node.name: line for line in before if (node := _parse(head.cluster, line))}
    entries = {name: json.loads(line) for name, line in noted.items() if name not in stopped}
    for node in may_run:
        login = node.login
        entries[node.name] = {
            "name": node.name,
            "login": str(login),
            "key": login.key,
            "jump": login.jump,
        }
    listed = {node.name for node in head.cluster.nodes}
    lines = [json.dumps(each | {"removed": name not in listed}) for name, each in entries.items()]
    if lines != before:
        _record(head).write(lines)


def removed_script(head: Node) -> str:
    """Shell that prints the names of those that have left the file by then."""
    return f"""{_record(head).read_script} | grep '"removed": true}}$' | cut -d '"' -f 4"""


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
