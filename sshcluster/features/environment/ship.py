"""Puts the file's environment on nodes. Nothing that runs is disturbed by it."""

import contextlib
import secrets
from collections import defaultdict
from collections.abc import Collection, Hashable, Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path

from sshcluster.base import quoting
from sshcluster.base.digest import digest
from sshcluster.base.errors import AbortError, HostError, as_host_error
from sshcluster.base.model import EnvironmentSpec, Finding
from sshcluster.base.scripts import Scripts
from sshcluster.cluster.engine.node import Node
from sshcluster.cluster.engine.parallel import on_each
from sshcluster.cluster.feature import InstallRequest
from sshcluster.config.environment import ENVIRONMENT_VARIABLE
from sshcluster.content.bundle import Bundle
from sshcluster.content.relay import WORTH_RELAYING, Relay
from sshcluster.content.send import Delivery
from sshcluster.features.environment import checks as shipping
from sshcluster.features.environment.build import LOCK_COPY
from sshcluster.features.environment.builder import EnvironmentBuilder
from sshcluster.features.environment.lock import Lock, Platform, parse_lock
from sshcluster.features.environment.stored import Store, read_store
from sshcluster.features.environment.tools import GLIBC_LEVELS, PREFIX

_SCRIPTS = Scripts(__file__)
STEP = "environment"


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
    lacking = [node for node, store in stores.items() if not store.is_present]

    def check_room(node: Node) -> Iterator[Finding]:
        if bundle and node in lacking:
            delivery = Delivery(bundle, name, stores[node])
            node.record(bytes_to_send=delivery.length)
            yield from shipping.check_room(node.name, stores[node], *delivery.room)

    passed = enough(fit := [node for node in stores if not node.check(check_room(node))])
    if request.dry_run:
        return name, passed, lacking
    return name, enough(_deliver(spec, name, bundle, {n: stores[n] for n in fit})), []


def _choose(
    head: Node, spec: EnvironmentSpec, nodes: Sequence[Node], request: InstallRequest
) -> tuple[str, dict[Node, Store], Bundle | None]:
    """Its name, what each node has of it, and its files if a node needs them."""
    builder = EnvironmentBuilder(spec, head.timeouts.setup, head.say)
    lock = None
    name = None
    if running := request.running:
        # A worker that joins a running cluster gets the head's environment, not the file's.
        name = running.variables.get(ENVIRONMENT_VARIABLE)
        head.check(environment_drift(head, name))
    if not name:
        lock = builder.lock(_platform(nodes), request.upgrade, lambda: _cuda(nodes))
        name = lock.name
    head.reporter.describe(environment=name)
    stores = on_each(nodes, STEP, lambda node: _look(node, spec, name))
    bundle = None
    if not all(store.is_present for store in stores.values()):
        bundle = builder.bundle(name, lambda: lock or _lock_on(head, spec, name))
    if lock and request.pins:  # only now is it known to install
        builder.save(lock)
    return name, stores, bundle


def _deliver(
    spec: EnvironmentSpec, name: str, bundle: Bundle | None, stores: Mapping[Node, Store]
) -> list[Node]:
    """One host for each folder goes first. The others then find it there, or go on with it."""
    fresh = dict(stores)
    link = f".first-{secrets.token_hex(8)}"

    def is_first(node: Node) -> bool:
        """Of the hosts that share a folder, only one can make the link."""
        folder = quoting.quote(stores[node].folder)
        script = f"mkdir -p {folder} && ln -sT . {folder}/{link}"
        if not stores[node].is_present and node.host.ask(script).status:
            del fresh[node]
        return node in fresh

    def deliver(node: Node) -> None:
        store = fresh.pop(node, None) or _look(node, spec, name)
        if bundle and not store.is_present:
            relay = relays.pop(node, None)  # a second try goes on from what has come
            sent = relay and relay.deliver(node, Delivery(bundle, name, store), spec.owner)
            if sent is None:
                rest = _look(node, spec, name) if relay else store
                sent = (
                    0
                    if rest.is_present
                    else Delivery(bundle, name, rest).send(node, spec.owner).length
                )
            node.record(bytes_sent=sent)
        node.record(bytes_to_send=0)
        if not store.is_ready:
            _adopt(node, spec, store, name)

    firsts = on_each(stores, STEP, is_first)
    ready: list[Node] = []
    with contextlib.ExitStack() as cleanup:
        lacking = {
            n: store for n, store in stores.items() if firsts.get(n) and not store.is_present
        }
        relays = _relays(bundle, name, lacking, cleanup) if bundle else {}
        for group in ([node for node in firsts if firsts[node] is turn] for turn in (True, False)):
            if group:
                # One try may take as long as that, and the next goes on where it ended.
                retry = replace(group[0].cluster.retry, deadline=group[0].timeouts.setup)
                ready += on_each(group, STEP, deliver, retry)
    return ready


def _relays(
    bundle: Bundle, name: str, stores: Mapping[Node, Store], cleanup: contextlib.ExitStack
) -> dict[Node, Relay]:
    alike = defaultdict[Hashable, list[Node]](list)
    relays: dict[Node, Relay] = {}
    for node, store in stores.items():
        delivery = Delivery(bundle, name, store)
        if delivery.length >= WORTH_RELAYING and delivery.has_room_for_a_copy:
            alike[delivery.kind].append(node)
    for nodes in (nodes for nodes in alike.values() if len(nodes) > 1):
        relays |= dict.fromkeys(nodes, Relay(len(nodes), cleanup))
    return relays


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


def _platform(nodes: Sequence[Node]) -> Platform:
    oldest = min(node.facts.glibc for node in nodes)
    return Platform(nodes[0].facts.cpu, max(level for level in GLIBC_LEVELS if level <= oldest))


def _cuda(nodes: Sequence[Node]) -> str:
    """The newest CUDA that every driver supports. conda picks builds for GPUs by it."""
    script = r"timeout 10 nvidia-smi | grep -oP 'CUDA Version: \K[0-9]+\.[0-9]+'"
    answers = on_each(nodes, STEP, lambda node: node.host.ask(script), optional=nodes).values()
    versions = (answer.lines[-1] for answer in answers if not answer.status)
    return min(versions, key=lambda text: tuple(map(int, text.split("."))), default="")


def _look(node: Node, spec: EnvironmentSpec, name: str) -> Store:
    store = read_store(node.host, spec, name, digest(node.facts.place, length=8))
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


def _adopt(node: Node, spec: EnvironmentSpec, store: Store, name: str) -> None:
    node.say("importing Ray")
    words = (store.folder, name, spec.owner, digest(node.facts.place, length=8))
    result = node.host.run(_SCRIPTS.bash("environment_adopt.sh", *words), node.timeouts.start)
    if result.status:
        fix = (
            "Choose packages and a `python:` that this Ray works with. If its files were changed, "
            f"remove {store.folder}/{name} there."
        )
        raise HostError(
            "import", "Ray does not load in the new environment", fix, result.lines[-6:]
        )
