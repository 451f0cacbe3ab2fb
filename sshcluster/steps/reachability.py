"""Chooses the head's address, and tries Ray's connections against real listeners.

Each worker tries the head and one other worker, and the head tries each worker, so the number of
probes grows linearly with the cluster.
"""

import contextlib
import secrets
from collections.abc import Sequence
from dataclasses import dataclass, field

from sshcluster import threads
from sshcluster.checks import head_address, network, ports
from sshcluster.cluster.node import Node
from sshcluster.cluster.session import Session
from sshcluster.config.hosts import split_address
from sshcluster.model import Finding, RetryPolicy
from sshcluster.probes.host import OPEN, REFUSED, reach
from sshcluster.probes.listeners import listening

STEP = "pre-flight"


@dataclass
class _StandIn:
    """What listens on a node in Ray's place."""

    address: str | None = None
    greeting: str = ""  # said on the head's port, where that is ours to listen on
    raylet_ports: list[int] = field(default_factory=list)
    worker_ports: list[int] = field(default_factory=list)
    worker_range: str = ""
    open: contextlib.ExitStack = field(default_factory=contextlib.ExitStack)


def check_reachability(
    session: Session, workers: Sequence[Node], retry: RetryPolicy | None
) -> None:
    head = session.head
    addresses = _head_addresses(session, workers)
    if not workers or not addresses:
        _settle(session, next(iter(addresses), None))
        if workers:
            message, fix = "it has no address but loopback", "Connect it to the workers' network."
            session.check(head, [Finding("head-address", "error", (head.name,), message, fix)])
        return
    stand_ins = {node: _StandIn() for node in (head, *workers)}
    if session.step(STEP, [head], lambda _: _listen(session, head, stand_ins[head]), retry):
        workers = _choose_address(session, workers, addresses, stand_ins[head].greeting, retry)
        stand_ins[head].address = session.head_address
        workers = session.step(
            STEP, workers, lambda node: _listen(session, node, stand_ins[node]), retry
        )
        _try_each_other(session, workers, stand_ins, retry)
    # After Ctrl-C there is no need: the listeners end with their connections.
    threads.each(stand_ins.values(), lambda stand_in: stand_in.open.close())


def _settle(session: Session, address: str | None) -> None:
    session.head_address = address
    if session.head.pinned_address is None:
        session.head.address = address


def _head_addresses(session: Session, workers: Sequence[Node]) -> list[str]:
    """The candidates, with any that a worker's command spells out in front."""
    head = session.head
    assert head.facts is not None
    written: list[str] = []
    resolved: list[str] = []
    for worker in workers:
        assert worker.facts is not None
        resolved += worker.facts.head_addresses
        if (found := worker.environment) and found.is_rays:
            heads = session.head_addresses(worker) | {head.pinned_address or ""}
            session.check(
                worker,
                head_address.check_worker_target(worker.name, found, heads, session.ray_port or 0),
            )
            if not any("RAY_HEAD_IP" in entry for entry in worker.spec.start):
                written += found.resolved.get(split_address(found.address or "")[0], ())
    if pinned := session.head_address or head.pinned_address:
        return [pinned] if head_address.is_own(pinned, head.facts) or not head.failed else []
    return head_address.candidates(head.facts, [*written, session.spec.head_name, *resolved])


def _listen(session: Session, node: Node, stand_in: _StandIn) -> None:
    shell, subject = node.runtime.upcoming(), node.subject
    if shell is None or subject is None:
        return
    gcs = [session.ray_port or 0] * node.is_head
    raylet, samples = [], []
    if subject.environment.is_rays:
        raylet = list({subject.number(flag) or 0 for flag in ports.RAYLET_FLAGS})
        every = ports.worker_ports(subject)
        free = [port for port in every if port not in node.taken_ports]
        samples = list({free[0], free[len(free) // 2], free[-1]}) if free else []
        stand_in.worker_range = ports.describe(every) if every else ""
    greeting = secrets.token_hex(8)
    wanted = [port for port in (*gcs, *raylet, *samples) if port not in node.taken_ports]
    peer = session.head_address or ""
    got = stand_in.open.enter_context(listening(shell, subject.environment, wanted, greeting, peer))
    stand_in.address = node.pinned_address or got.address
    stand_in.greeting = greeting if gcs and gcs[0] in got.ports else ""
    stand_in.raylet_ports = [
        got.ports.get(p, p) for p in raylet if p in got.ports or p in node.own_ports
    ]
    stand_in.worker_ports = [port for port in samples if port in got.ports]


def _choose_address(
    session: Session,
    workers: Sequence[Node],
    addresses: list[str],
    greeting: str,
    retry: RetryPolicy | None,
) -> list[Node]:
    """Returns the workers that reach the chosen address."""
    head, port = session.head, session.ray_port or 0
    nobody_listens = not greeting and port not in head.taken_ports
    outcomes: dict[Node, dict[str, str]] = {}

    def try_head(worker: Node) -> None:
        assert worker.facts is not None
        assert head.facts is not None
        found = dict.fromkeys(addresses, head_address.MEANS_ITSELF)
        elsewhere = worker.facts.network != head.facts.network
        foreign = [a for a in addresses if not (elsewhere and head_address.is_own(a, worker.facts))]
        for (address, _), outcome in reach(
            worker.host, [(a, port) for a in foreign], greeting
        ).items():
            # With nothing listening, a refusal is as far as anyone could get.
            found[address] = OPEN if nobody_listens and outcome == REFUSED else outcome
        outcomes[worker] = found

    workers = session.step(STEP, workers, try_head, retry)
    open_to = [
        {a for a, outcome in found.items() if outcome == OPEN} for found in outcomes.values()
    ]
    _settle(session, chosen := head_address.choose(addresses, open_to))
    for worker in workers:
        if (outcome := outcomes[worker][chosen]) != OPEN:
            session.check(
                worker, [head_address.unreachable_head(worker.name, chosen, port, outcome)]
            )
    return [worker for worker in workers if outcomes[worker][chosen] == OPEN]


def _try_each_other(
    session: Session,
    workers: list[Node],
    stand_ins: dict[Node, _StandIn],
    retry: RetryPolicy | None,
) -> None:
    head = session.head
    workers = [
        w
        for w in workers
        if (a := stand_ins[w].address) and w.facts and head_address.is_own(a, w.facts)
    ]
    targets = {head: workers}
    for worker, neighbour in zip(workers, workers[1:] + workers[:1], strict=True):
        targets[worker] = [head] if neighbour is worker else [head, neighbour]
    blocked: dict[tuple[Node, Node], Finding] = {}

    def try_targets(source: Node) -> None:
        others = [(target, stand_ins[target]) for target in targets[source]]
        pairs = [(s.address or "", p) for _, s in others for p in s.raylet_ports + s.worker_ports]
        outcomes = reach(source.host, pairs)
        for target, stand_in in others:
            address = stand_in.address or ""
            failed = {p: why for (a, p), why in outcomes.items() if a == address and why != OPEN}
            way = "to head" if target is head else "from head" if source is head else "between"
            worker_range = None if failed.keys() & stand_in.raylet_ports else stand_in.worker_range
            blamed = source if target is head else target
            if failed:
                blocked[source, target] = network.blocked_ports(
                    blamed.name, way, worker_range, address, failed
                )

    session.step(STEP, targets, try_targets, retry)
    for (source, target), finding in blocked.items():
        # A worker that the head cannot reach either needs naming only once.
        if head in (source, target) or (head, target) not in blocked:
            session.check(source if target is head else target, [finding])
