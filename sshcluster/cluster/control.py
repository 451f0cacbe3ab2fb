"""What every step that changes the cluster is given."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from sshcluster.cluster.engine.node import Node
from sshcluster.cluster.feature import Feature, InstallRequest
from sshcluster.cluster.launch import Installation, Launch
from sshcluster.cluster.notes.lock import ClusterLock
from sshcluster.cluster.observe.judge import Observation
from sshcluster.cluster.observe.observer import Observer
from sshcluster.cluster.services import Service


@dataclass(frozen=True)
class Control:
    observer: Observer
    lock: ClusterLock
    features: Sequence[Feature]
    listed: Sequence[Node] = ()  # all that the file has

    @property
    def head(self) -> Node:
        return self.observer.head

    def install(self, nodes: Sequence[Node], request: InstallRequest) -> Installation:
        """With no nodes, this only tells what the running head has."""
        installed = Installation(nodes)
        for feature in self.features:
            installed = feature.install(installed, request)
        return installed

    def before_mounts(self, nodes: Sequence[Node], installed: Installation) -> None:
        for feature in self.features:
            feature.before_mounts(nodes, installed)

    def send_files(
        self, launches: Mapping[Node, Launch], request: InstallRequest
    ) -> dict[Node, Launch]:
        for feature in self.features:
            launches = feature.send_files(launches, self.listed, request)
        return dict(launches)

    def services(self, seen: Observation) -> list[Service]:
        return [service for feature in self.features for service in feature.services(seen)]

    def stopped_services(self, seen: Observation) -> list[Service]:
        return [service for service in self.services(seen) if not service.is_running(seen)]
