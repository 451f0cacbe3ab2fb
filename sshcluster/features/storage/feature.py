"""`storage`: one folder that every node can write to."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

from sshcluster.base import paths, quoting
from sshcluster.base.errors import HostError
from sshcluster.base.model import ClusterSpec, NodeSpec
from sshcluster.base.scripts import Scripts
from sshcluster.cluster.engine.node import Node
from sshcluster.cluster.feature import Feature, NodeTest
from sshcluster.cluster.launch import Launch, RunningHead
from sshcluster.cluster.observe.judge import Observation
from sshcluster.cluster.services import Service
from sshcluster.features.storage import variables as storage
from sshcluster.features.storage.checks import unwritable
from sshcluster.features.storage.client import install_client
from sshcluster.features.storage.set_up import set_up_storage

_SCRIPTS = Scripts(__file__)
_CLIENT = quoting.quote_path(paths.STORAGE_CLIENT)
# That folder hides nothing of the user's: its `sitecustomize` goes on to theirs.
_START_HOOK = f"""export PYTHONPATH={_CLIENT}${{PYTHONPATH:+:$PYTHONPATH}}
export SSHCLUSTER_ASKED_PACKAGES="${{SSHCLUSTER_ASKED_PACKAGES-}} pyarrow fsspec"
"""


class SharedStorage(Feature):
    @staticmethod
    def configure(spec: ClusterSpec) -> ClusterSpec:
        def with_client(node: NodeSpec) -> NodeSpec:
            for_server = 1 if node.role == "head" else 0
            hooks = (*node.start_hooks, _START_HOOK)
            return replace(node, start_hooks=hooks, reserved_ports=node.reserved_ports + for_server)

        return spec.with_each_node(with_client) if spec.storage else spec

    def prepare(
        self, launches: Mapping[Node, Launch], running: RunningHead | None, token: str | None
    ) -> Mapping[Node, Launch]:
        return set_up_storage(self.head, launches, running, token)

    def prepare_home(self, host: Node, running: RunningHead, python: str) -> Mapping[str, str]:
        if storage.URL in running.variables:
            install_client(host, python)
        return storage.among(running.variables)

    def services(self, seen: Observation) -> Sequence[Service]:
        if not (seen.is_head and storage.URL in seen.variables):
            return ()
        source = _SCRIPTS.text("storage_server.py")
        return [Service("storage", "the storage's server", source, arguments=_CLIENT)]

    def node_tests(self, head: Observation) -> Sequence[NodeTest]:
        def explain(node: Node, cause: str) -> HostError:
            return unwritable(cause, head.variables, node.is_head)

        if storage.PATH not in head.variables:
            return ()
        return [NodeTest("storage", _SCRIPTS.text("storage_test.py"), explain)]

    def report(self, head: Observation) -> None:
        self.head.reporter.describe(storage=head.variables.get(storage.PATH))
        if self.spec.storage and storage.PATH not in head.variables:
            message = "Ray was started before the file had `storage`, so jobs do not get it"
            self.head.warn("storage", message, "`sshcluster up` restarts it.")
