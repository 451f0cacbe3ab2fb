"""Measures the nodes and runs every check. Nothing here changes a host."""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace

from sshcluster.base.model import Finding, State
from sshcluster.cluster.checks import auth, disk, network
from sshcluster.cluster.checks.preflight import check_node
from sshcluster.cluster.engine.node import Node
from sshcluster.cluster.engine.parallel import on_each
from sshcluster.cluster.facts.ray_environment import Disk, read_disk
from sshcluster.cluster.observe.observer import Observer
from sshcluster.cluster.reconcile.launch import Head, Launch, Shipped
from sshcluster.cluster.reconcile.measure import ADDRESS_FLAG, measure
from sshcluster.cluster.reconcile.reachability import STEP, try_connections
from sshcluster.config.hosts import is_address, split_address


def preflight(
    observer: Observer,
    nodes: Sequence[Node],
    shipped: Shipped,
    running: Head | None = None,
    setup_has_run: bool = True,
) -> dict[Node, Launch]:
    """How to start each node that has passed.

    A running head that is not among the nodes is measured for comparison, and its faults only warn.
    """
    head, found = observer.head, defaultdict[Node, list[Finding]](list)
    beside = [head] if running and head not in nodes else []

    def check(node: Node, findings: Iterable[Finding]) -> None:
        found[node] += node.check(findings, is_optional=node in beside)

    def measure_one(node: Node) -> Launch:
        launch, findings = measure(observer, node, running, setup_has_run, shipped)
        check(node, findings)
        return launch

    launches = on_each([*beside, *nodes], STEP, measure_one, optional=beside)
    subjects = {node: launch.subject for node, launch in launches.items() if launch.subject}
    cluster_cpus = sum(subject.cpus for subject in subjects.values())
    disks: dict[Node, Disk] = {}

    def compare(node: Node) -> Launch:
        if (subject := subjects.get(node)) is None:
            return launches[node]
        folder, environment = disk.temp_dir(subject, subjects.get(head)), subject.environment
        if environment.is_rays and (seen := read_disk(node.upcoming_shell(), environment, folder)):
            disks[node] = seen
            check(node, disk.check_disk(subject, seen))
        check(node, check_node(subject, subjects.get(head), cluster_cpus))
        return replace(launches[node], temp_dir=folder)

    launches = on_each(launches, STEP, compare, optional=beside)
    by_name = {node.name: node for node in launches}
    for subject, finding in disk.check_sharing([(subjects[n], seen) for n, seen in disks.items()]):
        check(by_name[subject.name], [finding])
    machines: dict[tuple[str, str | None], Node] = {}
    for node in (node for node in launches if not node.spec.shares_host):
        first = machines.setdefault((node.facts.network, launches[node].address), node)
        if first is not node:
            message, fix = f"it is the same machine as {first.name}", "List each machine once."
            check(node, [Finding("same-host", "error", (node.name,), message, fix)])
    has_wrong_address = any(each.check == "node-address" for each in found[head])
    if head in launches and observer.port and not has_wrong_address:
        paths = try_connections(observer, launches, running)
        launches = {node: launches[node] for node in paths.addresses}
        for node in launches:
            check(node, paths.findings[node])
        chosen = paths.addresses.get(head)
        for node in (node for node in launches if node in subjects and chosen):
            check(node, network.check_proxy(subjects[node], chosen or ""))
            aliases = _names_for_the_head(launches) if node is head else ()
            for name in filter(None, [paths.addresses[node], *aliases]):
                check(node, auth.check_certificate(subjects[node], name))
        if chosen and launches[head].address is None:
            added = {**launches[head].added, ADDRESS_FLAG: chosen}
            launches[head] = replace(launches[head], added=added, address=chosen)
        for node, address in paths.addresses.items():
            if interface := node.facts.addresses.get(address or ""):
                own = {"SSHCLUSTER_ADDRESS": address or "", "SSHCLUSTER_INTERFACE": interface}
                launches[node] = replace(launches[node], added={**launches[node].added, **own})

    passed = [node for node in launches if all(each.severity != "error" for each in found[node])]
    for node in (node for node in passed if node not in beside):
        node.record(state=State.READY)
        node.say("ready")
    return {node: replace(launches[node], warnings=found[node]) for node in passed}


def _names_for_the_head(launches: Mapping[Node, Launch]) -> set[str]:
    workers = (launch.environment for node, launch in launches.items() if not node.is_head)
    written = {split_address(each.address or "")[0] for each in workers if each}
    return {name for name in written if name and not is_address(name)}
