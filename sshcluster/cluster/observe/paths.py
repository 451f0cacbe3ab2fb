"""Proves that objects pass between the nodes, and that each can write to the storage."""

from collections.abc import Mapping

from sshcluster.base.errors import HostError
from sshcluster.base.threads import Deadline
from sshcluster.cluster.checks import network
from sshcluster.cluster.engine.node import Node
from sshcluster.cluster.observe.blocked_ports import blocked_ports
from sshcluster.cluster.observe.judge import REPAIR, SEE_LOGS, Observation, lost_error
from sshcluster.cluster.observe.observer import Depth, Observer
from sshcluster.config.ray_variables import STORAGE_URL_VARIABLE
from sshcluster.features.storage import checks as storage

_SUSPICIOUS_SECONDS = 4
_CHECK = "between-workers"


def prove_paths(observer: Observer, proofs: Mapping[Node, Observation]) -> dict[Node, HostError]:
    """The nodes that fail, each with the reason."""
    head = observer.head
    failed: dict[Node, HostError] = {}
    ids = {
        node: seen.verdict.listed.node_id for node, seen in proofs.items() if seen.verdict.listed
    }
    if proofs[head].lacks_storage_server:
        return {head: HostError("storage", "the storage's server is not running", REPAIR)}
    # Each worker's own proof has shown the way from it to the head.
    workers = [node for node in ids if not (node.is_head or _CHECK in node.waived)]
    pairs = network.pairs_to_try(workers)
    variables = proofs[head].storage
    writers = {node for node in ids if variables and "storage" not in node.waived}
    deadline = Deadline(head.timeouts.join)
    while pairs or writers:
        asked = [ids[node] for node in {*writers, *(node for pair in pairs for node in pair)}]
        wanted = [(ids[taker], ids[giver]) for taker, giver in pairs]
        passed, problems = observer.prover().exchange(asked, wanted, _SUSPICIOUS_SECONDS)
        for node in [node for node in writers if ids[node] in problems]:
            writers.remove(node)
            if problems[ids[node]]:
                failed[node] = storage.unwritable(problems[ids[node]], variables, node.is_head)
        if head in failed and STORAGE_URL_VARIABLE in variables:
            return {head: failed[head]}  # the workers write to the same disk, through it
        pairs = [pair for pair, both in zip(pairs, wanted, strict=True) if both not in passed]
        if silent := {*writers, *(node for pair in pairs for node in pair)}:
            lost = observer.lost_since({node: proofs[node] for node in {head, *silent}})
            if head in lost:
                return {head: lost_error()}
            failed |= {node: lost_error() for node in lost}
        for taker, giver in pairs:
            if not failed.keys() & {taker, giver}:
                failed |= _why(observer, taker, giver, deadline.passed)
        if deadline.passed:
            late = "its task had not run by the end of timeouts.join"
            for node in writers - failed.keys():
                unreachable = observer.observe(node, Depth.PROCESSES).failure
                failed[node] = unreachable or storage.unwritable(late, variables, node.is_head)
        pairs = [p for p in pairs if not failed.keys() & p]
        writers = writers - failed.keys()
    return failed


def _why(observer: Observer, taker: Node, giver: Node, is_late: bool) -> dict[Node, HostError]:
    if blocked := blocked_ports(taker, giver, observer.processes):
        return dict([blocked])
    message = f"an object from {giver.name} had not arrived by the end of timeouts.join"
    fix = f"Check that large packets pass between the two: their MTUs may differ. {SEE_LOGS}"
    return {taker: HostError(_CHECK, message, fix)} if is_late else {}
