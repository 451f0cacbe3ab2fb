"""All our threads. They are daemons, so that Ctrl-C never waits for a host."""

import threading
import time
from collections.abc import Callable, Iterable
from concurrent.futures import Future, as_completed, wait
from typing import TypeVar

T = TypeVar("T")
R = TypeVar("R")

MAX_PARALLEL = 128


def background(work: Callable[[], R]) -> Future[R]:
    future: Future[R] = Future()

    def run() -> None:
        try:
            future.set_result(work())
        except BaseException as error:
            future.set_exception(error)

    threading.Thread(target=run, daemon=True).start()
    return future


def each(items: Iterable[T], work: Callable[[T], object]) -> None:
    """Do the work for all items at once. An exception is raised here."""
    items = list(items)
    waiting = iter(items)  # a list's iterator gives each item to one thread only

    def drain() -> None:
        for item in waiting:
            work(item)

    for future in [background(drain) for _ in items[:MAX_PARALLEL]]:
        future.result()


def within(seconds: float, work: Callable[[], R]) -> R:
    """Put a deadline on a call that has none of its own. The call is abandoned, not ended."""
    future = background(work)
    if not wait([future], seconds).done:
        raise TimeoutError("timed out")
    return future.result()


def first_success(futures: list[Future[R]], discard: Callable[[R], object]) -> Future[R] | None:
    """The first future to succeed, or None. The others' results are discarded when they come."""

    def tidy(loser: Future[R]) -> None:
        if loser.exception() is None:
            discard(loser.result())

    winner = next((done for done in as_completed(futures) if done.exception() is None), None)
    for loser in set(futures) - {winner}:
        loser.add_done_callback(tidy)
    return winner


class Deadline:
    def __init__(self, seconds: float) -> None:
        self.seconds = seconds
        self.restart()

    def restart(self) -> None:
        self._end = time.monotonic() + self.seconds

    @property
    def left(self) -> float:
        return max(0.0, self._end - time.monotonic())

    @property
    def passed(self) -> bool:
        return not self.left
