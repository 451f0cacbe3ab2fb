"""Whose choice a node's cards are: the user's, a scheduler's, or ours."""

from collections.abc import Sequence

from sshcluster.cluster.checks.node_facts import NodeFacts
from sshcluster.cluster.engine.node import Node
from sshcluster.cluster.facts.ray_environment import Environment
from sshcluster.features.gpus.cards import VISIBLE, Card, given_to_ray


def stated_count(node: Node, found: Environment) -> int | None:
    facts = NodeFacts(node.name, node.is_head, node.facts, found, resources=node.spec.resources)
    return facts.stated("GPU")


def is_ours_to_choose(node: Node, found: Environment) -> bool:
    """A driver that fails now may work at a later start. On a host with AMD's, it is a leftover."""
    machine = found.machine
    has_nvidia = machine.gpus or (machine.gpu_error and not machine.amd_gpus)
    is_stated = VISIBLE in found.variables or stated_count(node, found) is not None
    is_free = node.cluster.gpus == "free" and not node.spec.shares_host
    return bool(has_nvidia and is_free and not is_stated)


def cards_for_ray(node: Node, found: Environment, cards: Sequence[Card]) -> list[Card]:
    """Those that a start would take now."""
    if is_ours_to_choose(node, found):
        return [card for card in cards if not card.is_taken]
    return given_to_ray(cards, found.variables, stated_count(node, found))
