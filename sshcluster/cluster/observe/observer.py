"""Takes observations: of a node's processes, of Ray's list, and of a task pinned to the node."""

import contextlib
import threading
from collections.abc import Callable, Collection, Sequence
from dataclasses import replace
from enum import IntEnum
from typing import TypeVar

from sshcluster.base import threads
from sshcluster.base.errors import HostError, UnknownError, as_host_error
from sshcluster.base.model import RetryPolicy, State
from sshcluster.base.threads import Deadline
from sshcluster.cluster.engine.node import Node
from sshcluster.cluster.engine.parallel import on_each
from sshcluster.cluster.facts.host import is_loopback
from sshcluster.cluster.facts.processes import Process, Snapshot, take_snapshot
from sshcluster.cluster.facts.prover import Prover
from sshcluster.cluster.observe import ownership
from sshcluster.cluster.observe.blocked_ports import blocked_ports
from sshcluster.cluster.observe.judge import Health, Observation

T = TypeVar("T")

# A task that takes longer than this is worth a look at the network.
_SUSPICIOUS_SECONDS = 5


class Depth(IntEnum):
    PROCESSES = 1
    LISTING = 2  # it runs no task, so a busy node never looks bad
    TASK = 3
    FIRST_TASK = 4  # of a new raylet, which waits until Ray has dropped the one before it


class Observer:
    def __init__(self, head: Node) -> None:
        self.head = head
        self.port = head.cluster.ray_port  # None until the variable that sets it has been read
        self._prover: Prover | None = None
        self._starting_prover = threading.Lock()

    def survey(
        self,
        nodes: Sequence[Node],
        depth: Depth,
        retry: RetryPolicy | None = None,
        optional: Collection[Node] = (),
        head: Observation | None = None,
    ) -> dict[Node, Observation]:
        """Observe the head, then the workers. An unknown one is tried again, then reported."""
        unreached = UnknownError("connect", "it was not reached", "")
        seen = {self.head: head or Observation(is_head=True, failure=unreached)}

        def look(node: Node) -> None:
            if node.is_head and depth is Depth.TASK and len(nodes) > 1:
                threads.background(lambda: self._send_tasks_ahead(nodes))
            seen[node] = self.observe(node, depth, None if node.is_head else seen[self.head])
            if seen[node].health is Health.UNKNOWN:
                raise seen[node].error

        if depth is Depth.PROCESSES:  # no worker's look has to wait for the head's
            on_each(nodes, "status", look, retry, optional)
            is_down = seen[self.head].health.needs_start
            return {n: replace(seen[n], head_is_down=is_down and not n.is_head) for n in nodes}
        for is_head in (True, False):
            on_each([n for n in nodes if n.is_head is is_head], "status", look, retry, optional)
        return {node: seen[node] for node in nodes}

    def observe(self, node: Node, depth: Depth, head: Observation | None = None) -> Observation:
        """Never raises: a look that fails gives an observation with a `failure`."""
        seen = _answer(lambda: self._observe(node, depth, head))
        return Observation(node.is_head, failure=seen) if isinstance(seen, HostError) else seen

    def processes(self, node: Node) -> Observation:
        """A look at the node's processes that raises if it fails."""
        seen = self.observe(node, Depth.PROCESSES)
        if seen.failure:
            raise seen.error
        return seen

    def _observe(self, node: Node, depth: Depth, head: Observation | None) -> Observation:
        claim = self.claim(node)
        shell = node.runtime.current()
        snapshot = take_snapshot(shell) if shell else Snapshot()
        seen = Observation(
            node.is_head,
            snapshot=snapshot,
            ours=ownership.owned(snapshot, claim),
            addresses=node.facts.addresses,
            # Ray lists a killed raylet for a while, and on a shared host it may be a neighbour's.
            allows_strays=node.spec.shares_host or depth is not Depth.FIRST_TASK,
            head_is_down=bool(head and head.health.needs_start),
        )
        if depth is Depth.PROCESSES or seen.health is not Health.HEALTHY:
            return seen
        if head and head.health is Health.UNKNOWN:
            message = "its raylet runs, but there is no working head to vouch for it"
            return replace(seen, listing=HostError("ray", message, "Mend the head first."))
        if head and depth is Depth.LISTING:
            return replace(seen, listing=head.listing)  # one question to Ray serves all workers
        raylet = seen.raylets[0] if node.is_head else None
        seen = replace(seen, listing=_answer(lambda: self.prover(raylet).nodes()))
        return self._run_task(node, seen) if depth >= Depth.TASK else seen

    def _run_task(self, node: Node, seen: Observation) -> Observation:
        if (listed := seen.verdict.listed) is None:
            return seen
        node.say("running a task")
        deadline = Deadline(node.timeouts.join)
        while True:
            patience = min(_SUSPICIOUS_SECONDS, deadline.left)
            task = _answer(lambda: self.prover().runs_task(listed.node_id, patience))  # noqa: B023
            if task is True:
                break
            seen = replace(self.processes(node), listing=seen.listing)
            if seen.health is not Health.HEALTHY:
                return seen
            if not node.is_head and (blocked := blocked_ports(self.head, node, self.processes)):
                task = blocked[1]
            if task or deadline.passed:
                return replace(seen, task=task)
        node.record(
            state=State.JOINED,
            node_id=listed.node_id,
            address=listed.address,
            cpus=listed.resources.get("CPU", 0),
            gpus=listed.resources.get("GPU", 0),
            memory=int(listed.resources.get("memory", 0)),
        )
        node.say("joined")
        return replace(seen, task=True)

    def _send_tasks_ahead(self, nodes: Sequence[Node]) -> None:
        """The workers' turn comes after the head's, and their tasks can be starting meanwhile."""
        addresses = {a for node in nodes if not node.is_head for a in node.facts.addresses}
        prover = self.prover()
        theirs = (each for each in prover.nodes() if each.alive and each.address in addresses)
        threads.each(theirs, lambda listed: prover.runs_task(listed.node_id, 0))

    def claim(self, node: Node) -> ownership.Claim:
        spec = node.cluster
        heads = frozenset(self.head_addresses(node))
        others = frozenset(other.name for other in spec.nodes) - {node.name}
        return ownership.Claim(spec.identity, node.name, others, heads, self.port, node.is_head)

    def head_addresses(self, node: Node) -> set[str]:
        """The names and addresses by which this node reaches the head, and no other host."""
        here = node.facts
        head = self.head
        names = {node.cluster.head_name, head.spec.login.host, head.spec.address or ""}
        found = {*names, *here.head_addresses, *(head.facts.addresses if head.is_reached else ())}
        if head.is_reached and head.facts.network == here.network:
            return found | {"127.0.0.1", "127.0.1.1", "localhost"}
        return {a for a in found if a and a not in here.addresses and not is_loopback(a)}

    def prover(self, raylet: Process | None = None) -> Prover:
        """Our one driver on the head, started on first use. A `raylet` just seen saves a look."""
        with self._starting_prover:
            if self._prover is None or self._prover.ended:
                if (raylet := raylet or self.askable_raylet()) is None:
                    message = "Ray on the head is not running, or is frozen"
                    raise UnknownError("ray", message, "`sshcluster up` restarts the cluster.")
                shell = self.head.ray_shell()
                patience = self.head.timeouts.join
                self._prover = Prover(shell, raylet, patience, self._is_ray_gone)
            return self._prover

    def askable_raylet(self) -> Process | None:
        """A raylet on the head that a driver could use, even if the head is broken otherwise."""
        awake = [process for process in self.processes(self.head).ours if not process.frozen]
        has_gcs = any(process.name == "gcs_server" for process in awake)
        return next(iter(ownership.raylets(awake)), None) if has_gcs else None

    def _is_ray_gone(self) -> bool:
        with contextlib.suppress(HostError):
            return self.askable_raylet() is None
        return False

    def close_prover(self) -> None:
        prover = self._prover
        self._prover = None
        if prover:
            prover.close()


def _answer(ask: Callable[[], T]) -> T | HostError:
    try:
        with as_host_error():
            return ask()
    except HostError as error:
        return error
