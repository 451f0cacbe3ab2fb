"""`submit` sends what has changed of the data, and `--rerun` what its job had."""

from collections.abc import Callable, Sequence
from concurrent.futures import Future

from sshcluster.base import threads
from sshcluster.base.amounts import size
from sshcluster.base.errors import AbortError, HostError, as_host_error
from sshcluster.cluster.engine.node import Node
from sshcluster.cluster.engine.parallel import on_one
from sshcluster.cluster.feature import InstallRequest
from sshcluster.cluster.run import Run
from sshcluster.config.hosts import host_list
from sshcluster.features.data.supply import STEP, Supply
from sshcluster.features.data.versions import DataNote, Version


class JobSupply:
    """It logs in to the workers from its making on, while the caller goes on."""

    def __init__(self, run: Run) -> None:
        self._run = run
        self._supply = Supply(run.observer, [], run.source.listed, InstallRequest())
        self._required: list[Node] = []
        self._connected: Future[object] = threads.background(self._connect)

    def send_changes(self, tell: Callable[[str], object]) -> list[Version]:
        head = self._run.head
        versions = self._supply.send_entries(self._connected)
        self._require_all()
        note = DataNote(head.host, self._run.spec.identity)
        on_one(head, STEP, lambda: note.write(versions))
        for source in (each.source for each in versions):
            reports = self._supply.reports
            sent = {n.name: r.bytes_sent for n in reports for r in reports[n] if r.source == source}
            if hosts := [name for name in sent if sent[name]]:
                tell(f"Sent {size(max(sent.values()))} of {source} to {host_list(hosts, 3)}.")
        return versions

    def send_earlier(self, versions: Sequence[Version]) -> None:
        self._connected.result()
        for version in versions:
            self._supply.send(version)
        self._require_all()

    def _connect(self) -> None:
        """A worker whose Ray does not run takes no task, so it may fail."""
        run = self._run
        running: dict[Node, bool] = {}

        def look(node: Node) -> None:
            try:
                with as_host_error():
                    node.connect()
                    running[node] = bool(run.observer.processes(node).raylets)
            except HostError as error:
                fix = "If its Ray runs, its tasks will fail. It gets the data when it rejoins."
                node.warn(STEP, f"it cannot be sent the data: {error.message}", fix)

        threads.each(run.source.workers, look)
        at_work = [node for node in run.source.workers if running.get(node)]
        self._required = [run.head, *at_work, *run.source.home_hosts()]
        if run.spec.keep_alive:  # it may be started again without us
            self._supply.optional = [node for node in running if node not in at_work]
        self._supply.nodes = [*self._required, *self._supply.optional]

    def _require_all(self) -> None:
        if not set(self._required).issubset(self._supply.nodes):
            raise AbortError
