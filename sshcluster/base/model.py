"""Frozen values: what a cluster file asks for, and what a command reports."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field, replace
from enum import Enum
from typing import Literal

from sshcluster.base import paths

Role = Literal["head", "worker"]
Severity = Literal["error", "warning"]

STORE_RESOURCE = "object_store_memory"  # among the resources, Ray takes it as the store's size


@dataclass(frozen=True)
class Finding:
    """Something wrong. The message leaves the host out, so that alike hosts fold into one."""

    check: str
    severity: Severity
    hosts: tuple[str, ...]
    message: str
    fix: str
    step: str = ""
    output: tuple[str, ...] = ()


def fold(findings: Iterable[Finding]) -> tuple[Finding, ...]:
    """Merge findings that differ only in their hosts; errors come first."""
    folded: dict[Finding, Finding] = {}
    for finding in findings:
        key = replace(finding, hosts=(), output=())
        first = folded.get(key, finding)
        folded[key] = replace(first, hosts=tuple(dict.fromkeys(first.hosts + finding.hosts)))
    return tuple(sorted(folded.values(), key=lambda finding: finding.severity))


@dataclass(frozen=True)
class Login:
    """How to reach a host. What is None is left to the user's ssh settings."""

    host: str
    user: str | None = None
    port: int | None = None
    key: str | None = None
    jump: str | None = None
    proxy_command: str | None = None

    def __str__(self) -> str:
        host = f"[{self.host}]" if ":" in self.host and self.port else self.host
        return (
            (f"{self.user}@" if self.user else "") + host + (f":{self.port}" if self.port else "")
        )


@dataclass(frozen=True)
class Container:
    engine: Literal["docker", "podman"]
    name: str
    image: str
    run_options: tuple[str, ...]
    pull: bool
    detect_gpus: bool
    size_shm: bool


@dataclass(frozen=True)
class Mount:
    source: str
    target: str


@dataclass(frozen=True)
class NodeSpec:
    name: str  # the host, with its port only where two nodes share a host
    role: Role
    login: Login
    initialization: tuple[str, ...]
    setup: tuple[str, ...]
    start: tuple[str, ...]
    container: Container | None = None
    address: str | None = None
    interface: str | None = None
    activate: str | None = None
    env: Mapping[str, str] = field(default_factory=dict)
    resources: Mapping[str, float] = field(default_factory=dict)
    labels: Mapping[str, str] = field(default_factory=dict)
    waived: frozenset[str] = frozenset()
    shares_host: bool = False  # it is one job of several on its machine
    start_hooks: tuple[str, ...] = ()  # shell that runs on the node ahead of each start command
    reserved_ports: int = 0  # how many at the end of the pinned range are not for Ray

    @property
    def engine(self) -> str | None:
        return self.container.engine if self.container else None


@dataclass(frozen=True)
class PoolSpec:
    """Workers from a queue. Times are in seconds, and sizes in bytes."""

    type: Literal["slurm", "sge"]
    workers: int
    walltime: int
    overlap: int  # how long before a job ends its successor is submitted
    template: NodeSpec
    submit_host: NodeSpec | None  # None for the head
    cpus: int = 1
    gpus: int = 0
    memory: int = 0
    queue: str = ""
    parallel_environment: str = "smp"
    directives: tuple[str, ...] = ()
    poll: float = 30


@dataclass(frozen=True)
class EnvironmentSpec:
    """The Python and the packages that we put on every node."""

    lock: str  # this and the next three are paths on the operator's machine
    requirements: str | None = None
    project: str | None = None
    conda: str | None = None
    extras: tuple[str, ...] = ()  # of the project
    packages: tuple[str, ...] = ()
    python: str | None = None
    cuda: str | None = None  # the newest that the nodes' drivers support, if the user says so
    path: str = paths.ENVIRONMENTS  # on the nodes
    owner: str = ""  # this cluster's name in that folder, which other clusters may share


@dataclass(frozen=True)
class DataEntry:
    source: str  # as it is written
    kind: Literal["local", "host", "model", "dataset"]
    location: str  # a full path, or a repository on the hub
    host: str = ""  # that it lies on
    revision: str = ""
    name: str = ""  # the path that a job finds it at, if the user has chosen one
    include: tuple[str, ...] = ()
    exclude: tuple[str, ...] = ()
    hosts: tuple[str, ...] = ()  # those that need it; empty for all

    @property
    def is_on_hub(self) -> bool:
        return self.kind in ("model", "dataset")


@dataclass(frozen=True)
class DataSpec:
    entries: tuple[DataEntry, ...] = ()
    path: str = paths.DATA  # on the nodes
    owner: str = ""  # this cluster's name in that folder
    lock: str = ""  # on the operator's machine


@dataclass(frozen=True)
class RetryPolicy:
    attempts: int = 4
    backoff: float = 1
    max_backoff: float = 15
    jitter: float = 1
    deadline: float = 45


@dataclass(frozen=True)
class Timeouts:
    connect: float = 10
    silence: float = 15
    probe: float = 60
    setup: float = 3600
    start: float = 120
    join: float = 40
    drain: float = 60
    queue: float = 600


@dataclass(frozen=True)
class WatchPolicy:
    interval: float = 3
    backoff: float = 5
    restarts: int = 8
    window: float = 3600
    restart_head: bool = False
    on_event: str | None = None


@dataclass(frozen=True)
class SshOptions:
    transport: Literal["auto", "paramiko", "openssh"] = "auto"
    config_file: str | None = None
    for_terminal: bool = False  # forces the system's ssh, since paramiko gives no terminal


@dataclass(frozen=True)
class ClusterSpec:
    name: str
    identity: str  # marks this cluster's processes on the nodes
    head: NodeSpec
    head_name: str  # what the workers call the head; its login may use an outside address
    workers: tuple[NodeSpec, ...]
    pool: PoolSpec | None
    environment: EnvironmentSpec | None
    storage: str | None  # a folder on the head
    gpus: Literal["free", "all"]
    keep_alive: bool
    on_event: str | None  # run by the head's keeper
    min_workers: int  # of those listed and the pool's together
    max_workers: int  # of those listed
    ray_port: int | None  # None when a variable on the head decides
    ports: range | None  # where every other port is pinned
    waived: frozenset[str]
    auth_mode: Literal["token", "disabled"] | None
    mounts: tuple[Mount, ...]
    synced_files: tuple[str, ...]
    rsync_exclude: tuple[str, ...]
    rsync_filter: tuple[str, ...]
    no_restart: bool
    ssh: SshOptions
    retry: RetryPolicy
    timeouts: Timeouts
    watch: WatchPolicy
    log_budget: int  # bytes on each node
    warnings: tuple[Finding, ...]
    data: DataSpec = DataSpec()
    tls: bool = False  # for Ray's own traffic

    @property
    def nodes(self) -> tuple[NodeSpec, ...]:
        return (self.head, *self.workers)

    @property
    def wanted_workers(self) -> int:
        return self.max_workers + (self.pool.workers if self.pool else 0)

    @property
    def transfer_ports(self) -> list[int]:
        """Ten near the end of the pinned range, whose very last may be reserved."""
        return list((self.ports or range(0))[-2:-12:-1])

    def with_each_node(self, change: Callable[[NodeSpec], NodeSpec]) -> "ClusterSpec":
        """A copy with every node changed, the template for a queue's workers included."""
        pool = self.pool and replace(self.pool, template=change(self.pool.template))
        workers = tuple(map(change, self.workers))
        return replace(self, head=change(self.head), workers=workers, pool=pool)


class State(str, Enum):
    UNKNOWN = "unknown"  # not reached, or cut off in the middle of a change
    UNTOUCHED = "untouched"  # reached, and its Ray left as it was
    READY = "ready"  # passed pre-flight
    SPARE = "spare"  # beyond max_workers
    PENDING = "pending"  # in a queue, or its job is starting
    STOPPED = "stopped"
    JOINED = "joined"
    FAILED = "failed"


class Outcome(int, Enum):
    OK = 0
    FAILED = 1
    BAD_INPUT = 2
    PARTIAL = 3
    INTERRUPTED = 130


@dataclass(frozen=True)
class Usage:
    """Sizes are in bytes. What only Ray knows is None when the head does not answer."""

    uptime: int
    cpus_used: float
    cpus_reserved: float | None
    gpus_used: float | None
    gpus_reserved: float | None
    memory_used: int
    memory_total: int
    store_used: float | None
    store_total: float | None
    temp_free: int
    log_bytes: int
    open_files: Mapping[str, tuple[int, int]]  # daemon -> how many, and its limit


@dataclass(frozen=True)
class CardReport:
    """One GPU. Sizes are in bytes, and what its driver does not tell is None."""

    index: int
    uuid: str
    model: str
    memory_used: int | None
    memory_total: int | None
    load: int | None  # in percent
    in_ray: bool
    used_by: tuple[str, ...]


@dataclass(frozen=True)
class DataReport:
    """One entry of `data`, on one node."""

    source: str
    bytes_sent: int = 0
    bytes_to_send: int = 0  # at most; from `verify` and a dry run
    is_lacking: bool = False  # from `status`


@dataclass(frozen=True)
class Restart:
    time: float
    cause: str


@dataclass(frozen=True)
class NodeReport:
    host: str
    name: str
    role: Role
    state: State = State.UNKNOWN
    attempts: int = 0
    step: str = "connect"
    seconds: float | None = None
    address: str | None = None
    node_id: str | None = None
    cpus: float | None = None
    gpus: float | None = None
    memory: int | None = None
    usage: Usage | None = None
    death_reason: str | None = None
    job: str | None = None  # the scheduler's id
    waiting_for: str | None = None
    seconds_left: int | None = None
    plan: tuple[str, ...] = ()
    adjustments: tuple[str, ...] = ()  # what we set to fit this host's limits
    open_ports: tuple[str, ...] = ()  # for a firewall, where the ports are pinned
    bytes_to_send: int = 0  # of the environment, compressed
    bytes_sent: int = 0
    restarts: tuple[Restart, ...] = ()  # by its keeper, since `up`
    cards: tuple[CardReport, ...] = ()
    away_until: float | None = None  # by this machine's clock, after `down --for`
    data: tuple[DataReport, ...] = ()


@dataclass(frozen=True)
class ExecResult:
    host: str
    exit_code: int | None  # None where the command was not seen to end
    stdout: str
    stderr: str


@dataclass(frozen=True)
class Report:
    outcome: Outcome
    cluster: str | None = None
    ray_port: int | None = None
    nodes: tuple[NodeReport, ...] = ()
    findings: tuple[Finding, ...] = ()
    address: str | None = None
    python: str | None = None  # on the head; what a job should be run with
    ray_version: str | None = None
    jobs: tuple[str, ...] = ()
    job_script: str | None = None
    environment: str | None = None  # the name of the one that we ship
    storage: str | None = None  # what a script passes as its storage_path
    tls: Mapping[str, str] = field(default_factory=dict)  # the variables that a client needs
    encrypted: Mapping[str, bool] = field(default_factory=dict)  # by kind of traffic

    @property
    def ok(self) -> bool:
        return self.outcome is Outcome.OK
