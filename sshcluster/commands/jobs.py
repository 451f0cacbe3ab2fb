"""`jobs`. A job's driver works in a folder on the head that outlives Ray."""

import contextlib
import os
import re
import time
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from pathlib import Path

from sshcluster import quoting
from sshcluster.amounts import counted
from sshcluster.commands.context import Run
from sshcluster.commands.dashboard import find_dashboard
from sshcluster.commands.job_outputs import collect_outputs
from sshcluster.engine.parallel import ONCE, on_one
from sshcluster.errors import HostError, LinkLostError, bad_input
from sshcluster.notes.record import Record
from sshcluster.observe import ownership
from sshcluster.observe.jobs import Job, JobBook
from sshcluster.probes.job_records import JOBS_FOLDER, JobRecord, folder_of
from sshcluster.probes.keeper import keeper_name
from sshcluster.remote.command import Sink, StreamedCommand

LAST = "last"


def keeper_of(run: Run) -> str:
    return keeper_name(run.head.facts.place, run.spec.identity)


def job_book(run: Run) -> JobBook:
    return JobBook(
        run.head.ray_shell(), partial(find_dashboard, run), run.spec.identity, keeper_of(run)
    )


def last_job(run: Run) -> Record:
    return Record(run.head.host, "job", run.spec.identity)


def check_id(job: str) -> None:
    """It is about to become part of a path."""
    if not re.fullmatch(r"\w[\w.-]*", job):
        message = f"{job!r} is not the id of a job that `submit` made"
        raise bad_input("usage", message, "`sshcluster jobs` lists them.")


def resolve(run: Run, job: str) -> str:
    def read_last() -> str:
        if noted := last_job(run).read():
            return noted[0]
        message = "no job has been submitted, or the last was removed"
        raise HostError("job", message, "`sshcluster jobs` lists those that there are.")

    return on_one(run.head, "jobs", lambda: read_last() if job == LAST else job, ONCE)


def state(run: Run, job: str) -> Job:
    return on_one(run.head, "jobs", lambda: _state(run, job))


def _state(run: Run, job: str) -> Job:
    book = job_book(run)
    for record in book.records(job):
        return book.state_of(record)
    if found := find_dashboard(run).ask("status", job):
        return Job(**found)
    raise HostError("job", f"there is no job {job}", "`sshcluster jobs` lists them.")


def exit_code(run: Run, ended: Job) -> int:
    if ended.status != "SUCCEEDED":
        return ended.exit_code if ended.exit_code and ended.exit_code > 0 else 1
    with run.head.tolerating():
        if errored := _errored_trials(run, ended.id):
            message = (
                f"the job exited with 0, but {counted(errored, 'Tune trial')} ended in an error"
            )
            run.head.warn("trials", message, "Its output has each error, above Tune's last table.")
    return 0


def _errored_trials(run: Run, job: str) -> int:
    """Tune logs them at its end, and lets the script go on."""
    log = quoting.quote_path(f"{folder_of(job)}/output.log")
    found = run.head.ray_shell().ask(f"grep -aso 'Trials did not complete: \\[.*]' {log}")
    return sum(1 + line.count(",") for line in found.lines)


def recorded(run: Run) -> list[Job]:
    """Those of `submit`, whether or not Ray still knows them."""
    if not run.head.runtime.current():
        return []
    book = job_book(run)
    return [book.state_of(record) for record in book.records()]


def known_to_ray(run: Run) -> list[Job]:
    return [Job(**each) for each in find_dashboard(run).ask("list_all")]


def folders_on_head(run: Run) -> list[str]:
    """The jobs whose folders are on the head, the newest first."""
    shell = run.head.runtime.current()
    return shell.ask(f"ls -t ~/{JOBS_FOLDER} 2>/dev/null").lines if shell else []


def folder_sizes(run: Run) -> dict[str, int]:
    """Of the jobs that are not running, by id."""
    if not (shell := run.head.runtime.current()):
        return {}
    script = f"cd ~/{JOBS_FOLDER} && du -0sB1 -- */ 2>/dev/null"
    rows = re.findall(
        r"(\d+)\t([^\0]*)/\0", os.fsdecode(shell.run(script, run.spec.timeouts.setup).output)
    )
    running = {record.id for record in job_book(run).records() if record.pid}
    return {name: int(length) for length, name in rows if name not in running}


def remove(run: Run, job: str) -> int:
    """A finished job's folder, and Ray's note of it. Returns the bytes that it held."""
    shell, folder, book = run.head.ray_shell(), quoting.quote_path(folder_of(job)), job_book(run)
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
    known = [*map(book.state_of, records), *([Job(**in_ray)] if in_ray and not records else [])]
    if not all(each.is_over for each in known):
        raise HostError("job", f"{job} has not ended", f"`sshcluster jobs --stop {job}` ends it.")
    if dashboard and in_ray:
        dashboard.ask("forget", job)
    script = f"chmod -R u+w {folder} 2>/dev/null; rm -rf {folder}"
    if (result := shell.run(script, run.spec.timeouts.setup)).status:
        fix = "Check the permissions of what is left."
        raise HostError("job", f"{folder_of(job)} cannot be removed", fix, result.lines[-3:])
    if last_job(run).read() == [job]:
        last_job(run).write([])
    return int(length[1])


def stop(run: Run, job: str) -> Job:
    def work() -> Job:
        book = job_book(run)
        for record in book.records(job):
            if (before := book.state_of(record)).is_over:
                return before
            book.note(job, "stopped")  # first, so that no keeper runs it again
            if not before.awaits_retry:
                find_dashboard(run).ask("stop", job)
            return replace(before, status="STOPPED", message="it was stopped on request")
        return Job(**find_dashboard(run).ask("stop", job))

    return on_one(run.head, "stop", work, ONCE)


def follow(run: Run, job: str, stdout: Sink, tell: Callable[[str], object]) -> Job:
    """Its output from the start, until it ends. Each lost link gets the retry policy afresh."""
    shown, told, comes_back = 0, "", False
    log = f"{folder_of(job)}/output.log"

    def show(data: bytes) -> None:
        nonlocal shown
        stdout(data)
        shown += len(data)

    def wait(reason: str) -> None:
        nonlocal told
        if reason != told:
            tell(told := reason)
        time.sleep(1)

    def follow_record(book: JobBook, record: JobRecord) -> Job | None:
        nonlocal comes_back
        comes_back = record.is_keepers and 0 < record.attempts <= record.retries
        now = book.state_of(record)
        while_it_runs = f"-f -s 0.1 --pid={record.pid}" if record.pid else ""
        tail = f"exec tail -c +{shown + 1} {while_it_runs} {quoting.quote_path(log)}"
        StreamedCommand(run.head.ray_shell(), tail).run(show, len)
        if now.awaits_retry:
            wait(f"Attempt {now.attempts} has ended ({now.message}). Waiting for the next.")
        elif now.status == "PENDING":
            time.sleep(0.2)
        return now if now.is_over else None

    def follow_in_ray() -> Job:
        """One that was submitted in another way, or by an earlier release."""
        dashboard, file = find_dashboard(run), log
        if dashboard.shell.run(f"test -d {quoting.quote_path(folder_of(job))}").status:
            file = f"{min(ownership.sessions([dashboard.raylet]))}/logs/job-driver-{job}.log"
        return Job(**dashboard.ask("follow", job, shown, file, stdout=show))

    def attempt() -> Job | None:
        try:
            book = job_book(run)
            records = book.records(job)
            return follow_record(book, records[0]) if records else follow_in_ray()
        except HostError as error:
            if comes_back:
                wait("The head does not answer. The job goes on once it is back.")
            elif not isinstance(error, LinkLostError):
                raise
            return None

    while not (ended := on_one(run.head, "follow", attempt)):
        pass
    return ended


def fetch(run: Run, job: str, target: Path) -> bool:
    """Returns whether every node has given its part."""
    return collect_outputs(run, job, target)
