"""Why an object may not pass between two nodes that Ray lists: a firewall on Ray's real ports."""

from collections.abc import Callable, Sequence

from sshcluster.base.errors import HostError
from sshcluster.cluster.checks import network
from sshcluster.cluster.engine.node import Node
from sshcluster.cluster.facts.host import OPEN, reach
from sshcluster.cluster.facts.processes import Process, Snapshot
from sshcluster.cluster.facts.prover import PROCESS_NAME
from sshcluster.cluster.observe.judge import Observation


def blocked_ports(
    one: Node, other: Node, look: Callable[[Node], Observation]
) -> tuple[Node, HostError] | None:
    """The worker to blame, and an error that is permanent, since a restart opens no port."""
    for source, target in ((one, other), (other, one)):
        way = "to head" if target.is_head else "from head" if source.is_head else source.name
        seen = look(target)
        worker = source if target.is_head else target
        for raylet in seen.raylets[:1]:
            address = seen.address or ""
            low, high = (int(raylet.option(f"--{end}_worker_port") or 0) for end in ("min", "max"))
            own = _public_ports(seen.snapshot, [raylet], address)
            users = [p for p in seen.ours if PROCESS_NAME in p.argv or p.name.startswith("ray::")]
            theirs = [p for p in _public_ports(seen.snapshot, users, address) if low <= p <= high]
            outcomes = reach(source.host, [(address, port) for port in own + theirs[:8]])
            # A worker process that has just exited refuses connections too.
            now = look(target).snapshot
            still = _public_ports(now, now.processes, address)
            blocked = {p: why for (_, p), why in outcomes.items() if why != OPEN and p in still}
            if blocked:
                worker_range = None if blocked.keys() & own else f"{low}-{high}"
                found = network.blocked_ports(worker.name, way, worker_range, address, blocked)
                return worker, HostError(found.check, found.message, found.fix, found.output)
    return None


def _public_ports(snapshot: Snapshot, processes: Sequence[Process], address: str) -> list[int]:
    listeners = snapshot.listeners_of(processes)
    return sorted({each.port for each in listeners if each.address in ("0.0.0.0", "::", address)})
