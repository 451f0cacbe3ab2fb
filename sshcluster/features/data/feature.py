"""`data`, in `up`, `verify`, `status` and `clean`. for_jobs.py has its part in `submit`."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

from sshcluster.base import paths, quoting
from sshcluster.base.amounts import counted, size
from sshcluster.base.errors import AbortError, HostError
from sshcluster.base.model import DataReport, Usage
from sshcluster.base.scripts import Scripts
from sshcluster.cluster.engine.node import Node
from sshcluster.cluster.engine.parallel import ONCE, on_each, on_one
from sshcluster.cluster.feature import Cleaning, Feature, InstallRequest, Joined
from sshcluster.cluster.launch import Installation, Launch
from sshcluster.cluster.observe.judge import Observation
from sshcluster.content.store import Destination, read_store, remove_unused
from sshcluster.features.data.sources import require_local
from sshcluster.features.data.supply import STEP, Supply, destination
from sshcluster.features.data.versions import (
    TREE_PREFIX,
    DataNote,
    Version,
    of_jobs,
    unfinished_jobs,
)
from sshcluster.features.keep_alive.folder import keeper_name

_SCRIPTS = Scripts(__file__)
_SEND = "`sshcluster up --no-restart` sends it, and so does the next `submit`."


class Datasets(Feature):
    def install(self, so_far: Installation, request: InstallRequest) -> Installation:
        """A slip in the file should not wait for the environment to be built."""
        try:
            for entry in () if request.is_rejoin else self.spec.data.entries:
                require_local(entry)
        except HostError as error:
            raise AbortError(replace(error.finding("", STEP), hosts=())) from error
        return so_far

    def send_files(
        self, launches: Mapping[Node, Launch], listed: Sequence[Node], request: InstallRequest
    ) -> Mapping[Node, Launch]:
        head = self.head
        # A file with no data takes no look of its own: `submit` notes what its jobs need.
        if not (self.spec.data.entries and launches and head.is_reached):
            return launches
        homes = request.find_required_hosts()
        supply = Supply(self.observer, [*launches, *homes], listed, request, launches)
        noted = on_one(head, STEP, self._note.read)
        # A worker that joins a running cluster gets what the others have, and not the file's.
        current = noted if request.is_rejoin else supply.send_entries()
        for version in noted if request.is_rejoin else ():
            supply.send(version)
        if not set(homes).issubset(supply.nodes):
            raise AbortError
        passed = {node: launches[node] for node in launches if node in supply.nodes}
        if not request.dry_run:
            if current != noted and head in passed:
                on_one(head, STEP, lambda: self._note.write(current))
            supply.optional = supply.nodes  # an old version that is gone fails only its own jobs
            for version in of_jobs(on_one(head, STEP, self._jobs), besides=current):
                supply.send(version)
        return passed

    def after_join(self, joined: Joined) -> None:
        """If the file has no data any more, no worker is to wait for what it once had."""
        is_noted = joined.node.is_head and self._note.name in joined.proof.snapshot.notes
        if is_noted and not self.spec.data.entries:
            self._note.write([])

    def report_status(self, seen: Mapping[Node, Observation], usage: Mapping[Node, Usage]) -> None:
        if not (self.spec.data.entries and self.head in seen):
            return
        noted: list[Version] = []
        with self.head.tolerating():
            noted = self._note.read()
            for entry in self.spec.data.entries:
                if not any(version.is_of(entry) for version in noted):
                    self.head.warn(STEP, f"{entry.source} has not been sent yet", _SEND)

        def look(node: Node) -> None:
            reports = []
            for version in (each for each in noted if each.is_for(node.name)):
                to = destination(version, self.spec.data.owner)
                store = read_store(node.ray_shell(), to, node.facts.place, "damage")
                reports.append(DataReport(version.source, is_lacking=not store.is_present))
                if store.is_damaged:
                    node.warn(STEP, f"its copy of {version.source} has been written to", _SEND)
                elif not store.is_present:
                    node.warn(STEP, f"it lacks the newest version of {version.source}", _SEND)
            node.record(data=tuple(reports))

        in_file = {each.name for each in self.spec.nodes}
        nodes = [node for node in seen if node.name in in_file and seen[node].raylets]
        on_each(nodes, "status", look, ONCE, optional=nodes)

    def clean(self, cleaning: Cleaning) -> Mapping[Node, str]:
        head = self.head
        if head not in cleaning.nodes or not on_one(head, "clean", self._has_had_data):
            return {}
        cleaning.lock()
        noted, jobs = on_one(head, "clean", lambda: (self._note.read(), self._jobs()))
        listed = [each for each in noted if any(map(each.is_of, self.spec.data.entries))]
        if listed != noted and not cleaning.dry_run:
            on_one(head, "clean", lambda: self._note.write(listed))
        needed = [*listed, *of_jobs(jobs, besides=listed)]
        stores = dict.fromkeys([self.spec.data.path, *(each.store for each in noted)])
        # A host that an entry has left may share its folder with one that it has not.
        kept = {each.tree_name for each in needed}

        def remove(node: Node) -> tuple[int, int]:
            count = freed = 0
            if shell := node.runtime.current():
                for store in stores:
                    pattern = f"{TREE_PREFIX}*"
                    old = Destination(store, pattern, self.spec.data.owner, "old data", "", STEP)
                    limit = node.timeouts.setup
                    names, length = remove_unused(shell, old, kept, "-", cleaning.dry_run, limit)
                    count += len(names)
                    freed += length
                if not cleaning.dry_run:
                    words = (paths.HUB_LINKS, self.spec.identity, *jobs)
                    shell.ask(_SCRIPTS.bash("remove_links.sh", *words))
            return count, freed

        removed = cleaning.remove_on(cleaning.nodes, remove)
        return {
            node: f"{cleaning.verb} {counted(count, 'old version')} of data ({size(freed)})"
            for node, (count, freed) in removed.items()
            if count or freed
        }

    def _has_had_data(self) -> bool:
        if not (shell := self.head.runtime.current()):
            return False
        has_store = f"[ -d {quoting.quote_path(self.spec.data.path)} ]"
        return bool(self.spec.data.entries or self._note.read() or not shell.ask(has_store).status)

    @property
    def _note(self) -> DataNote:
        return DataNote(self.head.host, self.spec.identity)

    def _jobs(self) -> dict[str, list[Version]]:
        if not (shell := self.head.runtime.current()):
            return {}
        keeper = keeper_name(self.head.facts.place, self.spec.identity)
        return unfinished_jobs(shell, self.spec.identity, keeper)
