"""Removes the folders of jobs whose results are safe on their owner's machine, and no others."""

import os
import time
from collections.abc import Callable, Iterator
from pathlib import Path

from sshcluster.base import quoting
from sshcluster.features.jobs.book import JobBook
from sshcluster.features.jobs.history import HISTORY
from sshcluster.features.jobs.records import FETCHED, JOBS_FOLDER
from sshcluster.features.jobs.room import read_room
from sshcluster.remote.shell import Shell

_KEPT_SECONDS = 7 * 24 * 3600
_REMOVING_SECONDS = 3600


def remove_fetched(
    shell: Shell, book: JobBook, log: Callable[[str], object], is_head: bool = True
) -> None:
    """Removes jobs a week after their fetch, or at once, earliest first, if room is short."""
    marks = (Path.home() / JOBS_FOLDER).glob(f"*/{FETCHED}")
    fetches = sorted((mark.stat().st_mtime, mark.parent) for mark in marks)
    is_short = bool(fetches) and _is_short(shell)
    due = [each for each in fetches if is_short or time.time() - each[0] > _KEPT_SECONDS]
    # Another cluster may share this home, and `on_event` has to hear of a job before it goes.
    records = book.records() if due and is_head else []
    ours = {record.id for record in records if record.was_told or not record.is_retried_by_keeper}
    ours -= {job for record in records if record.is_waiting for job in record.after}
    for fetched, job in due:
        is_ranks = not (job / HISTORY).exists()  # a worker's part of a job
        if not (is_ranks or job.name in ours) or _has_changed(job, fetched):
            continue
        if time.time() - fetched > _KEPT_SECONDS or _is_short(shell):
            path = quoting.quote(str(job))
            result = shell.run(f"chmod -R u+w {path}; rm -rf {path}", _REMOVING_SECONDS)
            outcome = "could not remove" if result.status else "removed"
            log(f"{outcome} {job}, which had been fetched")


def _is_short(shell: Shell) -> bool:
    """Whether the disk is filling up. This is true well before `submit` refuses a job."""
    return read_room(shell).is_short(margin=2)


def _has_changed(job: Path, since: float) -> bool:
    """By ctime, since a file that is copied or moved in may keep its mtime."""
    try:
        return any(file.stat(follow_symlinks=False).st_ctime >= since for file in _results(job))
    except OSError:
        return True


def _results(top: os.PathLike[str]) -> Iterator[os.DirEntry[str]]:
    for entry in list(os.scandir(top)):
        if entry.name.startswith(".sshcluster-"):
            continue
        if entry.is_dir(follow_symlinks=False):
            yield from _results(entry)
        else:
            yield entry
