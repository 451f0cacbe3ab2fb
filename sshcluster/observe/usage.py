"""What each node's Ray has reserved, against what it really uses."""

import re
import time
from collections.abc import Sequence
from concurrent.futures import Future
from dataclasses import dataclass
from functools import partial

from sshcluster import threads
from sshcluster.checks import insight
from sshcluster.cluster.node import Node
from sshcluster.cluster.session import Session
from sshcluster.errors import HostError
from sshcluster.model import Usage
from sshcluster.observe import ownership
from sshcluster.probes import source
from sshcluster.probes.processes import Process, Snapshot
from sshcluster.probes.prover import Driver, RayNode

SAMPLE_SECONDS = 1.0


@dataclass(frozen=True)
class _Sample:
    before: Snapshot
    after: Snapshot
    ours: list[Process]

    def load(self, process: Process) -> float:
        """CPUs' worth of time that it ran, or was ready to: a crowded host hides no demand."""
        earlier = next(
            (
                p
                for p in self.before.processes
                if (p.pid, p.started) == (process.pid, process.started)
            ),
            None,
        )
        ran, ready = (earlier.cpu_seconds, earlier.ready_seconds) if earlier else (0, 0)
        seconds = max(process.cpu_seconds - ran, process.ready_seconds - ready)
        return seconds / max(0.01, self.after.uptime - self.before.uptime)


Samples = dict[Node, Future[_Sample | None]]


def start_sampling(session: Session, nodes: Sequence[Node]) -> Samples:
    """The second that this takes passes while Ray is being asked."""

    def sample(node: Node) -> _Sample | None:
        before, running = session.observe(node)
        if not ownership.raylets(running):
            return None
        time.sleep(SAMPLE_SECONDS)
        return _Sample(before, *session.observe(node))

    return {node: threads.background(partial(sample, node)) for node in nodes}


def measure_usage(
    session: Session, samples: Samples, listing: Sequence[RayNode], drivers: Sequence[Driver]
) -> None:
    by_id, nodes = {listed.node_id: listed for listed in listing}, list(samples)
    driver_loads: list[tuple[Node, Driver, float]] = []

    def measure(node: Node) -> None:
        if (sample := samples[node].result()) is None:
            return
        here = {driver.pid: driver for driver in drivers if driver.address == node.report.address}
        ours = [p for p in sample.ours if p.pid not in here]  # less a submitted job's driver
        node.update(usage=_usage(node, sample, ours, by_id.get(node.report.node_id or "")))
        driver_loads.extend(
            (node, here[p.pid], sample.load(p)) for p in sample.after.processes if p.pid in here
        )

    def try_to_measure(node: Node) -> None:
        with session.tolerating(node):
            measure(node)

    threads.each(nodes, try_to_measure)
    reports = [node.report for node in nodes]
    busiest = [(node.name, driver.description, load) for node, driver, load in driver_loads]
    for finding in insight.conclusions(reports, busiest, session.spec.log_budget):
        session.note(finding)


def _usage(
    node: Node, sample: _Sample, ours: list[Process], listed: RayNode | None
) -> Usage | None:
    shell, raylets = node.runtime.current(), ownership.raylets(ours)
    if not (shell and raylets):
        return None
    daemons = [process.pid for process in ours if process.name in ("raylet", "gcs_server")]
    script = source.bash("usage.sh", min(ownership.sessions(raylets), default=""), *daemons)
    records = source.records(shell.ask(script, node.timeouts.probe).output)
    numbers = {key: [int(n) for n in re.findall(r"\d+", value)] for key, value in records}
    if len(numbers.get("memory", ())) != 2 or "gpus" not in numbers:
        fix = "A node needs /proc, and room for a few more processes."
        raise HostError("processes", "its use of memory could not be read", fix)
    total, available = (1024 * n for n in numbers["memory"])
    # A daemon that ends meanwhile leaves a gap in its record.
    files = (re.fullmatch(r"(\S+) (\d+) (\d+)", value) for key, value in records if key == "files")
    return Usage(
        uptime=round(sample.after.uptime - raylets[0].started / 100),
        cpus_used=round(sum(map(sample.load, ownership.doing_work(ours))), 2),
        gpus_used=sum(numbers["gpus"]) / 100
        if re.fullmatch(r"[\d\s]+", dict(records)["gpus"])
        else None,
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
