"""Puts the file's environment on nodes. Nothing that runs is disturbed by it."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path

from sshcluster.base import quoting
from sshcluster.base.errors import AbortError, HostError, as_host_error
from sshcluster.base.model import EnvironmentSpec, Finding
from sshcluster.cluster.engine.node import Node
from sshcluster.cluster.engine.parallel import on_each, on_one
from sshcluster.cluster.feature import InstallRequest
from sshcluster.cluster.observe.rehearse import likely_address
from sshcluster.config.environment import ENVIRONMENT_VARIABLE
from sshcluster.content.deliver import Delivery, Origin, Site
from sshcluster.content.folder import read_folder
from sshcluster.content.pack import Pack
from sshcluster.content.peer import scan
from sshcluster.content.store import Destination, Store, adopt, read_store, require_room
from sshcluster.features.environment import checks as shipping
from sshcluster.features.environment.build import LOCK_COPY
from sshcluster.features.environment.builder import EnvironmentBuilder
from sshcluster.features.environment.bundles import seeds_in
from sshcluster.features.environment.cache import scratch_folder
from sshcluster.features.environment.compile import compile_on
from sshcluster.features.environment.lock import Lock, parse_lock
from sshcluster.features.environment.node_platform import ask_gpus, platform_of
from sshcluster.features.environment.sources import Source
from sshcluster.features.environment.tools import PREFIX
from sshcluster.features.gpus.sum_check import check_torch

STEP = "environment"
# What Python writes as Ray first starts.
_BYTECODE_BYTES = 60_000_000
_BYTECODE_FILES = 5000
_IMPORTS_RAY = """source "$PWD/.sshcluster/activate" &&
    python -I -c 'import ray.scripts.scripts, ray.job_submission'"""


def destination(spec: EnvironmentSpec, name: str) -> Destination:
    setting = "provider.sshcluster.environment.path"
    return Destination(
        spec.path,
        name,
        spec.owner,
        "the environment",
        setting,
        "environment-path",
        placeholder=PREFIX,
    )


def ship(
    head: Node, spec: EnvironmentSpec, nodes: Sequence[Node], request: InstallRequest
) -> tuple[str, list[Node], list[Node]]:
    """The environment's name, the nodes that have it or can get it, and those that lack it."""
    required_hosts = request.find_required_hosts()
    cpu = head.facts.cpu

    def enough(passed: Collection[Node]) -> list[Node]:
        if not set(required_hosts).issubset(passed):
            raise AbortError
        request.require_enough(listed := [node for node in nodes if node in passed])
        return listed

    hosts = [*nodes, *required_hosts]
    fit = list(on_each(hosts, STEP, lambda node: shipping.require_platform(node.facts, cpu)))
    if not enough(fit):
        return "", [], list(nodes)
    with as_host_error():
        name, stores, bundle = _choose(head, spec, fit, request)
    to = destination(spec, name)
    lacking = [node for node, store in stores.items() if not store.is_present]

    def check_room(node: Node) -> None:
        if bundle and node in lacking:
            store = stores[node]
            to_send, length, files = bundle.lacking(store.whole, store.begun)
            node.record(bytes_to_send=to_send or 1)
            require_room(node, store, to, length + _BYTECODE_BYTES, files + _BYTECODE_FILES)

    passed = enough(fit := list(on_each(stores, STEP, check_room)))
    if request.dry_run:
        return name, passed, lacking
    if bundle:
        lengths = _deliver(bundle, to, {node: stores[node] for node in fit})
        for node in (fit := list(lengths)):
            node.record(bytes_sent=lengths[node], bytes_to_send=0)
    adopted = on_each(fit, STEP, lambda node: _adopt(head, node, to, stores[node]))
    return name, enough([node for node in adopted if adopted[node]]), []


def _deliver(bundle: Pack, to: Destination, stores: Mapping[Node, Store]) -> dict[Node, int]:
    seeds = seeds_in(bundle)
    sites = {node: Site(node.host, store, seeds.prelude(to)) for node, store in stores.items()}
    origin = Origin(f"the cached copy of {to.title}", bundle.answer)
    return Delivery(bundle.tree, origin, to, sites, seeds=seeds).run(list(stores), STEP)


def _choose(
    head: Node, spec: EnvironmentSpec, nodes: Sequence[Node], request: InstallRequest
) -> tuple[str, dict[Node, Store], Pack | None]:
    """The environment's name, what each node has of it, and its files if a node needs them."""
    builder = EnvironmentBuilder(
        spec, head.timeouts.setup, head.say, partial(head.warn, "packages")
    )
    lock = None
    name = None
    if running := request.running:
        # A worker that joins a running cluster gets the head's environment, not the file's.
        name = running.variables.get(ENVIRONMENT_VARIABLE)
        head.check(environment_drift(head, name))
    if not name:
        lock = builder.lock(platform_of(nodes), request.upgrade, lambda: ask_gpus(spec, nodes))
        name = lock.name
    head.reporter.describe(environment=name)
    stores = on_each(nodes, STEP, lambda node: _look(node, spec, name))
    bundle = None
    if not all(store.is_present for store in stores.values()):
        compile_ = partial(_put_off, head) if request.dry_run else partial(_compile, head, spec)
        bundle = builder.bundle(name, lambda: lock or _lock_on(head, spec, name), compile_)
    if lock and request.pins:  # only now is it known to install
        builder.save(lock)
    return name, stores, bundle


def environment_drift(head: Node, running: str | None) -> Iterator[Finding]:
    """A warning, if the file no longer describes the environment that Ray runs in."""
    if not (spec := head.cluster.environment):
        return
    message = "Ray runs in another environment than the file now describes"
    try:
        if EnvironmentBuilder(spec).is_current(running):
            return
    except HostError as error:
        message = f"the running environment cannot be compared with the file's: {error.message}"
    fix = "`sshcluster up` sends the new one, and restarts Ray in it."
    yield Finding("environment-changed", "warning", (head.name,), message, fix)


def _put_off(head: Node, source: Source, _name: str, _toolchain: Pack) -> None:
    message = f"{source.name} has no wheel, and is yet to be compiled"
    head.warn("packages", message, "`sshcluster up` does that on the head, once.")


def _compile(head: Node, spec: EnvironmentSpec, source: Source, name: str, toolchain: Pack) -> None:
    """The toolchain stays for the next package. To `clean`, it is one more old environment."""

    def look(to: Destination) -> Store:
        return on_one(head, STEP, lambda: read_store(head.host, to, head.facts.place, "brief"))

    to = replace(destination(spec, name), title="the toolchain")
    if not _deliver(toolchain, to, {head: (store := look(to))}):
        raise AbortError
    tools = f"{store.folder}/{name}"
    to = replace(to, name=f"{name}-{source.folder.name}", title=f"the source of {source.name}")
    site = Site(head.host, look(to), f"python={quoting.quote(tools)}/bin/python")
    with scratch_folder() as index:
        top = bytes(source.tree)
        walk = partial(scan.walk, top, follows_links=False)
        tree, origin = read_folder(head, to.title, top, walk, index)
        if not Delivery(tree, origin, to, {head: site}).run([head], STEP):
            raise AbortError
    retry = replace(head.cluster.retry, deadline=head.timeouts.setup)
    on_one(head, STEP, lambda: compile_on(head, source, tools, f"{store.folder}/{to.name}"), retry)


def _look(node: Node, spec: EnvironmentSpec, name: str) -> Store:
    store = read_store(node.host, destination(spec, name), node.facts.place, "blobs")
    if len(f"{store.folder}/{name}".encode()) > len(PREFIX):
        message = f"the path {store.folder} is too long for the programs that have to hold it"
        fix = f"Keep provider.sshcluster.environment.path under {len(PREFIX) - 30} bytes."
        raise HostError("environment-path", message, fix)
    return store


def _lock_on(head: Node, spec: EnvironmentSpec, name: str) -> Lock:
    path = f"{spec.path}/{name}/{LOCK_COPY}"
    if (result := head.host.ask(f"cat {quoting.quote_path(path)}")).status:
        message = "the environment that the head runs in has gone from its disk"
        raise HostError("environment", message, "`sshcluster up` sends it again.", result.lines)
    return parse_lock(result.output.decode(errors="replace"), Path(spec.lock))


def _adopt(head: Node, node: Node, to: Destination, store: Store) -> bool:
    """False after a check has failed. A node is tried once with each environment."""
    if store.is_ready:
        return True
    site = quoting.quote(f"{store.folder}/{to.name}/lib")
    if not node.host.ask(f"type nvidia-smi && ls -d {site}/python3*/site-packages/torch").status:
        findings = check_torch(node, likely_address(head), {ENVIRONMENT_VARIABLE: to.name})
        if any(each.severity == "error" for each in node.check(findings)):
            return False
    node.say("importing Ray")
    result = adopt(node.host, to, node.facts.place, node.timeouts.start, _IMPORTS_RAY)
    if result.status:
        fix = (
            "Choose packages and a `python:` that this Ray works with. If its files were changed, "
            f"remove {store.folder}/{to.name} there."
        )
        raise HostError(
            "import", "Ray does not load in the new environment", fix, result.lines[-6:]
        )
    return True
