"""Runs the user's command for each event, in order. A stuck mail server must delay no repair."""

import contextlib
import os
import queue
import subprocess
import sys
from collections.abc import Callable, Mapping

from sshcluster.base import threads

_HOOK_SECONDS = 60
_MOST_WAITING = 1000


class EventHook:
    def __init__(self, cluster: str, on_failure: Callable[[str], object]) -> None:
        self._cluster = cluster
        self._on_failure = on_failure
        self._waiting: queue.Queue[Mapping[str, str]] = queue.Queue(_MOST_WAITING)
        threads.background(self._run_each)

    def send(self, command: str, event: str, host: str, message: str, job: str = "") -> None:
        variables = {
            "SSHCLUSTER_HOOK": command,  # it may hold a password, so it is in no process list
            "SSHCLUSTER_EVENT": event,
            "SSHCLUSTER_EVENT_CLUSTER": self._cluster,
            "SSHCLUSTER_EVENT_HOST": host,
            "SSHCLUSTER_EVENT_MESSAGE": message.replace("\0", ""),
            "SSHCLUSTER_EVENT_JOB": job,
        }
        with contextlib.suppress(queue.Full):
            self._waiting.put_nowait(variables)

    def finish(self) -> None:
        """Gives the events that are still waiting a while to be told."""
        with contextlib.suppress(TimeoutError):
            threads.within(_HOOK_SECONDS, self._waiting.join)

    def _run_each(self) -> None:
        while True:
            env = {**os.environ, **self._waiting.get()}
            argv = ["/bin/sh", "-c", 'eval "$SSHCLUSTER_HOOK"']
            try:
                done = subprocess.run(
                    argv,
                    env=env,
                    stdin=subprocess.DEVNULL,
                    stdout=sys.stderr,
                    timeout=_HOOK_SECONDS,
                )
                if done.returncode:
                    self._on_failure(f"it exited with {done.returncode}")
            except subprocess.TimeoutExpired:
                self._on_failure(f"it had not ended after {_HOOK_SECONDS} s")
            except OSError as error:
                self._on_failure(str(error))
            self._waiting.task_done()
