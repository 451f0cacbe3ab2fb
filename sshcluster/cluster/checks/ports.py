"""The ports that Ray will open on a node: are they free, apart, and enough?"""

import itertools
from collections.abc import Collection, Iterator, Mapping

from sshcluster.base.model import Finding
from sshcluster.cluster.checks.node_facts import NodeFacts
from sshcluster.cluster.facts.host import is_loopback

RAYLET_FLAGS = ("--node-manager-port", "--object-manager-port")
# Ray cannot start without these; without the others it only loses its dashboard or metrics.
_VITAL = ("--port", *RAYLET_FLAGS, "--runtime-env-agent-port")
_EVERY_NODE = (
    *RAYLET_FLAGS,
    "--dashboard-agent-grpc-port",
    "--dashboard-agent-listen-port",
    "--runtime-env-agent-port",
    "--metrics-export-port",
)
_CLIENT = "--ray-client-server-port"
_HEAD_ONLY = (_CLIENT, "--dashboard-grpc-port")
_HEAD_VARIABLES = ("DASHBOARD_METRIC_PORT", "AUTOSCALER_METRIC_PORT")
_WORKER_FLAGS = ("--min-worker-port", "--max-worker-port", "--worker-port-list")


def pinned(node: NodeFacts, ports: range) -> dict[str, str]:
    """Flags and variables that keep Ray inside a range. The user's own flags stand."""
    names = (*_EVERY_NODE, *_HEAD_ONLY, *_HEAD_VARIABLES)
    chosen = dict(zip(names, ports, strict=False))
    if not node.is_head:
        chosen = {name: chosen[name] for name in _EVERY_NODE}
    if not node.environment.has_dashboard:
        chosen.pop(_CLIENT, None)  # a minimal Ray refuses to start with it
    if not any(flag in node.flags for flag in _WORKER_FLAGS):
        chosen |= {"--min-worker-port": ports[len(names)], "--max-worker-port": ports[-1]}
    known = node.environment.known_flags or set(chosen) - {"--dashboard-grpc-port"}
    return {
        name: str(port)
        for name, port in chosen.items()
        if name not in node.flags and (name in known or name in _HEAD_VARIABLES)
    }


def unshared(node: NodeFacts, ray_port: int, taken: Collection[int]) -> dict[str, str]:
    """A free port for Ray Client, the one port of a head that Ray cannot pick by itself."""
    if not (node.is_head and node.environment.has_dashboard) or _CLIENT in node.flags:
        return {}
    return {_CLIENT: str(next(p for p in itertools.count(ray_port + 1) if p not in taken))}


def fixed_ports(node: NodeFacts, ray_port: int) -> dict[str, int]:
    """flag -> port, for each port that is not left to chance."""
    defaults = {"--dashboard-agent-listen-port": 52365} if node.environment.has_dashboard else {}
    if node.is_head and node.environment.has_dashboard:
        defaults[_CLIENT] = 10001
        if node.switch("--include-dashboard") is not False:
            defaults["--dashboard-port"] = 8265
    flags = (*_EVERY_NODE, *((*_HEAD_ONLY, "--dashboard-port") if node.is_head else ()))
    stated = {flag: node.number(flag) for flag in flags if flag in node.flags}
    ports = {"--port": ray_port if node.is_head else None, **defaults, **stated}
    return {flag: port for flag, port in ports.items() if port}


def worker_ports(node: NodeFacts) -> list[int] | range:
    """The range for Ray's worker processes. Empty where the system picks their ports."""
    if listed := node.flags.get("--worker-port-list"):
        return [int(port) for port in listed.split(",") if port.strip().isdecimal()]
    low = node.number("--min-worker-port")
    high = node.number("--max-worker-port")
    if low == 0:
        return range(0)
    return range(low or 10002, (19999 if high is None else high or 65535) + 1)


def describe(ports: list[int] | range) -> str:
    return f"{ports[0]}-{ports[-1]}" if isinstance(ports, range) else ",".join(map(str, ports))


def to_open(node: NodeFacts, ray_port: int, pinned_range: range) -> list[str]:
    """What a firewall has to let in on this node."""
    fixed = fixed_ports(node, ray_port)
    if is_loopback(node.flags.get("--dashboard-host", "localhost")):
        fixed.pop("--dashboard-port", None)
    own = sorted(port for port in fixed.values() if port not in pinned_range)
    workers = worker_ports(node)
    outside = [describe(workers)] if any(port not in pinned_range for port in workers) else []
    return [*map(str, own), *outside, describe(pinned_range)]


def head_port_held(host: str, port: int, holder: str) -> Finding:
    fix = "Stop that (a cluster: `down -n NAME`), or choose another port with --port and --address."
    return Finding("head-port", "error", (host,), f"port {port} is held by {holder}", fix)


def check_ports(node: NodeFacts, ray_port: int, holders: Mapping[int, str]) -> Iterator[Finding]:
    """`holders` says who, other than this cluster, listens on each port."""
    fixed = fixed_ports(node, ray_port)
    workers = worker_ports(node)
    for flag, port in fixed.items():
        if port in holders:
            message = f"port {port} is held by {holders[port]}"
            fix = f"Stop that, or choose another port with {flag}."
            if flag == "--port":
                yield head_port_held(node.name, port, holders[port])
            elif flag in _VITAL:
                yield node.error("port-held", message, fix)
            else:
                message += f", so the service behind {flag} will be missing"
                yield node.warning("port-held", message, fix)
        twin = next(other for other in fixed if fixed[other] == port)
        if port in workers or twin != flag:
            other = twin if twin != flag else f"the worker ports, {describe(workers)}"
            message = f"{flag}={port} collides with {other}"
            yield node.error("port-overlap", message, f"Give {flag} a port of its own.")
    needed = node.cpus + 2 if node.is_head else node.cpus  # drivers take some, ours among them
    if workers and (free := sum(port not in holders for port in workers)) < needed:
        message = f"{free} worker ports are free, and {node.cpus} CPUs need {needed} or more"
        yield node.warning("port-range", message, "Widen the range; ten ports a CPU is ample.")
