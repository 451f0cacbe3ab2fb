"""On the head: submits again the jobs that were lost, and tells of those that have ended."""

import os
from collections.abc import Callable
from pathlib import Path

from sshcluster.features.jobs.book import JobBook, JobState
from sshcluster.features.jobs.records import JOBS_FOLDER


class JobRetrier:
    def __init__(
        self, book: JobBook, on_end: Callable[[JobState], object], log: Callable[[str], object]
    ) -> None:
        self._book = book
        self._on_end = on_end
        self._log = log
        # Reading the records is costly. It is skipped until one of these two changes.
        self._folder_time: int | None = None
        self._running_pids: list[int] = []

    def forget(self) -> None:
        """Ray has been restarted, so every job has to be looked at."""
        self._folder_time = None

    def tend(self) -> None:
        top = Path.home() / JOBS_FOLDER
        folder_time = top.stat().st_mtime_ns if top.exists() else 0
        are_running = all(os.path.exists(f"/proc/{pid}") for pid in self._running_pids)
        if folder_time == self._folder_time and are_running:
            return
        self._folder_time = None
        self._running_pids = []
        is_any_waiting = False
        records = self._book.records()
        for record in records:
            is_held = record.is_waiting and record.after  # it fails with the job that it follows
            if record.was_told or not (record.is_retried_by_keeper or is_held):
                continue
            if record.pid:
                self._running_pids.append(record.pid)
            elif (job := self._book.state_of(record, records)).is_over:
                self._book.note(job.id, "told")
                self._on_end(job)
            elif not is_held:
                is_any_waiting = True
                if job.awaits_retry:
                    self._log(f"submitting {job.id} again: {job.message}")
                    self._book.submit_again(record)
        if not is_any_waiting:
            self._folder_time = folder_time
