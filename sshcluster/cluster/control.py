"""What every step that changes the cluster is given."""

from collections.abc import Sequence
from dataclasses import dataclass

from sshcluster.cluster.engine.node import Node
from sshcluster.cluster.feature import Feature, InstallRequest
from sshcluster.cluster.launch import Installation
from sshcluster.cluster.notes.lock import ClusterLock
from sshcluster.cluster.observe.judge import Observation
from sshcluster.cluster.observe.observer import Observer
from sshcluster.cluster.services import Service


@dataclass(frozen=True)
class Control:
    observer: Observer
    lock: ClusterLock
    features: Sequence[Feature]

    @property
    def head(self) -> Node:
        return self.observer.head

    def install(self, nodes: Sequence[Node], request: InstallRequest) -> Installation:
        """With no nodes, this only tells what the running head has."""
        installed = Installation(nodes)
        for feature in self.features:
            installed = feature.install(installed, request)
        return installed

    def services(self, seen: Observation) -> list[Service]:
        return [service for feature in self.features for service in feature.services(seen)]

    def stopped_services(self, seen: Observation) -> list[Service]:
        return [service for service in self.services(seen) if not service.is_running(seen)]
