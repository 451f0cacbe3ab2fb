"""One NCCL_SOCKET_IFNAME for all nodes, since vLLM copies its driver's over each worker's."""

from collections.abc import Collection, Iterator, Mapping
from dataclasses import replace

from sshcluster.base.model import Finding
from sshcluster.cluster.engine.node import Node
from sshcluster.cluster.launch import Launch, RunningHead

_OWN = "SSHCLUSTER_INTERFACE"
_ALL = "SSHCLUSTER_NCCL_INTERFACES"
_STOP_COPYING = (
    'For vLLM, put ["NCCL_SOCKET_IFNAME"] in ~/.config/vllm/ray_non_carry_over_env_vars.json on '
    "each node."
)


def with_interfaces(
    launches: Mapping[Node, Launch], running: RunningHead | None
) -> dict[Node, Launch]:
    """NCCL uses those of the listed interfaces that a host has, in the host's order."""
    heads = running.variables.get(_ALL, running.variables.get(_OWN, "")) if running else ""
    names = {launch.added.get(_OWN, "") for launch in launches.values()} | {*heads.split(",")}
    names.discard("")
    changed = dict(launches)
    for node, launch in launches.items():
        if not (own := launch.added.get(_OWN)):
            continue
        wrong = names.intersection(node.facts.addresses.values()) - {own}
        value = ",".join(sorted(names - wrong))
        if node.cluster.pool and node.cluster.pool.gpus and not _has_gpus(launch):
            value = ""  # a queue's interfaces are not known yet, and this node needs none
        changed[node] = replace(launch, added={**launch.added, _ALL: value})
        if _has_gpus(launch):
            node.check(_check(node.name, own, wrong, heads))
    return changed


def _has_gpus(launch: Launch) -> bool:
    return bool(launch.measured and launch.measured.machine.gpus)


def _check(host: str, own: str, wrong: Collection[str], heads: str) -> Iterator[Finding]:
    if wrong:
        message = (
            f"no NCCL_SOCKET_IFNAME fits all nodes: here the cluster is on {own}, and "
            f"{min(wrong)}, which other nodes use, is another network"
        )
        yield Finding("nccl", "warning", (host,), message, _STOP_COPYING)
    elif heads and own not in heads.split(","):
        message = f"the NCCL_SOCKET_IFNAME of the running nodes lacks its interface, {own}"
        fix = "vLLM copies that value from node to node. `sshcluster up` gives all the same one."
        yield Finding("nccl", "warning", (host,), message, fix)
