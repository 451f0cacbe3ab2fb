"""The hosts of the scheduler's job that we are running in, reached through our agents there."""

from collections.abc import Sequence

from sshcluster.base.model import ClusterSpec, NodeSpec
from sshcluster.cluster.engine.reporter import Reporter
from sshcluster.cluster.schedulers.allocation import Agents, Allocation
from sshcluster.cluster.sources.base import NodeSource
from sshcluster.config.shared_host import in_allocation
from sshcluster.remote.link import Link

_LAUNCH_SECONDS = 50


class JobSource(NodeSource):
    def __init__(self, agents: Agents, spec: ClusterSpec, reporter: Reporter) -> None:
        super().__init__(spec, reporter)
        self._agents = agents

    def open_link(self, node: NodeSpec) -> Link:
        return self._agents.connect(node)


def fit(
    spec: ClusterSpec, allocation: Allocation, agents: Agents, flags: Sequence[str]
) -> ClusterSpec:
    """A host whose agent is missing gets made-up figures, and fails when `up` connects to it."""
    agents.wait(_LAUNCH_SECONDS)
    about = {host: link.about for host, link in agents.links.items()}
    shares = {host: (cpus, about[host].get("gpus", 0)) for host, cpus in allocation.cpus.items()}
    ports = about[spec.head.name].get("free_ports", range(1, 5))
    return in_allocation(spec, shares, ports, agents.temp, flags)
