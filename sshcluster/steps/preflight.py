"""Gathers what the checks need, and runs them all. Nothing here changes a host."""

from collections.abc import Iterator, Sequence
from itertools import chain

from sshcluster.checks import auth, disk, head_address, host, installation, limits, network, ports
from sshcluster.checks.subject import Subject
from sshcluster.cluster.node import Node
from sshcluster.cluster.reachability import check_reachability
from sshcluster.cluster.rehearse import read_environment
from sshcluster.cluster.session import Session
from sshcluster.model import Finding, RetryPolicy, State
from sshcluster.observe import ownership
from sshcluster.probes.disk import Disk, read_disk
from sshcluster.probes.processes import Snapshot, take_snapshot, user_names

STEP = "pre-flight"
_BLOCKED = ("head-reachable", "raylet-ports", "worker-ports", "between-workers")


def preflight(
    session: Session, nodes: Sequence[Node], setup_has_run: bool, retry: RetryPolicy | None = None
) -> None:
    """Marks each node ready or failed, and settles the flags that we add to its start.

    A host that reboots or drops off for a moment looks like a firewall, so where we may retry, such
    a finding stands only once it has been seen twice running.
    """
    mark, addresses = session.mark(), (session.head_address, session.head.address)
    before: set[tuple[str, ...]] = set()
    for tries_left in range((retry or session.spec.retry).attempts - 1, -1, -1):
        _check_all(session, nodes, setup_has_run, retry)
        found = session.findings_since(mark)
        blocked = {(each.check, *each.hosts) for each in found if each.check in _BLOCKED}
        if not (tries_left and blocked - before):
            return
        before = blocked
        session.rewind(mark, nodes)
        session.head_address, session.head.address = addresses


def _check_all(
    session: Session, nodes: Sequence[Node], setup_has_run: bool, retry: RetryPolicy | None
) -> None:
    measured = session.step(STEP, nodes, lambda node: _measure(session, node, setup_has_run), retry)
    _check_distinct(session, measured)
    subjects = {node: node.subject for node in measured if node.subject}
    head = subjects.get(session.head)
    cluster_cpus = sum(subject.cpus for subject in subjects.values())
    disks: list[tuple[Subject, Disk]] = []

    def judge(node: Node) -> None:
        subject, shell = subjects[node], node.runtime.upcoming()
        assert shell is not None
        folder = disk.temp_dir(subject, head)
        node.temp_dir = folder
        if subject.environment.is_rays and (
            found := read_disk(shell, subject.environment, folder, node.timeouts.probe)
        ):
            disks.append((subject, found))
            session.check(node, disk.check_disk(subject, found))
        session.check(node, _findings(subject, head, cluster_cpus))

    session.step(STEP, subjects, judge, retry)
    by_name = {node.name: node for node in nodes}
    for subject, finding in disk.check_sharing(disks):
        session.check(by_name[subject.name], [finding])
    if session.head in measured and session.ray_port:
        check_reachability(session, [node for node in measured if not node.is_head], retry)
    for node, subject in subjects.items() if session.head_address else ():
        session.check(node, network.check_proxy(subject, session.head_address or ""))
    for node in nodes:
        if not node.failed and not node.is_joined:
            node.update(state=State.READY)
            node.say("ready")


def _findings(node: Subject, head: Subject | None, cluster_cpus: int) -> Iterator[Finding]:
    yield from chain(host.check_logind(node), network.check_localhost(node))
    if head and head is not node:
        yield from host.check_clock(node, head)
    if not node.environment.is_rays:
        return
    yield from chain(
        installation.check_ray(node),
        limits.check_limits(node, cluster_cpus),
        host.check_gpus(node),
        auth.check_tls_files(node),
    )
    if head and head is not node and head.environment.is_rays:
        yield from chain(installation.check_versions(node, head), auth.check_agreement(node, head))


def _measure(session: Session, node: Node, setup_has_run: bool) -> None:
    node.say("checking")
    assert node.facts is not None
    findings = read_environment(session, node, setup_has_run)
    snapshot, ours = session.observe(node)
    node.ray_threads = sum(process.threads for process in ours)
    node.other_threads = sum(process.threads for process in snapshot.processes) - node.ray_threads
    node.own_ports = {listener.port for listener in snapshot.listeners_of(ours)}
    current = node.runtime.current()
    others = ownership.other_clusters(snapshot, session.claim(node))
    replaced = current is not node.runtime.upcoming()
    findings += host.check_neighbours(node.name, others, session.spec.name, replaced)
    if current is not node.host:
        snapshot = take_snapshot(node.host, node.timeouts.probe)
    node.taken_ports = {listener.port for listener in snapshot.listeners}
    if node.spec.interface and not node.address:
        node.address = head_address.on_interface(node.facts, node.spec.interface)
        if node.address is None:
            findings.append(
                head_address.no_such_interface(node.name, node.facts, node.spec.interface)
            )
    if (pinned := node.pinned_address) is not None:
        findings += head_address.check_node_address(node.name, pinned, node.facts)
    if node.environment and node.environment.is_rays:
        _adjust(session, node)
    if session.ray_port or not node.is_head:
        findings += _check_ports(session, node, snapshot)
    session.check(node, findings)


def _adjust(session: Session, node: Node) -> None:
    """Prevent what can be prevented, and say so."""
    node.added = {}
    assert node.subject is not None
    notes = []
    for adjustment in list(limits.adjustments(node.subject)):
        node.added[adjustment.name] = adjustment.value
        notes.append(f"{adjustment.name}={adjustment.value} ({adjustment.reason})")
    machine = node.subject.machine
    if 0 < machine.open_files_at_login < (machine.open_files or 0):
        notes.append(f"ulimit -n {machine.open_files} (raised from {machine.open_files_at_login})")
    node.update(adjustments=tuple(notes))
    if session.spec.ports:
        node.added |= ports.pinned(node.subject, session.spec.ports)
        needed = ports.to_open(node.subject, session.ray_port or 0, session.spec.ports)
        node.update(open_ports=tuple(needed))
    elif node.spec.shares_host:
        node.added |= ports.unshared(node.subject, session.ray_port or 0, node.taken_ports)


def _check_ports(session: Session, node: Node, snapshot: Snapshot) -> list[Finding]:
    port = session.ray_port or 0
    subject = node.subject if node.environment and node.environment.is_rays else None
    wanted = {*ports.fixed_ports(subject, port).values()} if subject else {port * node.is_head}
    foreign = [each for each in snapshot.listeners if each.port not in node.own_ports]
    users = user_names(
        node.host, {each.uid for each in foreign if each.port in wanted}, node.timeouts.probe
    )
    holders = {}
    for listener in foreign:
        process = next((p for p in snapshot.processes if listener.inode in p.sockets), None)
        holders[listener.port] = (
            f"{process or 'a process'} of {users.get(listener.uid, 'another user')}"
        )
        if process and (cluster := process.env.get(ownership.CLUSTER_VARIABLE)):
            holders[listener.port] = f"the cluster {cluster.rpartition('@')[0]!r}"
    if subject:
        return list(ports.check_ports(subject, port, holders))
    return (
        [ports.head_port_held(node.name, port, holders[port])]
        if node.is_head and port in holders
        else []
    )


def _check_distinct(session: Session, nodes: Sequence[Node]) -> None:
    seen: dict[tuple[str, str | None], Node] = {}
    for node in (node for node in nodes if not node.spec.shares_host):
        assert node.facts is not None
        first = seen.setdefault((node.facts.network, node.pinned_address), node)
        if first is not node:
            message = f"it is the same machine as {first.name}"
            session.check(
                node,
                [Finding("same-host", "error", (node.name,), message, "List each machine once.")],
            )
