"""Which address the head should go by, and whether the workers will find it there."""

from collections.abc import Iterator, Sequence

from sshcluster.base.model import Finding
from sshcluster.cluster.facts.host import HostFacts, is_loopback
from sshcluster.cluster.facts.ray_environment import Environment
from sshcluster.config.hosts import is_address, split_address

MEANS_ITSELF = "that address means this worker itself"


def candidates(head: HostFacts, preferred: Sequence[str]) -> list[str]:
    """The head's addresses, likeliest first. A name that means 127.0.1.1 is no help to a worker."""
    likely = [*preferred, *head.head_addresses, head.ssh_address or ""]
    own = sorted(head.addresses, key=lambda address: ":" in address)
    usable = [a for a in [*likely, *own] if a in head.addresses and not is_loopback(a)]
    return list(dict.fromkeys(usable))


def choose(addresses: Sequence[str], open_to: Sequence[set[str]]) -> str:
    """The first address among those that the most workers reach."""
    return max(addresses, key=lambda address: sum(address in found for found in open_to))


def is_own(address: str, host: HostFacts) -> bool:
    return address in host.addresses or is_loopback(address)


def on_interface(host: HostFacts, interface: str) -> str | None:
    found = [address for address, name in host.addresses.items() if name == interface]
    return min(found, key=lambda address: ":" in address, default=None)


def no_such_interface(host: str, facts: HostFacts, interface: str) -> Finding:
    fix = f"Use one of its interfaces: {', '.join(dict.fromkeys(facts.addresses.values()))}."
    return Finding("node-address", "error", (host,), f"it has no address on {interface}", fix)


def check_node_address(host: str, address: str, facts: HostFacts) -> Iterator[Finding]:
    if not is_own(address, facts):
        own = ", ".join(a for a in facts.addresses if not is_loopback(a))
        given = address or "(empty)"
        message = f"Ray is told to use the address {given}, which this host does not have"
        yield Finding("node-address", "error", (host,), message, f"Use one of its own: {own}.")


def check_worker_target(
    host: str, environment: Environment, heads: set[str], port: int
) -> Iterator[Finding]:
    """Ray would wait a quarter of an hour on an address that is not the head's."""
    written = environment.address
    name, written_port = split_address(written or "")
    meant = {name} if is_address(name) else set(environment.resolved.get(name, ()))
    if not written or written == "auto":
        problem = "its `ray start` is not given the head's --address"
    elif not meant:
        problem = f"--address={written} does not resolve on this host"
    elif not meant & heads:
        problem = f"--address={written} is not an address of the head"
    elif written_port != port:
        problem = f"--address={written} does not name the head's port, {port}"
    else:
        return
    fix = f"In worker_start_ray_commands, write --address=$RAY_HEAD_IP:{port}."
    yield Finding("head-address", "error", (host,), problem, fix)


def unreachable_head(host: str, address: str, port: int, outcome: str) -> Finding:
    message = f"it cannot connect to the head at {address}, port {port} ({outcome})"
    fix = (
        f"Open TCP port {port} on the head to the workers, or set the head's `address` under "
        "provider.sshcluster.hosts to one that they can reach."
    )
    if outcome == MEANS_ITSELF:
        fix = "Drop the head's --node-ip-address, or give it an address on the workers' network."
    return Finding("head-reachable", "error", (host,), message, fix)
