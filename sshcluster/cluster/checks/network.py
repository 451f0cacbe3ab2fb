"""Names, proxies and firewalls."""

import itertools
from collections.abc import Iterator, Mapping, Sequence
from typing import TypeVar

from sshcluster.base.model import Finding
from sshcluster.cluster.checks.node_facts import NodeFacts, is_true

N = TypeVar("N")

ALL_PAIRS_UP_TO = 12
_PROXIES = ("grpc_proxy", "https_proxy", "http_proxy", "HTTPS_PROXY", "HTTP_PROXY")


def pairs_to_try(nodes: Sequence[N], most: int = ALL_PAIRS_UP_TO) -> list[tuple[N, N]]:
    """Every pair in both directions, or a ring where that would be too many."""
    if len(nodes) <= most:
        return list(itertools.permutations(nodes, 2))
    return list(zip(nodes, [*nodes[1:], nodes[0]], strict=True))


def check_localhost(node: NodeFacts) -> Iterator[Finding]:
    if not node.environment.resolved.get("localhost"):
        message = "`localhost` does not resolve, and Ray's agents and tools use that name"
        fix = "Add the line `127.0.0.1 localhost` to /etc/hosts."
        yield node.warning("localhost", message, fix)


def check_proxy(node: NodeFacts, head_address: str) -> Iterator[Finding]:
    variables = node.environment.variables
    proxy = next((name for name in _PROXIES if name in variables), None)
    no_proxy = variables.get("no_proxy") or variables.get("NO_PROXY") or ""
    exempt = no_proxy.replace(" ", "").split(",")
    if proxy is None or {"*", head_address}.intersection(exempt):
        return
    fix = f"Add {head_address}, the workers' addresses and 127.0.0.1 to no_proxy."
    if is_true(variables.get("RAY_grpc_enable_http_proxy", "")):
        message = f"RAY_grpc_enable_http_proxy sends Ray's own traffic to {proxy}"
        yield node.error("proxy", message, f"Unset it. Or: {fix}")
    else:
        message = f"{proxy} is set, so `ray job` and other HTTP calls to the head go to the proxy"
        yield node.warning("proxy", message, fix)


def blocked_ports(
    host: str, way: str, worker_range: str | None, address: str, outcomes: Mapping[int, str]
) -> Finding:
    """`way` is one of WAYS, or else names the workers that cannot connect to this one.

    `worker_range` is None where it is the raylet that is cut off.
    """
    message, where = WAYS.get(
        way, (f"{way} cannot connect to its", "on this host, from all workers,")
    )
    what = f"worker ports ({worker_range})" if worker_range else "raylet"
    ports = f"ports {worker_range}" if worker_range else "the raylet's ports"
    fix = (
        f"Allow TCP {where} to {ports}. With `ports: 20000-20999` under provider.sshcluster, "
        "one range covers all that Ray opens."
    )
    check = "worker-ports" if worker_range else "raylet-ports"
    if way not in WAYS:
        check = "between-workers"
    evidence = tuple(f"{address} port {port}: {why}" for port, why in sorted(outcomes.items()))
    return Finding(check, "error", (host,), f"{message} {what}", fix, output=evidence)


WAYS = {
    "to head": ("it cannot connect to the head's", "on the head, from the workers,"),
    "from head": ("the head cannot connect back to its", "on this host, from the head,"),
}
