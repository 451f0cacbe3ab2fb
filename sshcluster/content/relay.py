"""Spares the operator's link: of the hosts that lack a tree, only one is sent it.

That one hands its blobs on over the hosts' own network, and so does each host that has got them.
One that cannot get them that way is sent them over SSH.
"""

import contextlib
import secrets
import threading
from collections.abc import Iterator
from dataclasses import dataclass

from sshcluster.base import quoting, script_output
from sshcluster.base.errors import HostError, TransientError
from sshcluster.base.scripts import Scripts
from sshcluster.cluster.checks.head_address import candidates, is_own
from sshcluster.cluster.engine.node import Node
from sshcluster.cluster.facts.host import OPEN, reach
from sshcluster.content.send import Delivery
from sshcluster.remote.conversation import Conversation

_SCRIPTS = Scripts(__file__)
WORTH_RELAYING = 5_000_000
_TAKERS_AT_ONCE = 4  # from one host


@dataclass(frozen=True)
class _Giver:
    node: Node
    port: int


class Relay:
    def __init__(self, hosts: int, cleanup: contextlib.ExitStack) -> None:
        self._to_come = hosts
        self._cleanup = cleanup
        self._greeting = secrets.token_hex(8)
        self._secret = secrets.token_hex(16)
        self._changed = threading.Condition()
        self._free: list[_Giver] = []  # each as often as it has room for a taker
        self._at_work = 0  # hosts that are getting it, and may then give it

    def deliver(self, node: Node, delivery: Delivery) -> int | None:
        """The number of bytes that it got. None if it has to be sent what it still lacks."""
        node.say(f"waiting for {delivery.to.title}")
        with self._changed:
            self._changed.wait_for(lambda: self._free or not self._at_work)
            self._to_come -= 1
            self._at_work += 1
            giver = self._free.pop(0) if self._free else None
            will_give = self._to_come > len(self._free)
        try:
            length = self._fetch(node, giver, delivery) if giver else delivery.send(node)
            if length is not None and will_give:
                self._serve(node, delivery)
            return length
        finally:
            self._announce(*filter(None, [giver]), done=1)

    def _fetch(self, node: Node, giver: _Giver, delivery: Delivery) -> int | None:
        if (address := next(self._ways(node, giver), None)) is None:
            node.log(f"{giver.node.name} cannot be reached on port {giver.port}")
            return None
        node.say(f"fetching {delivery.to.title} from {giver.node.name}")
        try:
            return delivery.fetch(node, address, giver.port, self._secret)
        except TransientError as error:
            if error.is_unknown:
                raise
            node.log("\n".join([error.message, *error.output]))
            return None

    def _announce(self, *free: _Giver, done: int = 0) -> None:
        with self._changed:
            self._free += free
            self._at_work -= done
            self._changed.notify_all()

    def _ways(self, node: Node, giver: _Giver) -> Iterator[str]:
        own = candidates(giver.node.facts, [giver.node.spec.address or ""])
        targets = [(address, giver.port) for address in own if not is_own(address, node.facts)]
        outcomes = reach(node.host, targets, self._greeting)
        return (target[0] for target in targets if outcomes.get(target) == OPEN)

    def _serve(self, node: Node, delivery: Delivery) -> None:
        unpacker = delivery.unpacker
        tree_folder = quoting.quote(f"{delivery.folder}/{delivery.to.name}")
        python = unpacker.word_for(unpacker.python, tree_folder)
        zstd = unpacker.word_for(unpacker.zstd, tree_folder)
        # Where ports are pinned, ten near the end of the range. The very last may be reserved.
        ports = (node.cluster.ports or range(0))[-2:-12:-1]
        blobs = quoting.quote(f"{delivery.folder}/.blobs")
        words = f"{blobs} {zstd} {quoting.join([self._greeting, *ports])}"
        script = quoting.exports({"SSHCLUSTER_RELAY_SECRET": self._secret})
        script += _SCRIPTS.python("relay_serve.py", f"{python} -IS", words)
        said: list[str] = []
        with contextlib.suppress(HostError):  # the others are then sent theirs
            server = Conversation(node.host, script, said.append)
            self._cleanup.callback(server.close)
            if server.wait_for(lambda: script_output.answer(said), node.timeouts.probe):
                giver = _Giver(node, script_output.answer(said)["port"])
                self._announce(*[giver] * _TAKERS_AT_ONCE)
