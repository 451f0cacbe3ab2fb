"""What a command needs to know about where its nodes come from."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Collection
from functools import partial

from sshcluster.base.model import ClusterSpec, Finding, NodeSpec, RetryPolicy
from sshcluster.cluster.control import Control
from sshcluster.cluster.engine.node import Node
from sshcluster.cluster.engine.parallel import connect, on_one
from sshcluster.cluster.engine.reporter import Reporter
from sshcluster.cluster.facts.ray_environment import Environment
from sshcluster.cluster.launch import Installation
from sshcluster.cluster.notes import workers as noted_workers
from sshcluster.cluster.reconcile.progress import Proofs
from sshcluster.cluster.reconcile.provision import Provisioning
from sshcluster.remote.link import Link


class NodeSource(ABC):
    """The spec's own nodes. A source that can also ask for more overrides the last five methods."""

    def __init__(self, spec: ClusterSpec, reporter: Reporter) -> None:
        self.spec = spec
        self._reporter = reporter
        self._made: set[Node] = set()
        self.supplied: list[Node] = []  # beyond those listed
        self.listed = [self.make_node(node) for node in spec.nodes]
        self.head, *self.workers = self.listed

    @abstractmethod
    def open_link(self, node: NodeSpec) -> Link: ...

    def make_node(self, spec: NodeSpec, open_link: Callable[[], Link] | None = None) -> Node:
        open_link = open_link or partial(self.open_link, spec)
        node = Node(spec, self.spec, open_link, self._reporter)
        self._made.add(node)
        return node

    def only(self, names: Collection[str]) -> list[Node]:
        """Report on these listed nodes alone, and return them."""
        self._reporter.keep_only(names)
        return [node for node in self.listed if node.name in names]

    def removed_workers(self, dry_run: bool, retry: RetryPolicy | None = None) -> list[Node]:
        """Those that have left the file and can be reached. Without `retry`, missing one warns."""
        noted = on_one(self.head, "connect", lambda: noted_workers.removed(self.head))
        nodes = [self.make_node(spec) for spec in noted]
        for node in nodes:
            self._reporter.add(node.spec)
        reached = connect(nodes, retry, optional=() if retry else nodes)
        if unreached := tuple(node.name for node in nodes if node not in reached):
            message = "it has left the file, but has not been seen to stop"
            fix = "If it is gone for good, `sshcluster down --forget HOST` stops looking for it."
            self._reporter.note(Finding("removed-worker", "warning", unreached, message, fix))
        if not reached:
            return []
        # One that is still listed, under another spelling, has not left.
        connect([node for node in self.listed if not node.is_reached], optional=self.listed)
        listed = {node.facts.network: node for node in self.listed if node.is_reached}
        respelt = {n.name: listed[n.facts.network] for n in reached if n.facts.network in listed}
        for name in respelt:
            self._reporter.drop(name)
        if respelt and not dry_run:
            with self.head.tolerating():
                workers = [node.spec for node in respelt.values() if not node.is_head]
                noted_workers.update(self.head, may_run=workers, stopped=respelt)
        return [node for node in reached if node.name not in respelt]

    def close(self) -> None:
        for node in tuple(self._made):
            node.host.close()

    def forget_supplied(self) -> None:
        while self.supplied:
            self._made.remove(node := self.supplied.pop())
            node.host.close()

    def unlisted_workers(self) -> list[Node]:
        """Reports those that it has supplied or waits for, and returns those that it reached."""
        return []

    def home_hosts(self) -> list[Node]:
        """Connects to, and returns, the unlisted hosts whose home its own workers share."""
        return []

    def check(  # noqa: B027
        self, head: Environment | None, setup: Provisioning | None, installed: Installation
    ) -> None:
        """Its own pre-flight. It changes nothing unless there is `setup` to do."""

    def supply(self, control: Control, proofs: Proofs) -> Proofs:
        """Ask for the workers that are missing, and return the proofs with theirs added."""
        return proofs

    def release(self, stop: Callable[[Node], object], dry_run: bool) -> None:  # noqa: B027
        """Give back the workers that it supplied, after calling `stop` on those in reach."""
