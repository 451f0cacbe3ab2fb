"""Sees that nodes have the versions of the data that are meant for them."""

import contextlib
from collections.abc import Collection, Mapping, Sequence
from concurrent.futures import Future

from sshcluster.base import quoting, threads
from sshcluster.base.errors import AbortError, HostError, as_host_error
from sshcluster.base.model import DataEntry, DataReport
from sshcluster.cluster.engine.node import Node
from sshcluster.cluster.engine.parallel import ONCE, on_each, on_one
from sshcluster.cluster.facts.raylet import python_of, take_environment
from sshcluster.cluster.feature import InstallRequest
from sshcluster.cluster.launch import Launch
from sshcluster.cluster.observe.observer import Observer
from sshcluster.content.deliver import Delivery, Origin, Site
from sshcluster.content.store import Destination, Store, mark_as_used, read_store, require_room
from sshcluster.features.data import sources
from sshcluster.features.data.sources import Offered
from sshcluster.features.data.versions import QUICK_TO_SEARCH, DataNote, Version
from sshcluster.remote.shell import Shell

STEP = "data"


def destination(version: Version, owner: str) -> Destination:
    setting = "provider.sshcluster.data_path"
    return Destination(version.store, version.tree_name, owner, version.source, setting, STEP, True)


class Supply:
    """`nodes` are to get the data. Any of `listed` may give it. Not every failure raises: the nodes
    that are left in `self.nodes` have all that they were sent."""

    def __init__(
        self,
        observer: Observer,
        nodes: Sequence[Node],
        listed: Sequence[Node],
        request: InstallRequest,
        launches: Mapping[Node, Launch] | None = None,
    ) -> None:
        self.nodes = list(nodes)
        self.optional: Collection[Node] = ()  # a failure of these only warns
        self.reports: dict[Node, list[DataReport]] = {}
        self._observer = observer
        self._head = observer.head
        self._spec = observer.head.cluster.data
        self._listed = listed
        self._request = request
        self._launches = launches

    def send_entries(self, meanwhile: Future[object] | None = None) -> list[Version]:
        """Reads each source. `meanwhile` has to end before the first is sent."""
        versions = []
        for entry in self._spec.entries:
            if last := self._last_if_out_of_reach(entry):
                if meanwhile:
                    meanwhile.result()
                versions.append(last)
                self.send(last)
                continue
            with contextlib.ExitStack() as cleanup:
                offered = self._read(entry, cleanup)
                if meanwhile:
                    meanwhile.result()
                tree = offered.tree
                known = (entry.source, entry.name, entry.hosts, self._spec.path)
                versions.append(Version(*known, tree.root, tree.size, tree.files, offered.inside))
                self.send(versions[-1], offered.origin, offered.is_rough)
        return versions

    def send(self, version: Version, origin: Origin | None = None, is_rough: bool = False) -> None:
        """With no origin, from the hosts that have it."""
        to = destination(version, self._spec.owner)
        is_estimate = self._request.dry_run
        wanting = [node for node in self.nodes if version.is_for(node.name)]
        stores = self._look(wanting, version, self.optional)
        lacking = [node for node in stores if not stores[node].is_present]
        lengths = {node: 0 for node in stores if node not in lacking}
        if is_estimate:  # those with an empty store need not be asked any further
            empty = [node for node in lacking if not (version.root and stores[node].has_blobs)]
            lacking = [node for node in lacking if node not in empty]

            def whole(node: Node) -> int:
                if not is_rough:
                    require_room(node, stores[node], to, version.size, version.files)
                return version.size

            lengths |= on_each(empty, STEP, whole, ONCE)
        if lacking:
            if not any(store.is_present for store in stores.values()):
                stores |= self._other_holders(version, wanting, has_origin=bool(origin))
            sites = on_each(stores, STEP, lambda node: self._site(node, stores[node]), ONCE)
            role = "estimate" if is_estimate else "receive"
            delivery = Delivery(version.tree, origin or Origin(version.source), to, sites, role)
            lengths |= delivery.run(
                [node for node in lacking if node in sites], STEP, self.optional
            )
        self.nodes = [node for node in self.nodes if node in lengths or node not in wanting]
        for node, length in lengths.items():
            amounts = (0, length) if is_estimate else (length, 0)
            self.reports.setdefault(node, []).append(DataReport(version.source, *amounts))
            node.record(data=tuple(self.reports[node]))

    def _last_if_out_of_reach(self, entry: DataEntry) -> Version | None:
        """A host that is off must not hold up work on the data that the others have from it."""
        head = self._head
        for node in (each for each in self._listed if each.name == entry.host):
            try:
                if not node.is_reached:
                    node.connect()
            except HostError as error:
                noted = on_one(head, STEP, DataNote(head.host, head.cluster.identity).read)
                for version in (each for each in noted if each.is_of(entry)):
                    message = f"it cannot be reached, so {entry.source} stays as it was last sent"
                    node.warn(STEP, message, error.fix)
                    return version
                message = f"{entry.source} lies here, and {error.message}"
                node.fail(HostError("source", message, error.fix, error.output))
                raise AbortError from error
        return None

    def _read(self, entry: DataEntry, cleanup: contextlib.ExitStack) -> Offered:
        head = self._head
        is_estimate = self._request.dry_run
        node = next((each for each in self._listed if each.name == entry.host), head)

        def read() -> Offered:
            if entry.kind == "local":
                offered = sources.from_here(head, entry, is_estimate, cleanup)
            elif entry.kind == "host":
                how = (self._shell(node), self._prelude(node))
                offered = sources.from_host(node, *how, entry, self._spec, is_estimate, cleanup)
            else:
                repository = sources.open_repository(head, entry, self._request.upgrade)
                offered = sources.from_hub(head, repository, entry.source, is_estimate)
                if self._request.pins:
                    repository.pin()
            if not offered.tree.files:
                fix = "See that its disk is mounted, and check the entry's patterns."
                raise HostError("source", f"{entry.source} has no files", fix)
            return offered

        return on_one(node, STEP, read, ONCE)

    def _look(
        self, nodes: Sequence[Node], version: Version, optional: Collection[Node]
    ) -> dict[Node, Store]:
        to = destination(version, self._spec.owner)
        is_thorough = self._launches is not None or version.files <= QUICK_TO_SEARCH

        def look(node: Node) -> Store:
            shell = self._shell(node)
            store = read_store(shell, to, node.facts.place, "damage" if is_thorough else "brief")
            if store.is_present and not (store.is_used or self._request.dry_run):
                mark_as_used(shell, to)
            return store

        return on_each(nodes, STEP, look, optional=optional)

    def _other_holders(
        self, version: Version, asked: Sequence[Node], has_origin: bool
    ) -> dict[Node, Store]:
        """Among the nodes that this command is not about. The head is asked in any case."""
        others = [node for node in self._listed if node not in asked and version.is_for(node.name)]
        to = destination(version, self._spec.owner)
        found: dict[Node, Store] = {}

        def look(node: Node) -> None:
            with contextlib.suppress(HostError), as_host_error():
                store = read_store(self._shell(node), to, node.facts.place, "damage")
                found.update({node: store} if store.is_present else {})

        threads.each([node for node in others if node.is_reached], look)
        if not (found or has_origin):
            threads.each([node for node in others if not node.is_reached], look)
        return found

    def _site(self, node: Node, store: Store) -> Site:
        return Site(self._shell(node), store, self._prelude(node))

    def _shell(self, node: Node) -> Shell:
        if node in (self._launches or ()):
            return node.runtime.upcoming() or node.runtime.current() or node.host
        return node.runtime.current() or node.host

    def _prelude(self, node: Node) -> str:
        """Shell that picks the Python that Ray runs with there, or will."""
        launch = (self._launches or {}).get(node)
        if launch and (found := launch.environment) and found.is_rays_python:
            libraries = {k: v for k, v in found.variables.items() if k == "LD_LIBRARY_PATH"}
            return f"{quoting.exports(libraries)}python={quoting.quote(found.python)}"
        for raylet in self._observer.processes(node).raylets:
            return f"{take_environment(raylet)}python={quoting.quote(python_of(raylet))}"
        if environment := node.cluster.environment:
            last = f"{environment.path}/last-{environment.owner}/bin/python"
            return f'python={quoting.quote_path(last)}; [ -x "$python" ] || python=python3'
        return "python=python3"
