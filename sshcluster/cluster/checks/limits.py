"""Memory, threads, CPUs and open files: what Ray will need against what it may have.

An error is judged by the least that Ray was seen to use; a warning and our own sizing by a generous
figure. docs/checks.md says how these were measured.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass

from sshcluster.base.amounts import size
from sshcluster.base.model import STORE_RESOURCE, Finding
from sshcluster.cluster.checks.node_facts import NodeFacts

STORE = "--object-store-memory"
SMALLEST_STORE = 80_000_000
STORE_SHARE = 0.3  # Ray's own default
SLOW_STORE_LIMIT = 10_000_000_000  # Ray refuses to put a larger store on disk
RAYLET_SPACE = 250_000_000  # besides the store, which it maps twice
WORKER_SPACE = 1_000_000_000  # besides the store, with MALLOC_ARENA_MAX=2


@dataclass(frozen=True)
class Threads:
    head: int
    dashboard: int
    worker_node: int
    per_cpu: int

    def needed(self, is_head: bool, dashboard: bool, cpus: int) -> int:
        head = self.head + self.dashboard if dashboard else self.head
        return (head if is_head else self.worker_node) + self.per_cpu * cpus


LEAST_THREADS = Threads(head=110, dashboard=0, worker_node=60, per_cpu=20)
AMPLE_THREADS = Threads(head=230, dashboard=210, worker_node=120, per_cpu=30)


@dataclass(frozen=True)
class Adjustment:
    """Something that we set because the user did not. `name` is a flag or a variable."""

    name: str
    value: str
    reason: str


def adjustments(node: NodeFacts) -> Iterator[Adjustment]:
    machine = node.machine
    flags = node.flags
    memory = _memory(node)
    if machine.address_space and "MALLOC_ARENA_MAX" not in node.environment.variables:
        yield Adjustment("MALLOC_ARENA_MAX", "2", "saves a gigabyte of `ulimit -v` in each worker")
    store = node.number(STORE) or _fitting_store(node)
    if STORE not in flags and SMALLEST_STORE <= store < _default_store(node):
        limit = min(memory, machine.address_space or memory)
        yield Adjustment(STORE, str(store), f"fits the memory limit of {size(limit)}")
    if "--memory" not in flags and store < memory < machine.memory:
        reason = f"its cgroup or job allows {size(memory)}"
        yield Adjustment("--memory", str(memory - store), reason)
    room, _, limit_name = _thread_room(node)
    dashboard = _has_dashboard(node)
    if dashboard and not wants_dashboard(node) and _cpus_within(node, room, dashboard) < 1:
        dashboard = False
        yield Adjustment("--include-dashboard", "false", f"{limit_name} leaves no room for it")
    by_threads = _cpus_within(node, room, dashboard)
    cpus = max(1, min(_usable_cpus(node), by_threads))
    if node.stated("CPU") is None and cpus < machine.cores:
        cause = limit_name if by_threads < _usable_cpus(node) else "the cpuset or CPU quota"
        yield Adjustment("--num-cpus", str(cpus), f"{cause} allows no more of its {machine.cores}")


def check_limits(node: NodeFacts, cluster_cpus: int) -> Iterator[Finding]:
    yield from _check_store(node)
    yield from _check_threads(node)
    yield from _check_open_files(node, cluster_cpus)
    if (usable := _usable_cpus(node)) < min(node.cpus, node.machine.cores):
        message = f"Ray is told of {node.cpus} CPUs, but the cpuset or CPU quota allows {usable}"
        yield node.warning("cpus", message, f"Pass --num-cpus={usable}.")


def wants_dashboard(node: NodeFacts) -> bool:
    stated = node.switch("--include-dashboard")
    configured = "--dashboard-host" in node.flags or "--dashboard-port" in node.flags
    return node.is_head and (configured if stated is None else stated)


def _has_dashboard(node: NodeFacts) -> bool:
    off = node.switch("--include-dashboard") is False
    return node.is_head and node.environment.has_dashboard and not off


def _memory(node: NodeFacts) -> int:
    return min(node.machine.memory, node.machine.cgroup_memory or node.machine.memory)


def _default_store(node: NodeFacts) -> int:
    cap = max(SLOW_STORE_LIMIT, 0.95 * node.machine.shm)
    return int(min(STORE_SHARE * node.machine.free_memory, cap, 200e9))


def _fitting_store(node: NodeFacts) -> int:
    """Ray's default, or less where a limit that Ray does not look at asks for it."""
    space = node.machine.address_space or math.inf
    # A job's agent sets this to the job's share, and Ray reads it only from 2.38.
    cap = node.environment.variables.get("RAY_DEFAULT_OBJECT_STORE_MAX_MEMORY_BYTES", "")
    most = min(STORE_SHARE * min(_memory(node), space), (space - WORKER_SPACE) / 2)
    if cap.isdecimal():
        most = min(most, int(cap))
    return min(_default_store(node), max(SMALLEST_STORE, int(round(most, -6))))


def _check_store(node: NodeFacts) -> Iterator[Finding]:
    machine = node.machine
    stated = node.number(STORE)
    store = stated or _default_store(node)
    space = machine.address_space
    smaller = f"Pass {STORE}={_fitting_store(node)}"
    if STORE_RESOURCE in node.resources:  # it would overrule the flag
        smaller = f"Set this host's object_store_memory to {_fitting_store(node) >> 20}M"
    if space and space < (needed := 2 * store + RAYLET_SPACE):
        need = f"an object store of {size(store)} needs {size(needed)}"
        message = f"`ulimit -v` is {size(space)}, and {need}"
        raise_it = f"raise `ulimit -v` to {(needed + WORKER_SPACE) // 1024} or more."
        fix = f"{smaller}, or {raise_it}" if store > _fitting_store(node) else raise_it.capitalize()
        yield node.error("address-space", message, fix)
    elif space and space < (needed := store + WORKER_SPACE):
        message = f"`ulimit -v` is {size(space)}, and a worker may need {size(needed)}"
        yield node.warning("address-space", message, "Raise `ulimit -v`.")
    if store > _memory(node):
        what = "its cgroup or job allows" if _memory(node) < machine.memory else "it has"
        message = f"{what} {size(_memory(node))} of memory, and the object store is {size(store)}"
        yield node.error("memory", message, f"{smaller}.")
    # Ray's default follows the free memory, so we warn only of a large excess.
    elif machine.shm < (stated or store / 2) and "--plasma-directory" not in node.flags:
        message = f"/dev/shm has {size(machine.shm)}, and the object store is {size(store)}"
        gigabytes = math.ceil(store * 1.1e-9)
        fix = f"Enlarge it: mount -o remount,size={gigabytes}G /dev/shm (docker: --shm-size)."
        allows_disk = "RAY_OBJECT_STORE_ALLOW_SLOW_STORAGE" in node.environment.variables
        if store > SLOW_STORE_LIMIT and not allows_disk:
            yield node.error("shm", message, fix)
        else:
            yield node.warning("shm", f"{message}, so it goes to disk", fix)


def _usable_cpus(node: NodeFacts) -> int:
    machine = node.machine
    return max(1, int(min(machine.allowed_cores, machine.cpu_quota or machine.allowed_cores)))


def _thread_room(node: NodeFacts) -> tuple[float, int, str]:
    """How many threads Ray may have, how many others have, and the limit that says so."""
    machine = node.machine
    rooms = [(math.inf, 0, "")]
    if machine.threads:
        others = node.other_threads
        rooms.append((machine.threads - others, others, f"`ulimit -u` of {machine.threads}"))
    if machine.pids:
        most = machine.pids[0]
        others = max(0, machine.pids[-1] - node.ray_threads)
        rooms.append((most - others, others, f"its cgroup's pids.max of {most}"))
    return min(rooms)


def _cpus_within(node: NodeFacts, room: float, dashboard: bool) -> int:
    spare = min(room, 1e9) - AMPLE_THREADS.needed(node.is_head, dashboard, 0)
    return int(spare // AMPLE_THREADS.per_cpu)


def _check_threads(node: NodeFacts) -> Iterator[Finding]:
    room, others, limit_name = _thread_room(node)
    dashboard = _has_dashboard(node)
    ample = AMPLE_THREADS.needed(node.is_head, dashboard, node.cpus)
    if room >= ample:
        return
    flags = ""
    if (fitting := _cpus_within(node, room, dashboard)) >= 1:
        flags = f"--num-cpus={fitting}"
    elif (fitting := _cpus_within(node, room, False)) >= 1:
        flags = f"--num-cpus={min(fitting, node.cpus)} --include-dashboard=false"
    fix = f"Pass {flags}, or raise" if flags else "Raise"
    need = f"with {node.cpus} CPUs it needs about {ample}"
    message = f"{limit_name} leaves Ray {room:.0f} threads, and {need}"
    least = LEAST_THREADS.needed(node.is_head, dashboard, node.cpus)
    report = node.error if room < least else node.warning
    yield report("threads", message, f"{fix} the limit to {ample + others}.")


def _check_open_files(node: NodeFacts, cluster_cpus: int) -> Iterator[Finding]:
    limit = node.machine.open_files
    # Every worker process in the cluster connects to the GCS, and may connect to any other.
    ample = 256 + (4 if node.is_head else 2) * cluster_cpus
    if limit and limit < ample:
        message = (
            f"`ulimit -n` is {limit}, and a cluster of {cluster_cpus} CPUs needs about {ample}"
        )
        fix = (
            "Raise it where it is set: your commands, "
            "or `* hard nofile 65536` in /etc/security/limits.conf."
        )
        report = node.error if limit < 50 + 2 * node.cpus else node.warning
        yield report("open-files", message, fix)
