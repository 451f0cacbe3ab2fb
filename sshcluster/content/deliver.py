"""Puts one tree on many nodes. Nothing that runs there is disturbed by it."""

import contextlib
import secrets
from collections.abc import Mapping
from dataclasses import replace

from sshcluster.base import quoting
from sshcluster.cluster.engine.node import Node
from sshcluster.cluster.engine.parallel import on_each
from sshcluster.content.relay import WORTH_RELAYING, Relay
from sshcluster.content.send import Delivery, Unpacker
from sshcluster.content.store import Destination, Store, read_store
from sshcluster.content.tree import Tree


def deliver(
    tree: Tree, unpacker: Unpacker, to: Destination, stores: Mapping[Node, Store], step: str
) -> list[Node]:
    """Returns the nodes that have it now. `stores` is what each was seen to have before."""
    link = f".first-{secrets.token_hex(8)}"

    def is_first(node: Node) -> bool:
        """Of the hosts that share a folder, only one can make the link."""
        folder = quoting.quote(stores[node].folder)
        return not node.host.ask(f"mkdir -p {folder} && ln -sT . {folder}/{link}").status

    asked = on_each([node for node in stores if not stores[node].is_present], step, is_first)
    firsts = {node: Delivery(tree, unpacker, to, stores[node]) for node in asked if asked[node]}
    relayed = {node for node, delivery in firsts.items() if delivery.length >= WORTH_RELAYING}
    unused = dict(firsts)  # a second try has to look again, and goes on from what has come

    def give(node: Node, relay: Relay | None) -> None:
        length = None
        if delivery := unused.pop(node, None):
            if relay and node in relayed:
                length = relay.deliver(node, delivery)
            else:
                length = delivery.send(node)
        if length is None:
            store = read_store(node.host, to, node.facts.place)
            length = 0 if store.is_present else Delivery(tree, unpacker, to, store).send(node)
        node.record(bytes_sent=length, bytes_to_send=0)

    passed = [node for node in stores if stores[node].is_present]
    with contextlib.ExitStack() as cleanup:
        relay = Relay(len(relayed), cleanup) if len(relayed) > 1 else None
        # One host for each folder goes first. The others then find it there, or go on with it.
        for group in (list(firsts), [node for node in asked if node not in firsts]):
            if group:
                # One try may take as long as that, and the next goes on where it ended.
                retry = replace(group[0].cluster.retry, deadline=group[0].timeouts.setup)
                passed += on_each(group, step, lambda node: give(node, relay), retry)
    return passed
