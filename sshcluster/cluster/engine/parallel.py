"""One step on many nodes at once, each retried alone."""

import contextlib
from collections.abc import Callable, Collection, Iterable
from typing import TypeVar

import tenacity

from sshcluster.base import threads
from sshcluster.base.errors import AbortError, CrashError, HostError, TransientError, as_host_error
from sshcluster.base.model import RetryPolicy
from sshcluster.cluster.engine.node import Node

T = TypeVar("T")

ONCE = RetryPolicy(attempts=1)


def on_each(
    nodes: Iterable[Node],
    step: str,
    work: Callable[[Node], T],
    retry: RetryPolicy | None = None,
    optional: Collection[Node] = (),
    undo: Callable[[Node], object] = id,
    turn: Callable[[Node], contextlib.AbstractContextManager[object]] = contextlib.nullcontext,
) -> dict[Node, T]:
    """The results of the nodes that passed, in their order. The others' failures are reported.

    The cluster does not need the `optional` ones: each gets one try, and a failure only warns.
    `undo` is called for a node that was seen to fail for good. Its tries share one `turn`.
    """
    nodes = list(nodes)
    results = {}

    def run(node: Node) -> None:
        node.begin(step)
        policy = ONCE if node in optional else retry or node.cluster.retry
        try:
            with turn(node):
                results[node] = with_retries(policy, lambda: work(node), node.retry)
        except HostError as error:
            if not error.is_unknown:
                with contextlib.suppress(HostError), as_host_error():
                    undo(node)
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


def with_retries(
    policy: RetryPolicy, attempt: Callable[[], T], on_retry: Callable[[HostError, float], object]
) -> T:
    def announce(state: tenacity.RetryCallState) -> None:
        error = state.outcome.exception() if state.outcome else None
        assert isinstance(error, TransientError)
        on_retry(error, state.upcoming_sleep)

    def is_over(state: tenacity.RetryCallState) -> bool:
        crashed = state.outcome and isinstance(state.outcome.exception(), CrashError)
        is_late = tenacity.stop_before_delay(policy.deadline)(state) and not crashed
        return is_late or state.attempt_number >= policy.attempts

    return tenacity.Retrying(
        retry=tenacity.retry_if_exception_type(TransientError),
        stop=is_over,
        wait=tenacity.wait_exponential(policy.backoff, policy.max_backoff)
        + tenacity.wait_random(0, policy.jitter),
        before_sleep=announce,
        reraise=True,
    )(as_host_error()(attempt))
