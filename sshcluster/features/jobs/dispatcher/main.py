"""The dispatcher's loop. The queue is the jobs' histories, so it holds nothing that can be lost."""

from __future__ import annotations

import collections
import contextlib
import os
import threading
import time
import traceback
from dataclasses import replace
from pathlib import Path

from sshcluster.features.jobs.dispatcher.attempt import Attempt, HeadFacts
from sshcluster.features.jobs.dispatcher.disk import Histories, JobFolder
from sshcluster.features.jobs.dispatcher.order import Needs, may_ask
from sshcluster.features.jobs.dispatcher.placement import RayAccess
from sshcluster.features.jobs.history import JobRecord

_TICK_SECONDS = 0.05
_SAME_HOSTS_SECONDS = 600  # for which a job's next attempt waits for the hosts that have its files
_MOST_EARLY_LOSSES = 10


class Dispatcher:
    def __init__(self, head: HeadFacts, cluster: str) -> None:
        self._head = head
        self._cluster = cluster
        self._top = Path(os.path.expanduser(head.jobs_folder))
        self._histories = Histories(self._top)
        self._attempts: dict[str, Attempt] = {}
        self._ended: collections.deque[str] = collections.deque()
        self._early_losses: collections.Counter[str] = collections.Counter()
        self._not_before: dict[str, float] = {}
        self._failed: set[tuple[str, int]] = (
            set()
        )  # attempts that exited with 0, but count as failed
        self._wake = threading.Event()
        self._connecting: threading.Thread | None = None

    def run(self) -> None:
        next_round = 0.0
        while self._head.is_ray_alive():
            is_woken = self._wake.wait(_TICK_SECONDS)
            if is_woken or self._histories.may_have_changed() or time.monotonic() > next_round:
                self._wake.clear()
                try:
                    is_any_waiting = self._round()
                except Exception:
                    traceback.print_exc()
                    is_any_waiting = True
                # Nodes may come and go.
                next_round = time.monotonic() + (1 if is_any_waiting else 3600)

    def _round(self) -> bool:
        while self._ended:  # ahead of the histories, which must show what these have written
            self._collect(self._ended.popleft())
        self._histories.refresh()
        records = self._histories.records
        ours = (each for each in records.values() if each.cluster == self._cluster)
        waiting = sorted((each for each in ours if each.is_waiting), key=lambda each: each.order)
        reserved = {job for job, attempt in self._attempts.items() if attempt.is_reserved}
        ready = {
            each.id: _needs_of(each)
            for each in waiting
            if each.id not in reserved and self._is_released(each)
        }
        chosen = [job for job, needs in ready.items() if not needs]
        placed = {job: needs for job, needs in ready.items() if needs}
        if placed and self._is_connected():
            chosen += may_ask(placed, self._head.ray.offers())
        for job, attempt in self._attempts.items():
            is_stopped = job not in records or records[job].was_stopped
            is_passed = job not in reserved and (job not in chosen or ready[job] != attempt.needs)
            attempt.is_unwanted |= is_stopped or (is_passed and not attempt.is_reserved)
        for job in chosen:
            if job not in self._attempts and time.monotonic() > self._not_before.get(job, 0):
                self._start(records[job], ready[job])
        return bool(ready)

    def _is_connected(self) -> bool:
        """Loading Ray takes seconds, for which the jobs that do not need it must not wait."""

        def connect() -> None:
            self._head.ray.connect()
            self._wake.set()

        if not (self._head.ray.is_connected or (self._connecting and self._connecting.is_alive())):
            self._connecting = threading.Thread(target=connect, daemon=True)
            self._connecting.start()
        return self._head.ray.is_connected

    def _is_released(self, record: JobRecord) -> bool:
        for job in record.after:
            earlier = self._histories.records.get(job)
            if not earlier or earlier.exit_code != 0 or (job, earlier.attempts) in self._failed:
                return False
            if JobFolder(self._top / job).have_all_trials_failed():
                self._failed.add((job, earlier.attempts))
                return False
        if record.after:  # the user may now remove those
            JobFolder(self._top / record.id).note(("released", ""))
        return True

    def _start(self, record: JobRecord, needs: Needs) -> None:
        ahead = [
            each
            for each in self._attempts.values()
            if each.is_reserved and each.is_quick_to_prepare and not each.settled.is_set()
            if set(each.needs.resources) & set(needs.resources)
        ]
        attempt = self._attempts[record.id] = Attempt(self._head, record, needs, ahead)

        def run() -> None:
            try:
                attempt.run(self._wake.set)
            finally:
                self._ended.append(record.id)
                self._wake.set()

        threading.Thread(target=run, daemon=True).start()

    def _collect(self, job: str) -> None:
        attempt = self._attempts.pop(job)
        self._not_before.pop(job, None)
        if attempt.has_begun:
            del self._early_losses[job]
        elif not attempt.is_unwanted:
            self._not_before[job] = time.monotonic() + 1
        if attempt.was_lost_early:
            self._early_losses[job] += 1
        if self._early_losses[job] >= _MOST_EARLY_LOSSES:
            del self._early_losses[job]
            attempt.refuse(f"its process on the node died {_MOST_EARLY_LOSSES} times as it started")


def _needs_of(record: JobRecord) -> Needs:
    needs = Needs(**record.details["needs"])
    if needs and record.ranks and time.time() - (record.queued or 0) < _SAME_HOSTS_SECONDS:
        return replace(needs, addresses=[each["address"] for each in record.ranks])
    return needs


def main(
    cluster: str,
    jobs_folder: str,
    keeper_folder: str,
    raylet: str,
    boot: str,
    gcs: str,
    address: str,
) -> None:
    def is_ray_alive() -> bool:
        with contextlib.suppress(OSError):
            return Path(f"/proc/{raylet}/stat").read_text().rpartition(") ")[2][0] not in "ZX"
        return False

    def keeper() -> str:
        """An earlier release's keeper has no file `away`, and knows nothing of the queue."""
        folder = Path(os.path.expanduser(keeper_folder))
        with contextlib.suppress(OSError):
            return (folder / "since").read_text().strip() if (folder / "away").exists() else ""
        return ""

    head = HeadFacts(RayAccess(gcs, address), jobs_folder, boot, keeper, is_ray_alive)
    Dispatcher(head, cluster).run()
    os._exit(0)
