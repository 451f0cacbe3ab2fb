"""`jobs`. Each job has a folder on the head that outlives Ray."""

import contextlib
import os
import re
import secrets
import time
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path

from sshcluster.base import quoting, script_output, threads
from sshcluster.base.errors import AbortError, HostError, bad_input
from sshcluster.base.threads import Deadline
from sshcluster.cluster.engine.node import Node
from sshcluster.cluster.engine.parallel import ONCE, on_each, on_one
from sshcluster.cluster.observe.judge import Observation
from sshcluster.cluster.run import Run
from sshcluster.commands.dashboard import find_dashboard
from sshcluster.features.jobs.book import JobBook, JobState, places_among
from sshcluster.features.jobs.dispatcher.order import Needs
from sshcluster.features.jobs.fetched import has_edits, hide_from_git
from sshcluster.features.jobs.history import HISTORY, JobRecord
from sshcluster.features.jobs.outputs import collect_outputs
from sshcluster.features.jobs.records import CHANGES, FETCHED, JOBS_FOLDER, folder_of
from sshcluster.features.jobs.service import dispatcher
from sshcluster.features.keep_alive.folder import is_keeper_running, keeper_folder, keeper_name
from sshcluster.remote.file_filter import FileFilter

_ENDING_SECONDS = 60  # for a stopped job's processes to end, or for Ray to give up on their node


def keeper_of(run: Run) -> str:
    return keeper_name(run.head.facts.place, run.spec.identity)


def has_running_keeper(run: Run, head: Observation, knows_queue: bool = False) -> bool:
    """The keeper of an earlier release, which has no file `away`, knows nothing of the queue."""
    if not is_keeper_running(keeper_of(run), head):
        return False
    away = quoting.quote_path(f"{keeper_folder(keeper_of(run))}/away")
    return not (knows_queue and run.head.host.ask(f"test -e {away}").status)


def ensure_dispatcher(run: Run) -> bool:
    """False if Ray is not running."""
    if not (seen := run.observer.processes(run.head)).raylets:
        return False
    if not (service := dispatcher(seen, run.spec.identity, keeper_of(run))).processes(seen):
        look = partial(run.observer.processes, run.head)
        service.ensure(run.head.ray_shell(), seen, look, run.spec.timeouts.start)
    return True


def job_book(run: Run) -> JobBook:
    return JobBook(
        run.head.ray_shell(), partial(find_dashboard, run), run.spec.identity, keeper_of(run)
    )


def check_id(job: str) -> None:
    """It is about to become part of a path."""
    if not re.fullmatch(r"\w[\w.=+-]*", job):
        message = f"{job!r} is not the id of a job that `submit` made"
        raise bad_input("usage", message, "`sshcluster jobs` lists them.")


def state(run: Run, job: str) -> JobState:
    return on_one(run.head, "jobs", lambda: _state(run, job))


def _state(run: Run, job: str) -> JobState:
    book = job_book(run)
    for record in book.records(job):
        place = places_among(book.records()).get(job) if record.is_waiting else None
        return replace(book.state_of(record), place=place)
    with _without_dashboard():
        if found := find_dashboard(run).ask("status", job):
            return JobState(**found)
    raise no_such_job(job)


def no_such_job(job: str) -> HostError:
    return HostError("job", f"there is no job {job}", "`sshcluster jobs` lists them.")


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
    records = sorted(book.records(), key=lambda each: (each.started, abs(each.order)))
    states = [book.state_of(record, records) for record in records]
    waiting = {each.id for each in states if not each.is_over}
    places = places_among([each for each in records if each.id in waiting])
    return [replace(each, place=places.get(each.id)) for each in states]


def changes_of(run: Run, job: str) -> str:
    """How its code differs from its commit, as git writes it."""
    path = quoting.quote_path(f"{folder_of(job)}/{CHANGES}")
    answer = run.head.ray_shell().ask(f"printf '\\0diff:'; cat {path} 2>/dev/null; printf '\\0'")
    return dict(script_output.records(answer.output)).get("diff", "")


def move_to_front(run: Run, job: str) -> None:
    def work() -> None:
        book = job_book(run)
        if not any(record.is_waiting for record in book.records(job)):
            raise HostError(
                "job", f"{job} is not waiting", "`sshcluster jobs` lists those that are."
            )
        book.move_to_front(job)

    on_one(run.head, "jobs", work, ONCE)


@contextlib.contextmanager
def _without_dashboard() -> Iterator[None]:
    """Without its dashboard, Ray has no jobs of its own."""
    try:
        yield
    except HostError as error:
        if error.check != "dashboard":
            raise


def known_to_ray(run: Run) -> list[JobState] | None:
    """None if Ray is not running."""
    try:
        with _without_dashboard():
            return [JobState(**each) for each in find_dashboard(run).ask("list_all")]
        return []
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
    if not any(each.details for each in records):
        with contextlib.suppress(HostError):
            dashboard = find_dashboard(run)
    in_ray = dashboard and dashboard.ask("status", job)
    known = [
        *map(book.state_of, records),
        *([JobState(**in_ray)] if in_ray and not records else []),
    ]
    if not all(each.is_over for each in known):
        raise HostError("job", f"{job} has not ended", f"`sshcluster jobs --stop {job}` ends it.")
    for waiting in (each for each in book.records() if each.is_waiting and job in each.after):
        if not book.state_of(waiting).is_over:
            fix = f"Wait for that one to begin, or run `sshcluster jobs --stop {waiting.id}`."
            raise HostError("job", f"{waiting.id} has yet to follow {job}", fix)
    if dashboard and in_ray:
        dashboard.ask("forget", job)
    # The head's goes last: its record says where the others are.
    workers = _workers_of(run, records)
    if len(on_each(workers, "jobs", partial(_remove_folder, job), ONCE)) < len(workers):
        raise AbortError
    _remove_folder(job, run.head)
    return int(length[1])


def _workers_of(run: Run, records: Sequence[JobRecord]) -> list[Node]:
    """Those that may have a folder of the job. Its earlier attempts may have run on any."""
    hosts = {rank["host"] for record in records for rank in record.ranks}
    is_any = any(
        record.attempts > 1 and Needs(**record.details.get("needs", {})) for record in records
    )
    return [node for node in run.source.workers if is_any or node.name in hosts]


def _remove_folder(job: str, node: Node) -> None:
    folder = quoting.quote_path(folder_of(job))
    script = f"chmod -R u+w {folder} 2>/dev/null; rm -rf {folder}"
    if not node.is_head:  # on a shared home, this is the head's own
        script = f"[ -e {folder}/{HISTORY} ] || {{ {script}; }}"
    shell = node.runtime.current()
    if shell and (result := shell.run(script, node.timeouts.setup)).status:
        fix = "Check the permissions of what is left."
        raise HostError("job", f"{folder_of(job)} cannot be removed", fix, result.lines[-3:])


def stop(run: Run, job: str) -> JobState:
    def work() -> JobState:
        book = job_book(run)
        for record in book.records(job):
            return _stop_ours(book, record) if record.details else _stop(run, book, record)
        _state(run, job)
        return JobState(**find_dashboard(run).ask("stop", job))

    return on_one(run.head, "stop", work, ONCE)


def _stop_ours(book: JobBook, record: JobRecord) -> JobState:
    """The dispatcher acts on the note."""
    if (now := book.state_of(record)).is_over:
        return now
    book.note(record.id, "stopped")
    return book.state_of(_once_ended(book, record.id))


def _stop(run: Run, book: JobBook, record: JobRecord) -> JobState:
    """A job of an earlier release, which Ray's Jobs API runs."""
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
    return _once_ended(book, job)


def _once_ended(book: JobBook, job: str) -> JobRecord:
    deadline = Deadline(_ENDING_SECONDS)
    while (record := book.records(job)[0]).pid:
        if deadline.passed:
            message = f"{job} is still running after it was told to stop"
            fix = "Run this again. `sshcluster up` ends it for certain, with all other work."
            raise HostError("job", message, fix)
        time.sleep(0.2)
    return record


def fetch(run: Run, job: str, target: Path, only: FileFilter | None = None) -> bool:
    """Returns whether every node has given its part. One that has not is an error in the report."""
    on_one(run.head, "fetch", run.head.connect)
    hide_from_git(target.parent)
    book = job_book(run)
    records: list[JobRecord] = []
    now = None
    with contextlib.suppress(HostError):
        records = book.records(job)
        now = next(map(book.state_of, records), None)
    mark = f"{FETCHED}-{secrets.token_hex(4)}"

    def in_folders(script: str) -> None:
        """The mark lets a keeper remove a folder. Without one it stays, so a failure is no harm."""

        def tell(node: Node) -> None:
            with contextlib.suppress(HostError):
                node.ray_shell().ask(f"cd {quoting.quote_path(folder_of(job))} && {script}")

        threads.each([run.head, *_workers_of(run, records)], tell)

    if now and now.is_over:
        in_folders(f"touch {mark}")
    is_placed = any(Needs(**record.details.get("needs", {})) for record in records)
    is_complete = collect_outputs(run, job, target, now, is_placed, only or FileFilter())
    has_copy = is_complete and not (only or is_on_head(job, target) or has_edits(target))
    in_folders(f"mv {mark} {FETCHED}" if has_copy else f"rm -f {mark}")
    return is_complete


def is_on_head(job: str, target: Path) -> bool:
    """This machine may share the head's home. A fetched copy has no history and no manifest."""
    marks = (HISTORY, f"work/.sshcluster-{job}")
    return any(
        os.path.exists(place / mark) for place in (target, *target.parents) for mark in marks
    )
