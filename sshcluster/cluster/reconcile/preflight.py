"""Measures the nodes and runs every check. Nothing here changes a host."""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace

from sshcluster.base.model import Finding, State
from sshcluster.cluster.checks import auth, disk, network
from sshcluster.cluster.checks.preflight import check_node
from sshcluster.cluster.control import Control
from sshcluster.cluster.engine.node import Node
from sshcluster.cluster.engine.parallel import on_each
from sshcluster.cluster.facts.ray_environment import Disk, read_disk
from sshcluster.cluster.launch import Installation, Launch, RunningHead
from sshcluster.cluster.reconcile.measure import ADDRESS_FLAG, measure
from sshcluster.cluster.reconcile.reachability import STEP, try_connections
from sshcluster.config.hosts import is_address, split_address


def preflight(
    control: Control,
    nodes: Sequence[Node],
    installed: Installation,
    running: RunningHead | None = None,
    setup_has_run: bool = True,
) -> dict[Node, Launch]:
    """How to start each node that has passed.

    A running head that is not among the nodes is measured for comparison, and its faults only warn.
    """
    observer = control.observer
    head = control.head
    found = defaultdict[Node, list[Finding]](list)
    beside = [head] if running and head not in nodes else []

    def check(node: Node, findings: Iterable[Finding]) -> None:
        found[node] += node.check(findings, is_optional=node in beside)

    def measure_one(node: Node) -> Launch:
        launch, findings = measure(control, node, running, setup_has_run, installed)
        check(node, findings)
        return launch

    launches = on_each([*beside, *nodes], STEP, measure_one, optional=beside)
    measured_nodes = {node: launch.measured for node, launch in launches.items() if launch.measured}
    cluster_cpus = sum(measured.cpus for measured in measured_nodes.values())
    disks: dict[Node, Disk] = {}

    def compare(node: Node) -> Launch:
        if (measured := measured_nodes.get(node)) is None:
            return launches[node]
        folder = disk.temp_dir(measured, measured_nodes.get(head))
        environment = measured.environment
        if environment.is_rays_python and (
            seen := read_disk(node.upcoming_shell(), environment, folder)
        ):
            disks[node] = seen
            check(node, disk.check_disk(measured, seen))
        check(node, check_node(measured, measured_nodes.get(head), cluster_cpus))
        return replace(launches[node], temp_dir=folder)

    launches = on_each(launches, STEP, compare, optional=beside)
    by_name = {node.name: node for node in launches}
    for measured, finding in disk.check_sharing(
        [(measured_nodes[n], seen) for n, seen in disks.items()]
    ):
        check(by_name[measured.name], [finding])
    machines: dict[tuple[str, str | None], Node] = {}
    for node in (node for node in launches if not node.spec.shares_host):
        first = machines.setdefault((node.facts.network, launches[node].address), node)
        if first is not node:
            message = f"it is the same machine as {first.name}"
            fix = "List each machine once."
            check(node, [Finding("same-host", "error", (node.name,), message, fix)])
    has_wrong_address = any(each.check == "node-address" for each in found[head])
    if head in launches and observer.port and not has_wrong_address:
        paths = try_connections(observer, launches, running)
        launches = {node: launches[node] for node in paths.addresses}
        for node in launches:
            check(node, paths.findings[node])
        chosen = paths.addresses.get(head)
        for node in (node for node in launches if node in measured_nodes and chosen):
            check(node, network.check_proxy(measured_nodes[node], chosen or ""))
            aliases = _names_for_the_head(launches) if node is head else ()
            for name in filter(None, [paths.addresses[node], *aliases]):
                check(node, auth.check_certificate(measured_nodes[node], name))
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
