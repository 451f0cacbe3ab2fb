"""One step on many nodes at once, each retried alone."""

from collections.abc import Callable, Collection, Iterable
from dataclasses import replace
from typing import TypeVar

from sshcluster.base import threads
from sshcluster.base.errors import AbortError, HostError
from sshcluster.base.model import RetryPolicy
from sshcluster.cluster.engine.node import Node
from sshcluster.cluster.engine.retries import with_retries

T = TypeVar("T")

ONCE = RetryPolicy(attempts=1)
_BRIEF_SECONDS = 10


def briefly(policy: RetryPolicy) -> RetryPolicy:
    """For commands that should not wait for a host that is off as long as `up` would."""
    return replace(policy, deadline=min(policy.deadline, _BRIEF_SECONDS))


def on_each(
    nodes: Iterable[Node],
    step: str,
    work: Callable[[Node], T],
    retry: RetryPolicy | None = None,
    optional: Collection[Node] = (),
) -> dict[Node, T]:
    """The results of the nodes that passed, in their order. The others' failures are reported.

    The cluster does not need the `optional` ones: each gets one try, and a failure only warns.
    """
    nodes = list(nodes)
    results = {}

    def run(node: Node) -> None:
        node.begin(step)
        policy = ONCE if node in optional else retry or node.cluster.retry
        try:
            results[node] = with_retries(policy, lambda: work(node), node.retry)
        except HostError as error:
            node.fail(error, node in optional)

    threads.each(nodes, run)
    return {node: results[node] for node in nodes if node in results}


def on_one(node: Node, step: str, work: Callable[[], T], retry: RetryPolicy | None = None) -> T:
    """A step without which the command cannot go on."""
    for result in on_each([node], step, lambda _: work(), retry).values():
        return result
    raise AbortError


def connect(
    nodes: Iterable[Node], retry: RetryPolicy | None = None, optional: Collection[Node] = ()
) -> list[Node]:
    return list(on_each(nodes, "connect", Node.connect, retry, optional))
