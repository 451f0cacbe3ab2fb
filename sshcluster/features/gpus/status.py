"""The cards' part of `status`."""

import time
from collections.abc import Iterator, Sequence
from dataclasses import replace

from sshcluster.base.model import CardReport, Usage
from sshcluster.cluster.engine.node import Node
from sshcluster.cluster.facts.processes import Process
from sshcluster.cluster.observe.judge import Observation
from sshcluster.features.gpus import checks
from sshcluster.features.gpus.cards import (
    HIDDEN_PROCESS,
    Card,
    chosen_by_us,
    given_to_ray,
    read_cards,
)

_IDLE_SECONDS = 4


def report_cards(node: Node, seen: Observation, usage: Usage | None) -> None:
    listed = seen.verdict.listed
    count = listed.resources.get("GPU", 0) if listed else 0
    if node.spec.shares_host and not count:  # the others on that machine are not our concern
        return
    cards = read_cards(node.host)
    in_ray = given_to_ray(cards, seen.variables, count)
    shown = in_ray if node.spec.shares_host else cards
    node.record(cards=tuple(_describe(card, card in in_ray, seen.ours) for card in shown))
    if not (usage and cards):
        return
    loads = [card.load for card in in_ray if card.load is not None]
    if len(loads) == len(in_ray):
        node.record(usage=replace(usage, gpus_used=sum(loads) / 100))
    # From the host, the processes in our own container look like another user's.
    if (chosen := chosen_by_us(seen.variables)) is not None and not node.spec.container:
        node.check(checks.out_of_step(node.name, cards, chosen, _how_to_follow(node)))
    if idle := _count_idle(node, usage.gpus_reserved or 0, in_ray):
        node.check([checks.idle(node.name, idle, _IDLE_SECONDS)])


def _how_to_follow(node: Node) -> str:
    if node.is_head:
        return "`sshcluster up` chooses the head's cards anew. It ends all running work."
    by_hand = f"`sshcluster restart {node.name}` does so now"
    return f"A keeper or `watch` restarts it once it is idle. {by_hand}."


def _count_idle(node: Node, reserved: float, in_ray: Sequence[Card]) -> int:
    """nvidia-smi's load is that of the last second at most, so an idle card is looked at again."""
    uuids = {card.uuid for card in in_ray}
    looks = [in_ray]
    while checks.idle_count(reserved, looks) and len(looks) <= _IDLE_SECONDS:
        time.sleep(1)
        looks.append([card for card in read_cards(node.host) if card.uuid in uuids])
    return checks.idle_count(reserved, looks)


def _describe(card: Card, is_in_ray: bool, ours: Sequence[Process]) -> CardReport:
    return CardReport(
        card.index,
        card.uuid,
        card.model,
        card.memory_used,
        card.memory_total,
        card.load,
        is_in_ray,
        tuple(dict.fromkeys(_users(card, ours))),
    )


def _users(card: Card, ours: Sequence[Process]) -> Iterator[str]:
    by_pid = {process.pid: process for process in ours}
    for each in card.processes:
        if (process := by_pid.get(each.pid)) is None:
            yield str(each)
        elif job := process.env.get("SSHCLUSTER_JOB"):
            yield f"job {job}"
        else:
            yield f"this cluster's {''.join(process.argv[:1]).strip()} (pid {each.pid})"
    if HIDDEN_PROCESS in card.strangers:
        yield HIDDEN_PROCESS
