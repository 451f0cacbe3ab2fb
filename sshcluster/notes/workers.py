"""The head's note of its workers, so that one dropped from the file is still stopped."""

import json
import os
from dataclasses import replace

from sshcluster.cluster.node import Node
from sshcluster.cluster.records import Record
from sshcluster.cluster.session import Session
from sshcluster.config import hosts
from sshcluster.model import Login, NodeSpec, State


def _record(session: Session) -> Record:
    assert session.head.facts is not None
    return Record(session.head.host, "workers", session.spec.identity, session.head.facts.place)


def connect_removed(session: Session) -> list[Node]:
    """Adds the workers that only the note knows to the session, and returns them.

    Such a host may be gone for good, so failing to reach it is only worth a warning.
    """
    lines: list[str] = []
    with session.tolerating(session.head):
        lines = _record(session).read()
    listed = {node.name for node in session.spec.nodes}
    specs = filter(None, (_parse(session, line) for line in lines))
    removed = [session.add_node(spec) for spec in specs if spec.name not in listed]
    with session.optional(removed):
        session.connect(removed)
    # One that is still listed, under another spelling, has not left.
    others = [node for node in session.listed if removed and node not in session.nodes]
    with session.optional(others):
        session.connect(others)
    machines = {node.facts.network for node in session.listed if node.facts}
    for node in [node for node in removed if node.facts and node.facts.network in machines]:
        removed.remove(node)
        session.nodes.remove(node)
    return removed


def remember(session: Session, head_stays: bool) -> None:
    """Note each worker that may be running. A raylet does not outlive its head for long."""
    removed = [node for node in session.nodes[1:] if node not in session.workers]
    left = [node.spec for node in removed if head_stays and node.report.state is not State.STOPPED]
    with session.tolerating(session.head):
        _record(session).write([_line(spec) for spec in (*session.spec.workers, *left)])


def forget(session: Session) -> None:
    with session.tolerating(session.head):
        _record(session).write([])


def _line(node: NodeSpec) -> str:
    login = node.login
    return json.dumps(
        {"name": node.name, "login": str(login), "key": login.key, "jump": login.jump}
    )


def _parse(session: Session, line: str) -> NodeSpec | None:
    """The note comes from another machine, so it is checked like a cluster file."""
    template = (session.spec.workers or (session.spec.head,))[0]
    try:
        noted = json.loads(line)
        login: Login = hosts.parse_login(noted["login"])
        hosts.parse_login(noted["name"])
        for hop in filter(None, (noted["jump"] or "").split(",")):
            hosts.parse_login(hop)
    except (ValueError, KeyError, TypeError, AttributeError):
        return None
    # Another operator's key path means nothing here.
    key = noted.get("key") if os.path.isfile(str(noted.get("key"))) else session.spec.head.login.key
    proxy_command = None if noted["jump"] else template.login.proxy_command
    login = replace(login, key=key, jump=noted["jump"], proxy_command=proxy_command)
    return NodeSpec(noted["name"], "worker", login, (), (), (), template.container)
