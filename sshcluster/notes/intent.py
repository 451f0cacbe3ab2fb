"""What was taken down on purpose, so that `watch` leaves it down.

It is noted on the head, or on each worker when the head cannot be reached.
"""

from dataclasses import dataclass

from sshcluster.cluster.node import Node
from sshcluster.cluster.records import Record
from sshcluster.cluster.session import Session


@dataclass(frozen=True)
class Intent:
    down: bool = False
    out: frozenset[str] = frozenset()

    def excludes(self, node: Node) -> bool:
        return self.down or node.name in self.out


def _record(session: Session, node: Node) -> Record:
    assert node.facts is not None
    return Record(node.host, "intent", session.spec.identity, node.facts.place, node.spec.role)


def read(session: Session, node: Node) -> Intent:
    lines = _record(session, node).read()
    out = (line.removeprefix("out ") for line in lines if line.startswith("out "))
    return Intent("down" in lines, frozenset(out))


def of_cluster(session: Session) -> Intent:
    """The head's note, read as a step of its own."""
    return session.on_head("lock", lambda: read(session, session.head))


def write(session: Session, node: Node, intent: Intent) -> None:
    lines = ["down"] * intent.down + [f"out {name}" for name in sorted(intent.out)]
    with session.tolerating(node):
        _record(session, node).write(lines)
