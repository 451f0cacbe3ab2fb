"""A job's history on the head's disk: a line `EVENT TIME DETAIL` for each thing that has happened.

The dispatcher reads it too, so this file keeps to Python 3.8 and the standard library.
"""

from __future__ import annotations

import json
import re
from dataclasses import dataclass, field, replace
from typing import Any, Mapping, Sequence

HISTORY = ".sshcluster-history"
_ATTEMPT = "sshcluster: attempt "
_INCOMPLETE = "Trials did not complete: "
_STATUS = "Trial status: "  # as in "Trial status: 2 ERROR | 1 TERMINATED"; not with verbose=0
TRIAL_LINES = rf"{_ATTEMPT}[0-9]+$|{_INCOMPLETE}\[.*]|{_STATUS}[0-9A-Z |]+"  # for grep -Eo


@dataclass(frozen=True)
class Trials:
    """How a job's Tune trials ended. Tune only logs their errors, and the script exits with 0."""

    errored: int
    have_all_failed: bool  # False where Tune has not said

    @staticmethod
    def of(lines: str) -> Trials:
        """From the parts of the job's output that match TRIAL_LINES."""
        last_attempt = lines.rpartition(_ATTEMPT)[2]
        lists = re.findall(f"{_INCOMPLETE}(.*)", last_attempt)
        states = " ".join(re.findall(f"{_STATUS}(.*)", last_attempt)).split()
        errored = sum(1 + names.count(",") for names in lists)
        return Trials(errored, bool(errored) and "ERROR" in states and "TERMINATED" not in states)


@dataclass(frozen=True)
class JobRecord:
    id: str
    cluster: str = ""
    command: str = ""
    # Its name, project, commit, needs and so on. Empty for a job of an earlier release, which was
    # handed to Ray's Jobs API and not to our queue.
    details: Mapping[str, Any] = field(default_factory=dict)
    retries: int = 0
    retries_failures: bool = False
    is_retried_by_keeper: bool = False  # it has run under the keeper that the head has now
    started: float = 0
    order: float = 0  # the lowest goes first
    queued: float | None = None  # since when it waits for its next attempt
    is_released: bool = False  # the jobs that it was to follow have succeeded
    attempts: int = 0
    age: float = 0  # of its last line
    pid: int | None = None  # while it runs
    begun: float | None = None  # this and the rest are of its last attempt
    ended: float | None = None
    ranks: Sequence[Mapping[str, Any]] = ()  # each with its `host`, `address` and `cards`
    environment: str | None = None
    has_rebooted: bool = False
    exit_code: int | None = None
    cause: str = ""  # which rank has failed, or was lost
    refusal: str | None = None  # why it could not be started
    trials: Trials | None = None  # once its output has been searched for them
    was_stopped: bool = False
    was_told: bool = False

    @property
    def is_waiting(self) -> bool:
        return self.queued is not None and not self.was_stopped

    @property
    def after(self) -> Sequence[str]:
        return () if self.is_released else self.details.get("after", ())


def parse_record(text: str, keeper: str, boot: str, now: int) -> JobRecord:
    """The first line has its id, and a pid if it runs. A damaged line is passed over."""
    first, *lines = text.split("\n")
    name, _, pid = first.rpartition(" ")
    record = JobRecord(name, pid=int(pid) if pid else None)
    for line in lines:
        event, when, rest = [*line.split(" ", 2), "", ""][:3]
        try:
            changes = _changes(record, event, int(when), rest, keeper, boot)
            record = replace(record, age=now - int(when), **changes)
        except (ValueError, TypeError, KeyError):
            continue
    return record


def _changes(
    record: JobRecord, event: str, when: int, rest: str, keeper: str, boot: str
) -> dict[str, Any]:
    changes: dict[str, Any] = {}
    if event == "made":
        about = json.loads(rest)
        changes = {key: about[key] for key in ("cluster", "command", "retries", "retries_failures")}
        changes.update(started=when, details=about.get("details", {}))
        changes.update(is_retried_by_keeper=bool(keeper) and about["keeper"] == keeper)
    elif event == "queued":
        changes.update(queued=when, order=record.order or float(rest), refusal=None)
    elif event == "front":
        changes.update(order=-float(rest))
    elif event == "released":
        changes.update(is_released=True)
    elif event == "submitted":
        changes = dict.fromkeys(["queued", "begun", "ended", "exit_code", "refusal", "trials"])
        changes.update(attempts=record.attempts + 1, cause="")
    elif event == "keeper":
        changes.update(is_retried_by_keeper=bool(keeper) and rest == keeper)
    elif event == "placed":
        about = json.loads(rest)
        changes.update(ranks=about["ranks"], environment=about["environment"])
    elif event == "begun":
        changes.update(begun=when, has_rebooted=rest != boot)
    elif event == "ended":
        changes.update(ended=when, exit_code=int(rest))
    elif event == "cause":
        changes.update(ended=when, cause=json.loads(rest))
    elif event == "trials":
        changes.update(trials=Trials(**json.loads(rest)))
    elif event == "refused":
        changes.update(queued=None, refusal=json.loads(rest))
    elif event == "stopped" and record.exit_code != 0:  # or the request came too late
        changes.update(was_stopped=True, ended=record.ended or (when if record.begun else None))
    elif event == "told":
        changes.update(was_told=True)
    return changes
