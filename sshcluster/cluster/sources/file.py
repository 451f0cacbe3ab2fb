"""The hosts that the cluster file lists, reached by SSH."""

from sshcluster.base.events import Operator
from sshcluster.base.model import ClusterSpec, NodeSpec
from sshcluster.cluster.engine.reporter import Reporter
from sshcluster.cluster.sources.base import NodeSource
from sshcluster.remote.connector import Connector
from sshcluster.remote.link import Link


class FileSource(NodeSource):
    def __init__(self, spec: ClusterSpec, reporter: Reporter, operator: Operator) -> None:
        super().__init__(spec, reporter)
        self._connector = Connector(
            spec.ssh, spec.timeouts, operator.ask_secret, operator.rejections
        )

    def open_link(self, node: NodeSpec) -> Link:
        through = None if node.role == "head" else self.spec.head.login
        return self._connector.connect(node.login, through)

    def close(self) -> None:
        super().close()
        self._connector.close()
