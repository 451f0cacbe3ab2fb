"""Spares the operator's link: of the hosts that lack the same files, only one is sent them.

It keeps a copy of what came, and hands that on over the hosts' own network. So does each host that
has got it. One that cannot get it that way is sent it over SSH.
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
from sshcluster.content.send import Delivery, Stream
from sshcluster.remote.conversation import Conversation

_SCRIPTS = Scripts(__file__)
WORTH_RELAYING = 5_000_000
_TAKERS_AT_ONCE = 4  # from one host


@dataclass(frozen=True)
class _Giver:
    node: Node
    port: int
    stream: Stream


class Relay:
    def __init__(self, hosts: int, cleanup: contextlib.ExitStack) -> None:
        self._to_come = hosts
        self._cleanup = cleanup
        self._greeting = secrets.token_hex(8)
        self._secret = secrets.token_hex(16)
        self._changed = threading.Condition()
        self._free: list[_Giver] = []  # each as often as it has room for a taker
        self._at_work = 0  # hosts that are getting it, and may then give it

    def deliver(self, node: Node, delivery: Delivery, owner: str) -> int | None:
        """The number of bytes that it got. None if it has to be sent what it still lacks."""
        node.say("waiting for the environment")
        with self._changed:
            self._changed.wait_for(lambda: self._free or not self._at_work)
            self._to_come = self._to_come - 1
            self._at_work = self._at_work + 1
            giver = self._free.pop(0) if self._free else None
            will_give = self._to_come > len(self._free)
        # `clean` and the next delivery remove a copy that a killed command has left.
        copy = f"{delivery.folder}/.first-{secrets.token_hex(8)}" if will_give else ""
        try:
            if not giver:
                stream = delivery.send(node, owner, copy)
            elif self._fetch(node, giver, delivery, owner, copy):
                stream = giver.stream
            else:
                return None
            if copy:
                self._serve(node, delivery.python, copy, stream)
            return stream.length
        finally:
            self._announce(*filter(None, [giver]), done=1)

    def _fetch(self, node: Node, giver: _Giver, delivery: Delivery, owner: str, copy: str) -> bool:
        if (address := next(self._ways(node, giver), None)) is None:
            node.log(f"{giver.node.name} cannot be reached on port {giver.port}")
            return False
        node.say(f"fetching the environment from {giver.node.name}")
        try:
            delivery.fetch(node, owner, copy, (address, giver.port, self._secret), giver.stream)
        except TransientError as error:
            if error.is_unknown:
                raise
            node.log("\n".join([error.message, *error.output]))
            return False
        return True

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

    def _serve(self, node: Node, python: str, copy: str, stream: Stream) -> None:
        said: list[str] = []
        ports = (node.cluster.ports or range(0))[-2:-12:-1]
        words = quoting.join([copy, self._greeting, *ports])
        script = quoting.exports({"SSHCLUSTER_RELAY_SECRET": self._secret})
        script += _SCRIPTS.python("relay_serve.py", f"{quoting.quote(python)} -IS", words)
        with contextlib.suppress(HostError):  # the others are then sent theirs
            server = Conversation(node.host, script, said.append)
            self._cleanup.callback(server.close)
            if server.wait_for(lambda: script_output.answer(said), node.timeouts.probe):
                self._announce(
                    *[_Giver(node, script_output.answer(said)["port"], stream)] * _TAKERS_AT_ONCE
                )
