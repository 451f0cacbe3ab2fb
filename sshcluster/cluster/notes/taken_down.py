"""What was taken down on purpose, so that `watch` leaves it down.

It is noted on the head, or on each worker when the head cannot be reached.
"""

import time
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace

from sshcluster.base import script_output
from sshcluster.base.errors import AbortError
from sshcluster.cluster.engine.node import Node
from sshcluster.cluster.engine.parallel import on_each
from sshcluster.cluster.facts.processes import Snapshot
from sshcluster.cluster.notes.record import VitalRecord

UNLISTED = "(queue)"  # stands for all the workers that the file does not name


# Drops each worker whose time is up, by the clock of the node that has the note. The lines with the
# times come first.
_IN_FORCE = r"""{ now=$(date +%s) over=
while read -r kind name rest; do
    if [[ $kind == until ]] && ((rest <= now)); then over+="<$name>"
    elif [[ $kind == until ]]; then echo "left $name $((rest - now))"
    elif [[ $over != *"<$name>"* ]]; then echo "$kind${name:+ $name}"
    fi
done; }"""


@dataclass(frozen=True)
class TakenDown:
    cluster: bool = False
    workers: frozenset[str] = frozenset()
    until: Mapping[str, float] = field(default_factory=dict)  # by our clock, for some of those

    def describe(self, worker: str) -> str:
        if worker not in self.until:
            return "taken out"
        return time.strftime("taken out until %Y-%m-%d %H:%M", time.localtime(self.until[worker]))

    def with_workers(self, names: Collection[str], seconds: float | None) -> "TakenDown":
        until = {name: end for name, end in self.until.items() if name not in names}
        until |= dict.fromkeys(names, time.time() + seconds) if seconds else {}
        return replace(self, workers=self.workers.union(names), until=until)


def _record(node: Node) -> VitalRecord:
    return VitalRecord(node.host, "intent", node.cluster.identity, node.facts.place, node.spec.role)


@script_output.reading("what was taken down")
def read(node: Node) -> TakenDown:
    rows = [line.split() for line in _record(node).read(_IN_FORCE)]
    workers = frozenset(row[1] for row in rows if row[:1] == ["out"])
    until = {row[1]: time.time() + int(row[2]) for row in rows if row[:1] == ["left"]}
    return TakenDown(["down"] in rows, workers, until)


def write(node: Node, noted: TakenDown) -> None:
    lines = ["down"] if noted.cluster else []
    if timed := sorted(noted.workers.intersection(noted.until)):
        ahead = _clock_ahead(node)
        lines += (f"until {name} {noted.until[name] + ahead:.0f}" for name in timed)
    _record(node).write(lines + [f"out {name}" for name in sorted(noted.workers)])


@script_output.reading("its clock")
def _clock_ahead(node: Node) -> float:
    answer = node.host.ask(r"""printf '\0now:%s\0' "$(date +%s)" """).output
    return int(dict(script_output.records(answer))["now"]) - time.time()


def workers_script(head: Node) -> str:
    """Shell that prints the names of the workers that are taken out by then."""
    return f"{_record(head).read_script} | {_IN_FORCE} | grep '^out ' | cut -c 5-"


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
