"""All that a feature may add to the launcher, in the order in which `up` comes to it."""

from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import TypeVar

from sshcluster.base.errors import HostError
from sshcluster.base.events import ignore
from sshcluster.base.model import ClusterSpec, Finding, Usage
from sshcluster.cluster.engine.node import Node
from sshcluster.cluster.engine.parallel import ONCE, on_each
from sshcluster.cluster.facts.ray_environment import Environment
from sshcluster.cluster.launch import Installation, Launch, RunningHead
from sshcluster.cluster.observe.judge import Observation
from sshcluster.cluster.observe.observer import Observer
from sshcluster.cluster.recipe import StartRecipe
from sshcluster.cluster.services import Service

T = TypeVar("T")


@dataclass(frozen=True)
class InstallRequest:
    running: RunningHead | None = None  # a head that stays; its workers get what it has
    dry_run: bool = False  # nothing is sent
    pins: bool = True  # a lock file may be written
    upgrade: bool = False
    is_rejoin: bool = False  # the command is only about some workers
    find_required_hosts: Callable[[], Sequence[Node]] = lambda: ()  # besides the nodes
    require_enough: Callable[[Collection[Node]], object] = ignore  # aborts if too few are left


@dataclass(frozen=True)
class Joined:
    """A node that has just run its task."""

    node: Node
    proof: Observation
    heads_proof: Observation
    recipe: StartRecipe
    services: Sequence[Service]
    launches: Mapping[Node, Launch]  # of all the nodes that this command has checked


@dataclass(frozen=True)
class NodeTest:
    """A script whose `on_node(mark)` runs in a task on each node, and `on_head(mark)` after it."""

    check: str
    source: str  # a function that raises has failed
    explain: Callable[[Node, str], HostError]  # given the text of that exception


@dataclass(frozen=True)
class Cleaning:
    nodes: Sequence[Node]  # those that were reached
    dry_run: bool
    lock: Callable[[], object]
    find_home_hosts: Callable[[], Sequence[Node]]

    @property
    def verb(self) -> str:
        return "would remove" if self.dry_run else "removed"

    def remove_on(self, nodes: Iterable[Node], remove: Callable[[Node], T]) -> dict[Node, T]:
        """On these, which begin with the head, and on the hosts that hold a queue's home.

        The head goes first: on a shared home, the others then find nothing left to remove.
        """
        hosts = [*nodes, *self.find_home_hosts()]
        first = on_each(hosts[:1], "clean", remove, ONCE)
        return first | on_each(hosts[1:], "clean", remove, ONCE)


class Feature:
    """A feature overrides what it needs. It is asked even where the file does not turn it on."""

    def __init__(self, observer: Observer) -> None:
        self.observer = observer
        self.head = observer.head
        self.spec = observer.head.cluster

    @staticmethod
    def configure(spec: ClusterSpec) -> ClusterSpec:
        """Adds start hooks and reserved ports to the nodes, before any of them is contacted."""
        return spec

    def install(self, so_far: Installation, request: InstallRequest) -> Installation:
        """Puts on the nodes what the setup commands and Ray need."""
        return so_far

    def before_mounts(self, nodes: Sequence[Node], installed: Installation) -> None:
        """The initialization commands have run, and the file mounts are about to be copied."""

    def check(
        self, node: Node, found: Environment | None, installed: Installation
    ) -> Iterable[Finding]:
        """Its part of pre-flight, which changes nothing."""
        return ()

    def prepare(
        self, launches: Mapping[Node, Launch], running: RunningHead | None, token: str | None
    ) -> Mapping[Node, Launch]:
        """Adds flags and variables to the nodes' starts. A node that it drops is not started."""
        return launches

    def send_files(
        self, launches: Mapping[Node, Launch], listed: Sequence[Node], request: InstallRequest
    ) -> Mapping[Node, Launch]:
        """Puts on the nodes what their work needs. A dry run calls it too. It may drop a node."""
        return launches

    def prepare_home(self, host: Node, running: RunningHead, python: str) -> Mapping[str, str]:
        """The same for a queue's workers, which share this host's home. Returns their variables."""
        return {}

    def describe(self) -> Iterable[str]:
        """Its lines in a node's plan, for --dry-run."""
        return ()

    def before_stop(self, node: Node, seen: Observation, all_ray: bool) -> bool:
        """Ends what would start Ray again. Returns whether there was any such thing."""
        return False

    def services(self, seen: Observation) -> Sequence[Service]:
        """What has to run beside this node's Ray."""
        return ()

    def after_join(self, joined: Joined) -> None:
        """A failure here fails the node, and leaves its Ray running."""

    def node_tests(self, head: Observation) -> Sequence[NodeTest]:
        """Its part of the proof that the nodes work together."""
        return ()

    def report(self, head: Observation) -> None:
        """Its part of the report of `up` and `status`, once the head is proven."""

    def report_status(self, seen: Mapping[Node, Observation], usage: Mapping[Node, Usage]) -> None:
        """What only `status` tells."""

    def is_repairing(self, node: Node, seen: Observation) -> bool:
        """Whether it will mend this fault by itself, so that `watch` must not."""
        return False

    def release_for_restart(self, node: Node, seen: Observation) -> str | None:
        """`watch` calls this for a healthy worker. If it has made the raylet exit, it says why."""
        return None

    def tend(self, node: Node) -> str | None:
        """`watch` calls this every minute for a healthy node. Returns what it has removed."""
        return None

    def clean(self, cleaning: Cleaning) -> Mapping[Node, str]:
        """Its part of `clean`. Returns a line for each node that it has something to say of."""
        return {}
