"""Which environment the file means now. An index is asked only when the lock has to change."""

from collections.abc import Callable
from functools import cached_property
from pathlib import Path

from sshcluster.base.errors import HostError
from sshcluster.base.events import ignore
from sshcluster.base.model import EnvironmentSpec
from sshcluster.content.tree import Tree
from sshcluster.features.environment.bundles import cached_bundle, make_bundle
from sshcluster.features.environment.inputs import read_inputs
from sshcluster.features.environment.lock import Lock, Platform, read_lock
from sshcluster.features.environment.resolve import resolve
from sshcluster.features.environment.tools import Tools


class EnvironmentBuilder:
    def __init__(
        self, spec: EnvironmentSpec, timeout: float = 0, say: Callable[[str], object] = ignore
    ) -> None:
        self._spec = spec
        self._timeout = timeout
        self._say = say
        self._path = Path(spec.lock)

    @cached_property
    def _saved(self) -> Lock | None:
        return read_lock(self._path)

    def is_current(self, name: str | None) -> bool:
        saved = self._saved
        return bool(saved and saved.name == name and saved.is_for(read_inputs(self._spec)))

    def lock(self, nodes: Platform, upgrade: bool, cuda: Callable[[], str]) -> Lock:
        inputs = read_inputs(self._spec)
        earlier = self._saved
        if earlier and earlier.platform.runs_on(nodes) and not upgrade:
            if earlier.is_for(inputs):
                return earlier
            nodes = earlier.platform  # a host with an older C library may be off just now
        self._say("resolving the packages")
        tools = Tools(inputs, nodes, self._timeout)
        kept = None if upgrade else earlier
        return resolve(tools, self._path.parent, kept, cuda() if inputs.conda else "")

    def save(self, lock: Lock) -> None:
        if not (self._saved and self._saved.text == lock.text):
            lock.save(self._path)
            self._say(f"wrote {self._path.name}")

    def bundle(self, name: str, find_lock: Callable[[], Lock]) -> Tree:
        if bundle := cached_bundle(name):
            return bundle
        lock = find_lock()
        if lock.name != name or not lock.has_same_sources:
            message = "the running environment cannot be built again: a local package has changed"
            raise HostError("packages", message, "`sshcluster up` moves every node to a new one.")
        self._say(f"fetching Python {lock.python} and {len(lock.packages)} packages")
        return make_bundle(Tools(read_inputs(self._spec), lock.platform, self._timeout), lock)
