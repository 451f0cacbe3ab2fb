"""What each node's Ray has reserved, against what it really uses."""

import re
import time
from collections.abc import Mapping, Sequence
from concurrent.futures import Future
from dataclasses import dataclass
from functools import partial

from sshcluster.base import script_output, threads
from sshcluster.base.errors import HostError
from sshcluster.base.model import Usage
from sshcluster.base.scripts import Scripts
from sshcluster.cluster.engine.node import Node
from sshcluster.cluster.facts.processes import Process, Snapshot
from sshcluster.cluster.facts.prover import Driver, RayNode
from sshcluster.cluster.observe import ownership
from sshcluster.cluster.observe.observer import Observer

_SCRIPTS = Scripts(__file__)
SAMPLE_SECONDS = 1.0


@dataclass(frozen=True)
class _Sample:
    before: Snapshot
    after: Snapshot
    ours: Sequence[Process]

    def load(self, process: Process) -> float:
        """CPUs' worth of time that it ran, or was ready to: a crowded host hides no demand."""
        same_pid = (each for each in self.before.processes if each.pid == process.pid)
        earlier = next((each for each in same_pid if each.started == process.started), Process(0))
        ran = process.cpu_seconds - earlier.cpu_seconds
        ready = process.ready_seconds - earlier.ready_seconds
        return max(ran, ready) / max(0.01, self.after.uptime - self.before.uptime)


Samples = dict[Node, Future[_Sample | None]]


def start_sampling(observer: Observer, nodes: Sequence[Node]) -> Samples:
    """Measures the nodes' CPU use for a second, in the background."""

    def sample(node: Node) -> _Sample | None:
        if not (before := observer.processes(node)).raylets:
            return None
        time.sleep(SAMPLE_SECONDS)
        after = observer.processes(node)
        return _Sample(before.snapshot, after.snapshot, after.ours)

    return {node: threads.background(partial(sample, node)) for node in nodes}


def measure_usage(
    samples: Samples, listed: Mapping[Node, RayNode], drivers: Sequence[Driver]
) -> list[tuple[str, str, float]]:
    """Reports each node's usage, and returns each driver's host, description and load."""
    loads: list[tuple[str, str, float]] = []

    def measure(node: Node) -> None:
        with node.tolerating():
            if (sample := samples[node].result()) is None:
                return
            address = listed[node].address if node in listed else None
            here = {each.pid: each.description for each in drivers if each.address == address}
            ours = [p for p in sample.ours if p.pid not in here]  # less a submitted job's driver
            node.record(usage=_usage(node, sample, ours, listed.get(node)))
            running = (p for p in sample.after.processes if p.pid in here)
            loads.extend((node.name, here[p.pid], sample.load(p)) for p in running)

    threads.each(samples, measure)
    return loads


def _usage(
    node: Node, sample: _Sample, ours: list[Process], listed: RayNode | None
) -> Usage | None:
    shell = node.runtime.current()
    raylets = ownership.raylets(ours)
    if not (shell and raylets):
        return None
    daemons = [process.pid for process in ours if process.name in ("raylet", "gcs_server")]
    script = _SCRIPTS.bash("usage.sh", min(ownership.sessions(raylets), default=""), *daemons)
    records = script_output.records(shell.ask(script).output)
    numbers = {key: [int(n) for n in re.findall(r"\d+", value)] for key, value in records}
    if len(numbers.get("memory", ())) != 2 or "logs" not in numbers:
        fix = "A node needs /proc, and room for a few more processes."
        raise HostError("processes", "its use of memory could not be read", fix)
    total, available = (1024 * n for n in numbers["memory"])
    # A daemon that ends meanwhile leaves a gap in its record.
    files = (re.fullmatch(r"(\S+) (\d+) (\d+)", value) for key, value in records if key == "files")
    return Usage(
        uptime=round(sample.after.uptime - raylets[0].started / 100),
        cpus_used=round(sum(map(sample.load, ownership.doing_work(ours))), 2),
        gpus_used=None,
        memory_used=total - available,
        memory_total=total,
        temp_free=sum(numbers["free"]),
        log_bytes=sum(numbers["logs"]),
        open_files={match[1]: (int(match[2]), int(match[3])) for match in files if match},
        cpus_reserved=listed.reserved("CPU") if listed else None,
        gpus_reserved=listed.reserved("GPU") if listed else None,
        store_used=listed.reserved("object_store_memory") if listed else None,
        store_total=listed.resources.get("object_store_memory") if listed else None,
    )
