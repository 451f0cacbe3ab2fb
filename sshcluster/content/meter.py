"""The progress of a long read or transfer, as a line now and then."""

import datetime
import time
from collections.abc import Callable

from sshcluster.base.amounts import size

_LEAST_SECONDS = 2
_MOST_SECONDS = 30


class Meter:
    def __init__(self, say: Callable[[str], object], doing: str) -> None:
        self._say = say
        self._doing = doing
        self._began = self._told = time.monotonic()
        self._done = 0

    def show(self, done: int, total: int) -> None:
        """A pipe gets each line, so they come less often as time passes."""
        now = time.monotonic()
        pause = min(_MOST_SECONDS, max(_LEAST_SECONDS, (now - self._began) / 10))
        if now - self._told < pause:
            return
        rate = (done - self._done) / (now - self._told)
        self._told = now
        self._done = done
        if rate > 0 and done < total:
            left = datetime.timedelta(seconds=round((total - done) / rate))
            share = f"{100 * done // total}% of {size(total)}"
            self._say(f"{self._doing}: {share}, {size(rate)}/s, {left} left")
