"""The order in which a tree flows through the hosts. Each fetches from the one before it.

A host that joins goes to the end, and one that fails leaves. So no two ever wait for each other.
"""

import contextlib
import threading
from collections.abc import Callable, Iterator, Sequence

from sshcluster.base.errors import HostError
from sshcluster.cluster.checks.head_address import candidates, is_own
from sshcluster.cluster.engine.node import Node
from sshcluster.content.session import PeerError, PeerSession

_MOST_NEIGHBOURS = 3  # that a host tries, before it turns to those that have the whole tree


class Chain:
    """Each of `holders` gives the peer of a host with the whole tree, and starts it if need be."""

    def __init__(self, holders: Sequence[Callable[[], PeerSession]]) -> None:
        self._holders = holders
        self._members: list[PeerSession] = []
        self._starting = threading.Lock()

    def join(self, peer: PeerSession) -> None:
        self._members.append(peer)

    def upstreams(self, peer: PeerSession) -> Iterator[PeerSession]:
        """Those that it may fetch from, best first."""
        ahead = self._members[: self._members.index(peer)]
        alive = (each for each in reversed(ahead) if each.port and not each.has_ended)
        yield from (each for _, each in zip(range(_MOST_NEIGHBOURS), alive, strict=False))
        for start in self._holders:
            holder = None
            with self._starting, contextlib.suppress(HostError, PeerError):
                holder = start()
            if holder and holder.port:
                yield holder

    def close(self) -> None:
        for peer in self._members:
            peer.close()


def addresses_for(node: Node, giver: Node) -> list[str]:
    """Those of the giver that may lead to it from this node, the likeliest first."""
    if giver.facts.network == node.facts.network:
        return ["127.0.0.1"]
    known = candidates(giver.facts, [giver.spec.address or ""])
    return [address for address in known if not is_own(address, node.facts)]
