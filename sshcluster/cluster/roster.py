"""The head's note of its workers, so that one dropped from the file is still stopped."""

import json
import os
from collections.abc import Callable
from dataclasses import replace

from sshcluster.cluster.node import Node
from sshcluster.cluster.records import Record
from sshcluster.cluster.session import Session
from sshcluster.config import hosts
from sshcluster.errors import HostError
from sshcluster.model import Login, NodeSpec, State


def _record(session: Session) -> Record:
    assert session.head.facts is not None
    return Record(session.head.host, "workers", session.spec.identity, session.head.facts.place)


def connect_removed(session: Session) -> list[Node]:
    """Adds the workers that only the note knows to the session, and returns them.

    Such a host may be gone for good, so failing to reach it is only worth a warning.
    """
    lines: list[str] = []
    _try_on_head(session, lambda: lines.extend(_record(session).read()))
    listed = {node.name for node in session.nodes}
    specs = filter(None, (_parse(session, line) for line in lines))
    removed = [session.add_node(spec) for spec in specs if spec.name not in listed]
    with session.optional(removed):
        session.connect(removed)
    return removed


def remember(session: Session, starting: list[Node], head_stays: bool) -> None:
    """Note each worker that may be running. A raylet does not outlive its head for long."""
    idle = (State.STOPPED, State.SPARE)
    running = [
        n for n in session.nodes[1:] if n in starting or (head_stays and n.report.state not in idle)
    ]
    lines = [_line(node.spec) for node in running]
    _try_on_head(session, lambda: _record(session).write(lines))


def _try_on_head(session: Session, work: Callable[[], None]) -> None:
    """The note is a convenience: a full or read-only home must not cost the cluster."""
    try:
        work()
    except HostError as error:
        session.note(replace(error.finding(session.head.name, "stop"), severity="warning"))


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
