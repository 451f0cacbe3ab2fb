"""The checks that pre-flight runs on each node, once all of them have been measured."""

from collections.abc import Iterator

from sshcluster.base.model import Finding
from sshcluster.cluster.checks import auth, host, installation, limits, network
from sshcluster.cluster.checks.node_facts import NodeFacts


def check_node(node: NodeFacts, head: NodeFacts | None, cluster_cpus: int) -> Iterator[Finding]:
    head = None if node.is_head else head
    yield from host.check_logind(node)
    yield from network.check_localhost(node)
    if head:
        yield from host.check_clock(node, head)
    if not node.environment.is_rays_python:
        return
    yield from installation.check_ray(node)
    yield from limits.check_limits(node, cluster_cpus)
    yield from host.check_gpus(node)
    yield from auth.check_open(node, head)
    yield from auth.check_tls_files(node)
    if head and head.environment.is_rays_python:
        yield from installation.check_versions(node, head)
        yield from auth.check_agreement(node, head)
