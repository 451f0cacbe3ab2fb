"""`jobs`. A job's driver works in a folder on the head that outlives Ray."""

import contextlib
import math
import os
import re
import secrets
import time
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from pathlib import Path

from sshcluster.base import quoting
from sshcluster.base.errors import (
    HostError,
    LinkLostError,
    TransientError,
    UnreachableError,
    bad_input,
)
from sshcluster.base.events import ignore
from sshcluster.base.threads import Deadline
from sshcluster.cluster.engine.parallel import ONCE, on_one
from sshcluster.cluster.observe import ownership
from sshcluster.cluster.run import Run
from sshcluster.commands.dashboard import find_dashboard
from sshcluster.features.jobs.book import JobBook, JobState
from sshcluster.features.jobs.fetched import has_edits, hide_from_git
from sshcluster.features.jobs.outputs import collect_outputs
from sshcluster.features.jobs.records import FETCHED, JOBS_FOLDER, JobRecord, folder_of
from sshcluster.features.keep_alive.folder import is_keeper_running, keeper_name
from sshcluster.remote.command import Sink, StreamedCommand

_ENDING_SECONDS = 10  # from Ray's word that a job has stopped to the end of its process
_RETURN_SECONDS = 600  # for a head that answers to run Ray again
_BOOTING_SECONDS = 15  # a host that boots or shuts down rejects logins for a moment
_PAUSE_SECONDS = 5


def keeper_of(run: Run) -> str:
    return keeper_name(run.head.facts.place, run.spec.identity)


def has_running_keeper(run: Run) -> bool:
    return is_keeper_running(keeper_of(run), run.observer.processes(run.head))


def job_book(run: Run) -> JobBook:
    return JobBook(
        run.head.ray_shell(), partial(find_dashboard, run), run.spec.identity, keeper_of(run)
    )


def check_id(job: str) -> None:
    """It is about to become part of a path."""
    if not re.fullmatch(r"\w[\w.-]*", job):
        message = f"{job!r} is not the id of a job that `submit` made"
        raise bad_input("usage", message, "`sshcluster jobs` lists them.")


def state(run: Run, job: str) -> JobState:
    return on_one(run.head, "jobs", lambda: _state(run, job))


def _state(run: Run, job: str) -> JobState:
    book = job_book(run)
    for record in book.records(job):
        return book.state_of(record)
    if found := find_dashboard(run).ask("status", job):
        return JobState(**found)
    raise HostError("job", f"there is no job {job}", "`sshcluster jobs` lists them.")


def exit_code(run: Run, ended: JobState) -> int:
    if ended.errored_trials:
        fix = "Its output has each error, above Tune's last table."
        run.head.warn("trials", f"the job {ended.summary}", fix)
    if ended.status in ("SUCCEEDED", "TRIALS_FAILED"):
        return 0
    return ended.exit_code if ended.exit_code and ended.exit_code > 0 else 1


def recorded(run: Run) -> list[JobState]:
    """Those of `submit`, whether or not Ray still knows them."""
    if not run.head.runtime.current():
        return []
    book = job_book(run)
    return [book.state_of(record) for record in book.records()]


def known_to_ray(run: Run) -> list[JobState] | None:
    """None if Ray is not running."""
    try:
        return [JobState(**each) for each in find_dashboard(run).ask("list_all")]
    except HostError as error:
        if error.check != "not-running":
            raise
        return None


def folders_on_head(run: Run) -> list[str]:
    """The jobs whose folders are on the head, the newest first."""
    shell = run.head.runtime.current()
    return shell.ask(f"ls -t ~/{JOBS_FOLDER} 2>/dev/null").lines if shell else []


def remove(run: Run, job: str) -> int:
    """A finished job's folder, and Ray's note of it. Returns the bytes that it held."""
    shell = run.head.ray_shell()
    folder = quoting.quote_path(folder_of(job))
    book = job_book(run)
    measured = shell.run(f"test -d {folder} && du -sB1 {folder}", run.spec.timeouts.setup)
    if not (length := re.search(rb"^(\d+)\t", measured.output, re.M)):
        raise HostError("job", f"there is no {folder_of(job)}", "`sshcluster jobs` lists them.")
    records = book.records(job)
    # The head of a cluster that shares this home may be running it.
    if any(each.cluster not in ("", run.spec.identity) for each in records):
        message = f"{job} belongs to the cluster {records[0].cluster}"
        raise HostError("job", message, "Remove it with that cluster's file.")
    dashboard = None
    with contextlib.suppress(HostError):
        dashboard = find_dashboard(run)
    in_ray = dashboard and dashboard.ask("status", job)
    known = [
        *map(book.state_of, records),
        *([JobState(**in_ray)] if in_ray and not records else []),
    ]
    if not all(each.is_over for each in known):
        raise HostError("job", f"{job} has not ended", f"`sshcluster jobs --stop {job}` ends it.")
    if dashboard and in_ray:
        dashboard.ask("forget", job)
    script = f"chmod -R u+w {folder} 2>/dev/null; rm -rf {folder}"
    if (result := shell.run(script, run.spec.timeouts.setup)).status:
        fix = "Check the permissions of what is left."
        raise HostError("job", f"{folder_of(job)} cannot be removed", fix, result.lines[-3:])
    return int(length[1])


def stop(run: Run, job: str) -> JobState:
    def work() -> JobState:
        book = job_book(run)
        for record in book.records(job):
            return _stop(run, book, record)
        return JobState(**find_dashboard(run).ask("stop", job))

    return on_one(run.head, "stop", work, ONCE)


def _stop(run: Run, book: JobBook, record: JobRecord) -> JobState:
    if record.pid:
        record = _end_attempt(run, book, record.id)
    if (now := book.state_of(record)).is_over:
        return now
    # No attempt runs, and this note keeps both the keeper and Ray from beginning one.
    book.note(now.id, "stopped")
    if not now.awaits_retry:
        with contextlib.suppress(HostError):  # it only frees the job's place in Ray
            find_dashboard(run).ask("stop", now.id)
    if any(each.pid for each in book.records(now.id)):  # one began just before the note
        _end_attempt(run, book, now.id)
    return replace(now, status="STOPPED", message="it was stopped on request")


def _end_attempt(run: Run, book: JobBook, job: str) -> JobRecord:
    find_dashboard(run).ask("stop", job)
    deadline = Deadline(_ENDING_SECONDS)
    while (record := book.records(job)[0]).pid:
        if deadline.passed:
            message = f"{job} is still running after Ray was told to stop it"
            fix = f"Run this again, or end its process {record.pid} on the head."
            raise HostError("job", message, fix)
        time.sleep(0.2)
    return record


def _patience(error: HostError, comes_back: bool) -> float:
    """For how long following goes on through this error. `comes_back` is of a job with retries."""
    if isinstance(error, LinkLostError):
        return _RETURN_SECONDS
    if not comes_back:
        return 0
    if isinstance(error, UnreachableError) or error.check == "resolve":
        # The head is off, or this machine is off its network. Login files that hang stay so.
        return _RETURN_SECONDS if error.check == "shell" else math.inf
    if error.check == "login":
        return _BOOTING_SECONDS
    is_starting = error.check in ("not-running", "dashboard", "job", "keep-alive")
    return _RETURN_SECONDS if is_starting or isinstance(error, TransientError) else 0


def follow(run: Run, job: str, stdout: Sink, tell: Callable[[str], object]) -> JobState:
    """Its output from the start, until it ends. Each lost link gets the retry policy afresh."""
    shown = 0
    told = ""
    comes_back = False
    deadlines: dict[str, Deadline] = {}  # by check, for the errors since the head last did well
    log = f"{folder_of(job)}/output.log"

    def show(data: bytes) -> None:
        nonlocal shown
        stdout(data)
        shown += len(data)
        deadlines.clear()

    def wait(reason: str, seconds: float = 1) -> None:
        nonlocal told
        if reason != told:
            tell(told := reason)
        time.sleep(seconds)

    def follow_record(book: JobBook, record: JobRecord) -> JobState | None:
        nonlocal comes_back
        comes_back = record.is_retried_by_keeper and 0 < record.attempts <= record.retries
        now = book.state_of(record)
        if record.pid:
            deadlines.clear()
        while_it_runs = f"-f -s 0.1 --pid={record.pid}" if record.pid else ""
        tail = f"exec tail -c +{shown + 1} {while_it_runs} {quoting.quote_path(log)}"
        StreamedCommand(run.head.ray_shell(), tail).run(show, ignore)
        if now.awaits_retry:
            if not has_running_keeper(run):
                fix = f"Run `sshcluster jobs --stop {job}` and `up --no-restart`, and submit again."
                raise HostError("keep-alive", "no keeper runs to begin the job's next attempt", fix)
            wait(f"Attempt {now.attempts} has ended ({now.message}). Waiting for the next.")
        elif now.status == "PENDING":
            time.sleep(0.2)
        return now if now.is_over else None

    def follow_in_ray() -> JobState:
        """One that was submitted in another way, or by an earlier release."""
        dashboard = find_dashboard(run)
        file = log
        if dashboard.shell.run(f"test -d {quoting.quote_path(folder_of(job))}").status:
            file = f"{min(ownership.sessions([dashboard.raylet]))}/logs/job-driver-{job}.log"
        return JobState(**dashboard.ask("follow", job, shown, file, stdout=show))

    def attempt() -> JobState | None:
        try:
            book = job_book(run)
            records = book.records(job)
            ended = follow_record(book, records[0]) if records else follow_in_ray()
        except HostError as error:
            patience = _patience(error, comes_back)
            if patience == math.inf:
                deadlines.clear()
                wait("The head does not answer. The job goes on once it is back.")
            elif deadlines.setdefault(error.check, Deadline(patience)).passed:
                raise
            elif isinstance(error, LinkLostError):
                time.sleep(1)
            else:
                wait(f"Waiting for the head: {error.message}.", _PAUSE_SECONDS)
            return None
        deadlines.clear()
        return ended

    while not (ended := on_one(run.head, "follow", attempt)):
        pass
    return ended


def fetch(run: Run, job: str, target: Path) -> bool:
    """Returns whether every node has given its part. One that has not is an error in the report."""
    on_one(run.head, "fetch", run.head.connect)
    hide_from_git(target.parent)
    folder = quoting.quote_path(folder_of(job))
    mark = f"{FETCHED}-{secrets.token_hex(4)}"
    # The mark lets a keeper remove the folder. Without one it stays, so a failure here is no harm.
    with contextlib.suppress(HostError):
        if _is_over(run, job):
            run.head.ray_shell().ask(f"touch {folder}/{mark}")
    is_complete = collect_outputs(run, job, target)
    has_copy = is_complete and not (is_on_head(job, target) or has_edits(target))
    finish = f"mv {mark} {FETCHED}" if has_copy else f"rm -f {mark}"
    with contextlib.suppress(HostError):
        run.head.ray_shell().ask(f"cd {folder} && {finish}")
    return is_complete


def is_on_head(job: str, target: Path) -> bool:
    """This machine may share the head's home. Only the job's own folder has its manifest."""
    places = (target, *target.parents)
    return any(os.path.exists(place / "work" / f".sshcluster-{job}") for place in places)


def _is_over(run: Run, job: str) -> bool:
    book = job_book(run)
    return any(book.state_of(record).is_over for record in book.records(job))
