"""The jobs' folders, as the dispatcher reads and writes them."""

from __future__ import annotations

import contextlib
import os
import subprocess
import time
from dataclasses import dataclass
from pathlib import Path

from sshcluster.features.jobs.history import HISTORY, TRIAL_LINES, JobRecord, Trials, parse_record

_COARSEST_TIME_SECONDS = 2  # of a file system's times
_FULL_LOOK_SECONDS = 30


@dataclass(frozen=True)
class JobFolder:
    path: Path

    def record(self) -> JobRecord:
        text = (self.path / HISTORY).read_text(errors="replace")
        return parse_record(f"{self.path.name} \n{text}", "", "", int(time.time()))

    def note(self, *events: tuple[str, object]) -> None:
        """All in one write. It begins a new line, in case a power cut has torn the last."""
        lines = "".join(f"{event} {int(time.time())} {detail}\n" for event, detail in events)
        with (self.path / HISTORY).open("a") as history:
            history.write(f"\n{lines}")
            history.flush()
            os.fsync(history.fileno())
        os.utime(self.path.parent)  # by which others see that something has changed

    def have_all_trials_failed(self) -> bool:
        search = ["grep", "-aEo", TRIAL_LINES, str(self.path / "output.log")]
        found = subprocess.run(search, capture_output=True, env={**os.environ, "LC_ALL": "C"})
        return Trials.of(found.stdout.decode(errors="replace")).have_all_failed


class Histories:
    """The records of all jobs. Only a history that has grown is read again."""

    def __init__(self, top: Path) -> None:
        self.records: dict[str, JobRecord] = {}
        self._top = top
        self._sizes: dict[str, int] = {}
        self._top_time = 0
        self._changed = 0.0
        self._looked = 0.0

    def may_have_changed(self) -> bool:
        now = time.monotonic()
        with contextlib.suppress(FileNotFoundError):
            if (top_time := self._top.stat().st_mtime_ns) != self._top_time:
                self._top_time = top_time
                self._changed = now
                return True
        is_recent = self._looked - self._changed < _COARSEST_TIME_SECONDS
        return now - self._looked > (0.5 if is_recent else _FULL_LOOK_SECONDS)

    def refresh(self) -> None:
        self._looked = time.monotonic()
        sizes = {}
        records = {}
        for job in os.listdir(self._top):
            history = self._top / job / HISTORY
            try:
                size = history.stat().st_size
                is_known = self._sizes.get(job) == size
                records[job] = self.records[job] if is_known else JobFolder(history.parent).record()
                sizes[job] = size
            except FileNotFoundError:  # it is being removed
                continue
            except OSError:  # a network disk's trouble is no reason to end a job
                records.update({job: self.records[job]} if job in self.records else {})
        self._sizes = sizes
        self.records = records
