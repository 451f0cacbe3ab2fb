"""Trying again, for the errors where that can help."""

from collections.abc import Callable
from typing import TypeVar

import tenacity

from sshcluster.errors import CrashError, TransientError
from sshcluster.model import RetryPolicy

R = TypeVar("R")


def with_retries(
    policy: RetryPolicy,
    attempt: Callable[[], R],
    on_retry: Callable[[TransientError, float], None],
) -> R:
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
    )(attempt)
