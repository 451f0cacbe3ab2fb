"""Which environment the file means now. An index is asked only when the lock has to change."""

from collections.abc import Callable
from dataclasses import replace
from functools import cached_property
from pathlib import Path

from sshcluster.base.errors import HostError
from sshcluster.base.events import ignore
from sshcluster.base.model import EnvironmentSpec
from sshcluster.content.pack import Pack
from sshcluster.features.environment import bundles
from sshcluster.features.environment.compile import toolchain_for
from sshcluster.features.environment.cuda_builds import newest_cuda_for
from sshcluster.features.environment.explain import PREBUILT
from sshcluster.features.environment.fit_gpus import depends_on_gpus, suits
from sshcluster.features.environment.inputs import Inputs, read_inputs
from sshcluster.features.environment.lock import FORMAT, Gpu, Lock, Platform, read_lock
from sshcluster.features.environment.old_locks import recheck
from sshcluster.features.environment.resolve import Resolution, resolve
from sshcluster.features.environment.sources import Source, examine_sources
from sshcluster.features.environment.tools import Tools

# Given a source, and the name and the files of its toolchain.
Compile = Callable[[Source, str, Pack], object]
AskGpus = Callable[[], tuple[Gpu, ...] | None]


class EnvironmentBuilder:
    def __init__(
        self,
        spec: EnvironmentSpec,
        timeout: float = 0,
        say: Callable[[str], object] = ignore,
        warn: Callable[[str, str], object] = ignore,
    ) -> None:
        self._spec = spec
        self._timeout = timeout
        self._say = say
        self._warn = warn
        self._path = Path(spec.lock)

    @cached_property
    def _saved(self) -> Lock | None:
        return read_lock(self._path)

    def is_current(self, name: str | None) -> bool:
        saved = self._saved
        return bool(saved and saved.name == name and saved.is_for(read_inputs(self._spec)))

    def lock(self, nodes: Platform, upgrade: bool, ask_gpus: AskGpus) -> Lock:
        """The hosts are asked for their GPUs only if some package depends on those."""
        inputs = read_inputs(self._spec)
        earlier = None if upgrade else self._saved
        if not (inputs.conda or (earlier and depends_on_gpus(earlier.packages))):
            found = self._choose(inputs, nodes, earlier)
            if not depends_on_gpus(found.lock.packages):
                return self._told(found)
        gpus = ask_gpus()
        nodes = replace(nodes, gpus=gpus, cuda=newest_cuda_for(gpus or ()))
        return self._told(self._choose(inputs, nodes, earlier))

    def _choose(self, inputs: Inputs, nodes: Platform, earlier: Lock | None) -> Resolution:
        if not earlier:
            return self._resolved(Tools(inputs, nodes, self._timeout), None)
        made_for = earlier.platform
        if not inputs.conda:  # pip's builds are held against the cards themselves
            made_for = replace(made_for, cuda=nodes.cuda)
        if made_for.cpu == nodes.cpu:
            nodes = nodes.common_with(made_for)  # a host that has less may be off just now
            nodes = replace(nodes, cuda=self._spec.cuda or nodes.cuda)
        tools = Tools(inputs, nodes, self._timeout)
        if not suits(earlier, nodes.gpus):
            return self._resolved(tools, earlier)
        kept = Resolution(earlier, (), ())
        if earlier.format < FORMAT and str(made_for) == str(nodes):
            return recheck(tools, earlier) or kept
        if not earlier.has("_x86_64-microarch-level"):
            made_for = replace(made_for, cpu_level=nodes.cpu_level)
        if earlier.is_for(inputs) and made_for == nodes:
            return kept
        return self._resolved(tools, earlier)

    def _resolved(self, tools: Tools, earlier: Lock | None) -> Resolution:
        self._say("resolving the packages")
        return resolve(tools, earlier)

    def _told(self, found: Resolution) -> Lock:
        for note in found.notes:
            self._warn(*note)
        return found.lock

    def save(self, lock: Lock) -> None:
        if not (self._saved and self._saved.text == lock.text):
            lock.save(self._path)
            self._say(f"wrote {self._path.name}")

    def bundle(self, name: str, find_lock: Callable[[], Lock], compile_: Compile) -> Pack:
        """A package that `compile_` leaves without a wheel is left out, as in a dry run."""
        if bundle := bundles.cached_bundle(name):
            return bundle
        lock = find_lock()
        if lock.name != name or not lock.has_same_sources:
            message = "the running environment cannot be built again: a local package has changed"
            raise HostError("packages", message, "`sshcluster up` moves every node to a new one.")
        tools = Tools(read_inputs(self._spec), lock.platform, self._timeout)
        sources = examine_sources(tools, lock.conda, lock.packages)
        for source in (each for each in sources if not each.wheel):
            self._say(f"fetching the compilers for {source.name}")
            compile_(source, *self._toolchain(tools, lock, source))
        self._say(f"fetching Python {lock.python} and {len(lock.packages)} packages")
        kind = bundles.ENVIRONMENTS if all(each.wheel for each in sources) else bundles.INCOMPLETE
        return bundles.make_bundle(tools, lock, sources, kind)

    def _toolchain(self, tools: Tools, lock: Lock, source: Source) -> tuple[str, Pack]:
        toolchain = toolchain_for(tools, lock, source)
        needed = examine_sources(tools, toolchain.conda, toolchain.packages)
        if lacking := [each.name for each in needed if not each.wheel]:
            message = f"{source.name} is built with {lacking[0]}, which has no wheel either"
            raise HostError("platform", message, PREBUILT)
        return toolchain.name, bundles.make_bundle(tools, toolchain, needed, bundles.TOOLCHAINS)
