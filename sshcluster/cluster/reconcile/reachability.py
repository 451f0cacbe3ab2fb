"""Chooses the head's address, and tries Ray's connections against real listeners.

Each worker tries the head, and the head tries each worker. In a small cluster each worker tries all
the others, and in a large one only its neighbour.
"""

import contextlib
import math
import secrets
from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass, field, replace

from sshcluster.base import threads
from sshcluster.base.model import Finding
from sshcluster.cluster.checks import head_address, network, ports
from sshcluster.cluster.checks.head_address import is_own
from sshcluster.cluster.engine.node import Node
from sshcluster.cluster.engine.parallel import on_each
from sshcluster.cluster.facts.host import OPEN, REFUSED, reach
from sshcluster.cluster.facts.ray_environment import listening
from sshcluster.cluster.launch import Launch, RunningHead
from sshcluster.cluster.observe.observer import Observer
from sshcluster.config.hosts import split_address

STEP = "pre-flight"
_LISTENERS_AT_ONCE = 64  # each has a heartbeat to keep up
_Findings = defaultdict[Node, list[Finding]]


@dataclass(frozen=True)
class Paths:
    addresses: Mapping[Node, str | None]  # that Ray will use, for each node that we still reach
    findings: _Findings


@dataclass(frozen=True)
class _StandIn:
    """What listens on a node in Ray's place."""

    address: str | None = None
    greeting: str = ""  # said on the head's port, where that is ours to listen on
    raylet_ports: list[int] = field(default_factory=list)
    worker_ports: list[int] = field(default_factory=list)
    worker_range: str = ""
    open: contextlib.ExitStack = field(default_factory=contextlib.ExitStack)


def try_connections(
    observer: Observer,
    launches: Mapping[Node, Launch],
    running: RunningHead | None,
) -> Paths:
    """A host that drops off for a moment looks like a firewall, so a block must show twice."""
    head = observer.head
    port = observer.port or 0
    misled = _Findings(list)
    written: list[str] = []
    resolved = [head.cluster.head_name]
    for worker, launch in launches.items():
        resolved += worker.facts.head_addresses
        if not worker.is_head and (found := launch.environment) and found.is_rays_python:
            heads = observer.head_addresses(worker) | {launches[head].address or ""}
            misled[worker] += head_address.check_worker_target(worker.name, found, heads, port)
            if not any("RAY_HEAD_IP" in entry for entry in worker.spec.start):
                written += found.resolved.get(split_address(found.address or "")[0], ())
    candidates = head_address.candidates(head.facts, written + resolved)
    if pinned := running.address if running else launches[head].address:
        candidates = [pinned]
    before: set[tuple[Node, str]] = set()
    for _ in range(head.cluster.retry.attempts):
        paths = _try_once(head, launches, candidates, port)
        launches = {node: launches[node] for node in paths.addresses}
        blocked = {(node, each.check) for node, found in paths.findings.items() for each in found}
        blocked -= {(node, name) for node in launches for name in node.waived}
        if head not in launches or blocked <= before:
            break
        before = blocked
    for worker, findings in misled.items():
        paths.findings[worker] += findings
    return paths


def _try_once(
    head: Node,
    launches: Mapping[Node, Launch],
    candidates: list[str],
    port: int,
) -> Paths:
    workers = [node for node in launches if node is not head]
    findings = _Findings(list)
    addresses = {node: launch.address for node, launch in launches.items()}
    if workers and not candidates:
        message = "it has no address but loopback"
        fix = "Connect it to the workers' network."
        findings[head].append(Finding("head-address", "error", (head.name,), message, fix))
    if not (workers and candidates):
        return Paths(addresses | {head: next(iter(candidates), None)}, findings)
    stand_ins = on_each([head], STEP, lambda _: _listen(head, launches[head], port, ""))
    if not stand_ins:
        return Paths({node: addresses[node] for node in workers}, findings)

    def try_head(worker: Node) -> dict[str, str]:
        elsewhere = worker.facts.network != head.facts.network
        greeting = stand_ins[head].greeting
        foreign = [a for a in candidates if not (elsewhere and is_own(a, worker.facts))]
        found = dict.fromkeys(candidates, head_address.MEANS_ITSELF)
        # With nothing listening, a refusal is as far as anyone could get.
        nobody_listens = not greeting and port not in launches[head].taken_ports
        for (address, _), said in reach(
            worker.host, [(a, port) for a in foreign], greeting
        ).items():
            found[address] = OPEN if nobody_listens and said == REFUSED else said
        return found

    to_head = on_each(workers, STEP, try_head)
    open_to = [{a for a in candidates if found[a] == OPEN} for found in to_head.values()]
    chosen = head_address.choose(candidates, open_to)
    cut_off = {worker: found[chosen] for worker, found in to_head.items() if found[chosen] != OPEN}
    for worker, outcome in cut_off.items():
        findings[worker].append(head_address.unreachable_head(worker.name, chosen, port, outcome))
    stand_ins[head] = replace(stand_ins[head], address=chosen)
    connected = [worker for worker in to_head if worker not in cut_off]
    groups = math.ceil(len(connected) / _LISTENERS_AT_ONCE)
    lost: set[Node] = set()
    for number in range(groups):
        group = connected[
            number * len(connected) // groups : (number + 1) * len(connected) // groups
        ]
        stand_ins |= (own := on_each(group, STEP, lambda w: _listen(w, launches[w], 0, chosen)))
        lost |= _try_each_other(head, {head: stand_ins[head], **own}, findings)
        # After Ctrl-C there is no need: the listeners end with their connections.
        last = [stand_ins[head]] if number == groups - 1 else []
        threads.each([*own.values(), *last], lambda stand_in: stand_in.open.close())
    stand_ins[head].open.close()
    addresses |= {node: stand_in.address for node, stand_in in stand_ins.items()}
    answered = {*stand_ins, *cut_off} - lost
    return Paths({node: each for node, each in addresses.items() if node in answered}, findings)


def _listen(node: Node, launch: Launch, gcs_port: int, peer: str) -> _StandIn:
    if (measured := launch.measured) is None:
        return _StandIn()
    raylet: set[int] = set()
    samples: set[int] = set()
    every = ports.worker_ports(measured)
    if measured.environment.is_rays_python:
        raylet = {measured.number(flag) or 0 for flag in ports.RAYLET_FLAGS}
        free = [port for port in every if port not in launch.taken_ports]
        samples = {free[0], free[len(free) // 2], free[-1]} if free else set()
    # Also those that were taken: the old Ray may have died since, which would look like a firewall.
    wanted = {*filter(None, [gcs_port]), *raylet, *samples}
    greeting = secrets.token_hex(8)
    stack = contextlib.ExitStack()
    shell = node.upcoming_shell()
    got = stack.enter_context(listening(shell, measured.environment, wanted, greeting, peer))
    return _StandIn(
        launch.address or got.address,
        greeting if gcs_port and gcs_port in got.ports else "",
        [got.ports.get(p, p) for p in raylet if p in got.ports or p in launch.own_ports],
        [port for port in samples if port in got.ports],
        ports.describe(every) if every else "",
        stack,
    )


def _try_each_other(
    head: Node, stand_ins: Mapping[Node, _StandIn], findings: _Findings
) -> set[Node]:
    """Adds to the findings, and returns the nodes that could not be asked."""
    placed = (node for node, there in stand_ins.items() if is_own(there.address or "", node.facts))
    workers = [node for node in placed if node is not head]
    targets = {head: workers} | {worker: [head] for worker in workers}
    for worker, other in network.pairs_to_try(workers):
        targets[worker].append(other)
    blocked: dict[Node, dict[Node, dict[int, str]]] = {node: {} for node in targets}  # by target

    def try_targets(source: Node) -> None:
        others = [(target, stand_ins[target]) for target in targets[source]]
        pairs = [(s.address or "", p) for _, s in others for p in s.raylet_ports + s.worker_ports]
        outcomes = reach(source.host, pairs)
        for target, stand_in in others:
            tried = ((p, why) for (a, p), why in outcomes.items() if a == stand_in.address)
            if failed := {port: why for port, why in tried if why != OPEN}:
                blocked[target][source] = failed

    def blame(node: Node, way: str, there: _StandIn, failed: dict[int, str]) -> None:
        span = None if failed.keys() & there.raylet_ports else there.worker_range
        findings[node].append(
            network.blocked_ports(node.name, way, span, there.address or "", failed)
        )

    asked = on_each(targets, STEP, try_targets)
    for worker, failed in blocked.pop(head).items():
        blame(worker, "to head", stand_ins[head], failed)
    for worker, sources in blocked.items():
        if head in sources:  # then it needs naming only once
            blame(worker, "from head", stand_ins[worker], sources[head])
        elif names := sorted(source.name for source in sources):
            blame(worker, ", ".join(names), stand_ins[worker], next(iter(sources.values())))
    return set(targets) - set(asked)
