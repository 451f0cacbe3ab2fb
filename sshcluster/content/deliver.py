"""Puts one tree on many nodes, in about the time of one copy. Nothing that runs is disturbed."""

import contextlib
import math
import random
import secrets
import threading
from collections.abc import Callable, Collection, Mapping, Sequence
from concurrent.futures import Future, wait
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

from sshcluster.base import quoting, threads
from sshcluster.base.errors import HostError, TransientError
from sshcluster.cluster.engine.node import Node
from sshcluster.cluster.engine.parallel import on_each
from sshcluster.cluster.facts.host import OPEN, reach
from sshcluster.content.chain import Chain, addresses_for
from sshcluster.content.meter import Meter
from sshcluster.content.peer.manifest import Tree
from sshcluster.content.peer.scan import MOST_FILES
from sshcluster.content.peer.wire import Ask
from sshcluster.content.seeds import Seeds
from sshcluster.content.session import PeerError, PeerSession
from sshcluster.content.store import Destination, Store, require_room
from sshcluster.remote.shell import Shell

_MOST_HOLDERS = 3
_SEEDED_AT_ONCE = 8
_HEAD_START_SECONDS = 10


@dataclass(frozen=True)
class Origin:
    """Where a tree comes from if no node has it. It may be neither of the two."""

    name: str  # for messages
    answer: Ask | None = None  # from this machine
    node: Node | None = None  # or from the host that it lies on
    start_peer: Callable[[], PeerSession] | None = None


@dataclass(frozen=True)
class Site:
    """A node as a transfer sees it."""

    shell: Shell
    store: Store
    prelude: str  # for its PeerSession
    mirror: str = ""  # in that role, the folder or file to fill


class Delivery:
    """With the role `estimate`, it only finds out what each node lacks. With `mirror`, the files go
    to the user's own folder and not to a store, and a failure is only logged."""

    def __init__(
        self,
        tree: Tree,
        origin: Origin,
        to: Destination,
        sites: Mapping[Node, Site],
        role: str = "receive",
        seeds: Seeds | None = None,
    ) -> None:
        self._tree = tree
        self._origin = origin
        self._to = to
        self._sites = sites
        self._role = role
        self._seeds = seeds
        self._word = secrets.token_hex(8)
        self._holders: dict[Node, PeerSession] = {}
        present = [node for node, site in sites.items() if site.store.is_present]
        starts: list[Callable[[], PeerSession]]
        starts = [partial(self._hold, node) for node in present[:_MOST_HOLDERS]]
        self._chain = Chain([*starts, *filter(None, [origin.start_peer])])
        self._leaders: dict[Node, Future[None]] = {}
        self._seed_givers: list[PeerSession] = []
        self._first_seeding = threading.Lock()
        self._seeding = threading.Semaphore(_SEEDED_AT_ONCE)
        self._fatal: HostError | None = None

    def run(
        self, nodes: Sequence[Node], step: str, optional: Collection[Node] = ()
    ) -> dict[Node, int]:
        """The bytes that came to each node that has it now, or that would. Others have failed."""
        lacking = [node for node in nodes if not self._sites[node].store.is_present]
        lengths = {node: 0 for node in nodes if node not in lacking}
        firsts = self._one_for_each_folder(lacking)
        leaders = [node for node in firsts if node is self._origin.node]
        leaders = leaders or [node for node in firsts if self._sites[node].store.has_blobs]
        self._leaders = {node: Future() for node in leaders}
        give = self._give_quietly if self._role == "mirror" else self._give
        try:
            # The others then find it there, or go on with it.
            for group in filter(None, [firsts, [node for node in lacking if node not in firsts]]):
                # Each try goes on where the last one ended, however long that took.
                retry = replace(group[0].cluster.retry, deadline=math.inf)
                lengths |= on_each(group, step, give, retry, optional)
        finally:
            self._chain.close()
            for peer in self._holders.values():
                peer.close()
        return {node: lengths[node] for node in nodes if node in lengths}

    def _one_for_each_folder(self, nodes: list[Node]) -> list[Node]:
        """Of the hosts that share a folder, only one can make a link there."""
        if len(nodes) < 2 or self._role == "estimate":
            return nodes
        name = f".first-{secrets.token_hex(8)}"
        late = set()

        def ask(script: str, node: Node) -> None:
            site = self._sites[node]
            with contextlib.suppress(HostError):  # the transfer will tell
                folder = quoting.quote(site.store.folder)
                if not site.shell.ask(f"mkdir -p {folder} && cd {folder} && {script}").status:
                    late.add(node)

        threads.each(nodes, partial(ask, f"! ln -sT . {name} && [ -L {name} ]"))
        firsts = [node for node in nodes if node not in late]
        threads.each(firsts, partial(ask, f"rm -f {name}"))
        return firsts

    def _give_quietly(self, node: Node) -> int:
        try:
            return self._give(node)
        except HostError as error:
            node.log(error.message)
            return 0

    def _give(self, node: Node) -> int:
        with contextlib.ExitStack() as on_failure:
            try:
                peer, length = self._start(node, on_failure)
                length += self._receive(peer)
            except PeerError as error:
                raise self._explain(node, error) from error
            finally:
                self._note_joined(node)
            on_failure.pop_all()  # it serves the next host until all are done
        return length

    def _start(self, node: Node, on_failure: contextlib.ExitStack) -> tuple[PeerSession, int]:
        """Its peer, and the bytes that it took to get one."""
        if self._fatal:
            raise self._fatal
        start = partial(self._open, node, self._role, on_failure)
        if not (self._seeds and self._seeds.are_needed(node, self._to)):
            return start(), 0
        plant = partial(self._seeds.plant, node, self._sites[node].store.folder)
        node.say(f"getting ready for {self._to.title}")
        with contextlib.ExitStack() as turn:
            turn.enter_context(self._first_seeding)
            if givers := [each for each in self._seed_givers if not each.has_ended]:
                turn.close()
                turn.enter_context(self._seeding)
            length = (givers and self._fetch_seeds(node, random.choice(givers), plant)) or plant()
            self._seed_givers.append(peer := start())
        return peer, length

    def _fetch_seeds(self, node: Node, giver: PeerSession, plant: Callable[..., int]) -> int:
        outcomes = reach(node.host, [(a, giver.port) for a in addresses_for(node, giver.node)])
        for target in (target for target in outcomes if outcomes[target] == OPEN):
            with contextlib.suppress(PeerError):
                return plant((*target, self._word))
        node.log(f"{giver.node.name} cannot be reached on port {giver.port}")
        return 0

    def _open(self, node: Node, role: str, on_failure: contextlib.ExitStack) -> PeerSession:
        site = self._sites[node]
        peer = PeerSession(node, site.shell, site.prelude, self._origin.answer)
        on_failure.callback(peer.close)
        folder = site.mirror or site.store.folder
        peer.call("open", folder=folder, root=self._tree.root, role=role, is_data=self._to.is_data)
        peer.serve(self._word)
        if role != "hold":
            # The first in the chain takes from the origin, so it should be near it, or lack little.
            if node not in self._leaders:
                wait(self._leaders.values(), _HEAD_START_SECONDS)
            self._chain.join(peer)
            self._note_joined(node)
        return peer

    def _note_joined(self, node: Node) -> None:
        if node in self._leaders and not self._leaders[node].done():
            self._leaders[node].set_result(None)

    def _hold(self, node: Node) -> PeerSession:
        if node not in self._holders or self._holders[node].has_ended:
            self._holders[node] = self._open(node, "hold", contextlib.ExitStack())
        return self._holders[node]

    def _receive(self, peer: PeerSession) -> int:
        node = peer.node
        to = self._to
        store = self._sites[node].store
        failed: set[PeerSession] = set()
        lack = self._from_upstream(peer, "plan", failed)
        require_room(node, store, to, lack["bytes"], lack["files"])
        if self._role == "estimate":
            return int(lack["bytes"])
        length = int(self._from_upstream(peer, "fetch", failed)["bytes"])
        if self._role == "receive":
            peer.call(
                "assemble",
                name=to.name,
                owner=to.owner,
                placeholder=to.placeholder,
                replaces=store.is_damaged,
            )
        return length

    def _from_upstream(
        self, peer: PeerSession, command: str, failed: set[PeerSession]
    ) -> dict[str, Any]:
        node = peer.node
        trouble = ""

        def call(giver: str, upstream: Sequence[object] | None) -> dict[str, Any]:
            if self._fatal:
                raise self._fatal
            doing = f"getting {self._to.title} from {giver}"
            if command == "fetch":
                node.say(doing)
            return peer.call(command, Meter(node.show_progress, doing).show, upstream=upstream)

        for giver in (each for each in self._chain.upstreams(peer) if each not in failed):
            try:
                return call(giver.node.name, (addresses_for(node, giver.node), giver.port))
            except PeerError as error:
                is_at_fault = error.kind == "changed" and giver.is_origin
                if is_at_fault or error.kind not in ("no-route", "upstream", "changed"):
                    raise
                failed.add(giver)
                verb = "cannot be reached" if error.kind == "no-route" else "has failed"
                trouble = f"{giver.node.name} {verb} on port {giver.port}: {error.detail}"
                node.log(trouble)
        if self._origin.answer:
            return call("this machine", None)
        message = f"no host can give it this version of {self._to.title}"
        fix = "See that a host which has it is on. `sshcluster up --no-restart` sends the newest."
        if trouble:
            fix = "Run this again. If a firewall is in the way, set `ports`, and open those."
        raise TransientError("ship", message, fix, [trouble] if trouble else [])

    def _explain(self, node: Node, error: PeerError) -> HostError:
        to = self._to
        folder = self._sites[node].store.folder
        said = error.detail.splitlines()
        if error.kind in ("changed", "upstream"):
            self._fatal = source_error(self._origin.name, error)
            return self._fatal
        if error.kind == "full":
            message = f"the disk or the quota under {folder} filled up as {to.title} came"
            return HostError("disk-space", message, f"Make room, or {to.how_to_move}.", said)
        fix = f"That folder has to take files and run programs. Correct that, or {to.how_to_move}."
        return TransientError("ship", f"{to.title} cannot be unpacked in {folder}", fix, said)


def source_error(name: str, error: PeerError) -> HostError:
    if error.kind == "changed":
        fix = "Let whatever writes to it finish, and try again. If nothing does, `touch` that file."
        return HostError("source", f"{name} has changed while it was read", fix, [error.detail])
    if error.kind == "too-many":
        message = f"{name} has more than {MOST_FILES:,} files and folders"
        return HostError("source", message, "Exclude some, or pack them into archives.")
    return HostError("source", f"{name} cannot be read: {error.detail}", "Correct or exclude that.")
