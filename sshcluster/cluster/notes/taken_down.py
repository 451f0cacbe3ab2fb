"""What was taken down on purpose, so that `watch` leaves it down.

It is noted on the head, or on each worker when the head cannot be reached.
"""

from collections.abc import Sequence
from dataclasses import dataclass

from sshcluster.base.errors import AbortError
from sshcluster.cluster.engine.node import Node
from sshcluster.cluster.engine.parallel import on_each
from sshcluster.cluster.facts.processes import Snapshot
from sshcluster.cluster.notes.record import VitalRecord

UNLISTED = "(queue)"  # stands for all the workers that the file does not name


@dataclass(frozen=True)
class TakenDown:
    cluster: bool = False
    workers: frozenset[str] = frozenset()


def _record(node: Node) -> VitalRecord:
    return VitalRecord(node.host, "intent", node.cluster.identity, node.facts.place, node.spec.role)


def read(node: Node) -> TakenDown:
    lines = _record(node).read()
    workers = (line.removeprefix("out ") for line in lines if line.startswith("out "))
    return TakenDown("down" in lines, frozenset(workers))


def write(node: Node, noted: TakenDown) -> None:
    lines = ["down"] if noted.cluster else []
    _record(node).write(lines + [f"out {name}" for name in sorted(noted.workers)])


def workers_script(head: Node) -> str:
    """Shell that prints the names of the workers that are taken out by then."""
    return f"{_record(head).read_script} | sed -n 's/^out //p'"


def still_wanted(nodes: Sequence[Node]) -> list[Node]:
    """Of the head and these workers, those that were not taken out. Aborts after a `down`."""
    noted = on_each(nodes, "lock", read)
    if nodes[0] not in noted or any(each.cluster for each in noted.values()):
        raise AbortError
    return [node for node in noted if not any(node.name in each.workers for each in noted.values())]


def may_be_noted(node: Node, snapshot: Snapshot) -> bool:
    """Whether the node may have this note. From a container, the host's home is not seen."""
    return bool(node.spec.container) or any(name.startswith("intent-") for name in snapshot.notes)


def clear(node: Node) -> None:
    with node.tolerating():
        write(node, TakenDown())
