"""The file's `retry` policy: whether a failure gets another attempt, and after how long."""

import random
import time
from collections.abc import Callable
from typing import TypeVar

import tenacity

from sshcluster.base.errors import CrashError, HostError, TransientError, as_host_error
from sshcluster.base.model import RetryPolicy

T = TypeVar("T")


class Retries:
    """One node's failures at one task."""

    def __init__(self, policy: RetryPolicy) -> None:
        self._policy = policy
        self._attempts = 0
        self._seconds = 0.0  # of the failed attempts, and the pauses after them

    def pause_after(self, error: HostError, seconds: float) -> float | None:
        """None if there is to be no further attempt. `seconds` is how long this one took."""
        policy = self._policy
        pause = min(policy.backoff * 2.0 ** min(self._attempts, 30), policy.max_backoff)
        pause += random.uniform(0, policy.jitter)
        self._attempts += 1
        self._seconds += seconds + pause
        is_late = self._seconds >= policy.deadline and not isinstance(error, CrashError)
        if is_late or self._attempts >= policy.attempts or not isinstance(error, TransientError):
            return None
        return pause


def with_retries(
    policy: RetryPolicy, attempt: Callable[[], T], on_retry: Callable[[HostError, float], object]
) -> T:
    retries = Retries(policy)
    began = time.monotonic()
    pause = 0.0

    def should_retry(error: BaseException) -> bool:
        nonlocal began, pause
        if not isinstance(error, HostError):
            return False
        if (granted := retries.pause_after(error, time.monotonic() - began)) is None:
            return False
        pause = granted
        began = time.monotonic() + pause
        on_retry(error, pause)
        return True

    retrying = tenacity.Retrying(
        retry=tenacity.retry_if_exception(should_retry), wait=lambda _: pause
    )
    return retrying(as_host_error()(attempt))
