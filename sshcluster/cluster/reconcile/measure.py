"""Pre-flight's look at one node: its environment, limits and ports. It changes nothing."""

from dataclasses import replace

from sshcluster.base import threads
from sshcluster.base.model import Finding
from sshcluster.cluster.checks import head_address, host, limits, ports
from sshcluster.cluster.checks.node_facts import NodeFacts
from sshcluster.cluster.control import Control
from sshcluster.cluster.engine.node import Node
from sshcluster.cluster.facts.processes import Snapshot, take_snapshot, user_names
from sshcluster.cluster.launch import Installation, Launch, RunningHead, flags_in
from sshcluster.cluster.observe import ownership
from sshcluster.cluster.observe.rehearse import likely_address, read_environment, take_port
from sshcluster.config.ray_variables import CLUSTER_VARIABLE

ADDRESS_FLAG = "--node-ip-address"


def measure(
    control: Control,
    node: Node,
    running: RunningHead | None,
    setup_has_run: bool,
    installed: Installation,
) -> tuple[Launch, list[Finding]]:
    node.say("checking")
    observer = control.observer
    heads = running.address if running else likely_address(observer.head)
    environment = None
    findings: list[Finding] = []
    # Telling our processes from others' needs the port, which the rehearsal may have to find.
    looking = threads.background(lambda: observer.processes(node)) if observer.port else None
    if node not in installed.lacking:
        environment, findings = read_environment(node, heads, setup_has_run, installed.variables)
    if node.is_head:
        take_port(observer, environment)
    if node.is_head and running and environment:
        environment = replace(environment, token=running.token)
    for feature in control.features:
        findings += feature.check(node, environment, installed)
    seen = looking.result() if looking else observer.processes(node)
    current = node.runtime.current()
    others = ownership.other_clusters(seen.snapshot, observer.claim(node))
    is_replaced = current is not node.runtime.upcoming()
    findings += host.check_neighbours(node.name, others, node.cluster.name, is_replaced)
    on_host = seen.snapshot if current is node.host else take_snapshot(node.host)
    own_ports = {listener.port for listener in seen.snapshot.listeners_of(seen.ours)}
    taken_ports = {listener.port for listener in on_host.listeners}

    address = node.spec.address
    if (interface := node.spec.interface) and not address:
        address = head_address.on_interface(node.facts, interface)
        if address is None:
            findings.append(head_address.no_such_interface(node.name, node.facts, interface))
    added = {ADDRESS_FLAG: address} if address else {}
    measured = None
    if environment:
        if not address and (written := environment.flags.get(ADDRESS_FLAG)) is not None:
            address = next(iter(environment.resolved.get(written, ())), written)
        own_threads = sum(process.threads for process in seen.ours)
        measured = NodeFacts(
            node.name,
            node.is_head,
            node.facts,
            environment,
            added,
            node.spec.resources,
            ray_threads=own_threads,
            other_threads=sum(each.threads for each in seen.snapshot.processes) - own_threads,
            engine=node.spec.engine,
            auth_mode=node.cluster.auth_mode,
        )
        if environment.is_rays_python:
            added = _fitted(node, measured, observer.port or 0, taken_ports) | added
            measured = replace(measured, added_flags=flags_in(added))
    if address is not None:
        findings += head_address.check_node_address(node.name, address, node.facts)
    if observer.port or not node.is_head:
        findings += _check_ports(node, measured, observer.port or 0, on_host, own_ports)
    added |= installed.variables
    return Launch(measured, added, address, own_ports, taken_ports), findings


def _fitted(node: Node, measured: NodeFacts, ray_port: int, taken: set[int]) -> dict[str, str]:
    """The flags and variables that fit Ray to this host's limits and ports."""
    adjustments = list(limits.adjustments(measured))
    machine = measured.machine
    added = {each.name: each.value for each in adjustments}
    notes = [f"{each.name}={each.value} ({each.reason})" for each in adjustments]
    if 0 < machine.open_files_at_login < (machine.open_files or 0):
        notes.append(f"ulimit -n {machine.open_files} (raised from {machine.open_files_at_login})")
    node.record(adjustments=tuple(notes))
    if pinned := node.cluster.ports:
        added |= ports.pinned(measured, pinned[: len(pinned) - node.spec.reserved_ports])
        measured = replace(measured, added_flags=flags_in(added))
        node.record(open_ports=tuple(ports.to_open(measured, ray_port, pinned)))
    elif node.spec.shares_host:
        added |= ports.unshared(measured, ray_port, taken)
    return added


def _check_ports(
    node: Node, measured: NodeFacts | None, port: int, snapshot: Snapshot, own_ports: set[int]
) -> list[Finding]:
    measured = measured if measured and measured.environment.is_rays_python else None
    wanted = {*ports.fixed_ports(measured, port).values()} if measured else {port}
    foreign = [each for each in snapshot.listeners if each.port not in own_ports]
    uids = {each.uid for each in foreign if each.port in wanted}
    users = user_names(node.host, uids)
    holders = {}
    for listener in foreign:
        process = next((p for p in snapshot.processes if listener.inode in p.sockets), None)
        user = users.get(listener.uid, "another user")
        holders[listener.port] = f"{process or 'a process'} of {user}"
        if process and (cluster := process.env.get(CLUSTER_VARIABLE)):
            holders[listener.port] = f"the cluster {cluster.rpartition('@')[0]!r}"
    if measured:
        return list(ports.check_ports(measured, port, holders))
    if node.is_head and port in holders:
        return [ports.head_port_held(node.name, port, holders[port])]
    return []
