"""`jobs`, and the following and fetching that `submit` does too."""

import contextlib
import os
from collections.abc import Callable, Sequence
from dataclasses import asdict, replace
from functools import partial
from pathlib import Path
from typing import TypeVar

import click

from sshcluster.base.amounts import size
from sshcluster.base.errors import AbortError
from sshcluster.cli.invocation import Invocation
from sshcluster.cli.job_table import job_table, record_lines
from sshcluster.cli.output import write_all
from sshcluster.cli.render import printable, tell
from sshcluster.cluster.engine.parallel import ONCE, on_one
from sshcluster.cluster.run import Run
from sshcluster.commands import job_access, jobs, submit
from sshcluster.commands.follow import follow
from sshcluster.commands.job_access import JobPorts
from sshcluster.features.jobs.history import JobRecord
from sshcluster.features.jobs.names import resolve
from sshcluster.features.jobs.records import folder_of
from sshcluster.remote.file_filter import FileFilter

T = TypeVar("T")
_LONGEST_NOTICE = 300  # of a breakpoint, which may be cut in two as it arrives


def manage_jobs(
    call: Invocation,
    stopped: Sequence[str],
    hurried: Sequence[str],
    repeated: Sequence[str],
    shown: Sequence[str],
    followed: Sequence[str],
    fetched: Sequence[str],
    removed: Sequence[str],
    entered: str | None,
    to: str,
    ports: Sequence[int],
    include: Sequence[str],
    exclude: Sequence[str],
) -> int:
    changed = (*stopped, *hurried, *removed)
    named = dict.fromkeys([*changed, *repeated, *shown, *followed, *fetched])
    only = fetch_filter(bool(fetched), include, exclude)
    for job in (*hurried, *repeated, *fetched, *removed):
        jobs.check_id(job)
    if ports and len(followed) != 1:
        raise click.UsageError("-p leads to the one job that --follow names.")
    if only and removed:
        raise click.UsageError("--rm would lose what --include or --exclude leaves on the nodes.")
    if entered:
        if named:
            raise click.UsageError("--shell cannot be used with the flags that name other jobs.")
        return _open_shell(call, entered)

    def work(run: Run) -> int:
        if not named:
            _list(call, run)
            return 0
        # Once, so that `last` is the same job for every flag.
        ids = {name: resolve(run, jobs.job_book, name, name in changed) for name in named}

        def each(names: Sequence[str], act: Callable[[str], T], failed: T) -> list[T]:
            """A job that fails is in the report, and does not hold up the others."""
            results = dict.fromkeys([ids[name] for name in names], failed)
            for job in results:
                with contextlib.suppress(AbortError):
                    results[job] = act(job)
            return list(results.values())

        each(stopped, partial(_stop, call, run), None)
        each(hurried[::-1], partial(_move_to_front, run), None)
        each(repeated, partial(_rerun, call, run), None)
        each(shown, partial(_show, call, run), None)
        tunnels = on_one(run.head, "jobs", lambda: JobPorts(run, ports), ONCE)
        codes = each(followed, lambda job: follow_job(call, run, job, tunnels), 1)
        are_fetched = each(fetched, lambda job: fetch_job(call, run, job, to, only), False)
        if fetched:
            call.json_fields["fetched_all"] = all(are_fetched)
        is_in_place = (jobs.is_on_head(ids[name], Path(to, ids[name])) for name in fetched)
        if all(are_fetched) and not any(is_in_place):
            each(removed, partial(_remove, call, run), None)
        elif removed:
            tell("Nothing was removed, since there is no whole copy outside the job's folder.")
            codes.append(1)
        return next(filter(None, codes), 0)

    return call.run_work(work)


def fetch_filter(
    fetches: bool, include: Sequence[str], exclude: Sequence[str]
) -> FileFilter | None:
    if (include or exclude) and not fetches:
        raise click.UsageError("--include and --exclude choose what --fetch brings.")
    return FileFilter(exclude, includes=include) if include or exclude else None


def _stop(call: Invocation, run: Run, job: str) -> None:
    after = jobs.stop(run, job)
    call.json_fields["job"] = asdict(after)
    call.json_fields.setdefault("stopped", []).append(asdict(after))
    tell(printable(f"Job {job} {'has stopped.' if after.status == 'STOPPED' else after.summary}"))


def _move_to_front(run: Run, job: str) -> None:
    jobs.move_to_front(run, job)
    tell(f"Job {job} is now at the front of the queue.")


def _rerun(call: Invocation, run: Run, job: str) -> None:
    new = submit.rerun(run, job)
    call.json_fields["job"] = {"id": new}
    call.json_fields.setdefault("rerun", []).append(new)
    tell(f"Job {new} runs the code of {job} again.")
    if not call.as_json:
        click.echo(new)


def _show(call: Invocation, run: Run, job: str) -> None:
    state = jobs.state(run, job)
    diff = on_one(run.head, "jobs", partial(jobs.changes_of, run, job)) if state.has_changes else ""
    call.json_fields["job"] = asdict(state) | {"diff": diff}
    if not call.as_json:
        click.echo("\n".join([*record_lines(state), *filter(None, [printable(diff.expandtabs())])]))


def _remove(call: Invocation, run: Run, job: str) -> None:
    freed = on_one(run.head, "jobs", partial(jobs.remove, run, job), ONCE)
    call.json_fields.setdefault("removed", []).append(job)
    tell(f"Removed {job} ({size(freed)}).")


def _open_shell(call: Invocation, name: str) -> int:
    jobs.check_id(name)
    if not os.isatty(0):
        raise click.UsageError("--shell needs a terminal.")

    def work(run: Run) -> int:
        return job_access.open_shell(run, resolve(run, jobs.job_book, name))

    return call.run_work(work, replace(call.spec, ssh=replace(call.spec.ssh, for_terminal=True)))


def _list(call: Invocation, run: Run) -> None:
    """Merges Ray's list with the records on disk, since Ray forgets its jobs when it stops."""
    folders = on_one(run.head, "jobs", lambda: jobs.folders_on_head(run), ONCE)
    listed = on_one(run.head, "jobs", lambda: jobs.recorded(run), ONCE)
    in_ray = None
    try:
        in_ray = on_one(run.head, "jobs", lambda: jobs.known_to_ray(run), ONCE)
        if in_ray is None:
            tell("Ray is not running; `sshcluster up` starts it.")
    finally:
        by_id = {job.id: job for job in (*(in_ray or ()), *listed)}
        listed = sorted(by_id.values(), key=lambda job: (job.place or 0, job.started))
        call.json_fields["submitted"] = [asdict(job) for job in listed]
        if not call.as_json and (listed or in_ray is not None):
            click.echo(job_table(listed))
        if earlier := [name for name in folders if name not in by_id][:10]:
            tell(printable(f"Earlier jobs that --fetch can still bring: {', '.join(earlier)}"))


def follow_job(call: Invocation, run: Run, job: str, tunnels: JobPorts) -> int:
    recent = b""
    debugged: set[bytes] = set()

    def on_begin(record: JobRecord) -> None:
        tunnels.lead_to(record)
        hosts = ",".join(rank["host"] for rank in record.ranks) or run.head.name
        tell(printable(f"Job {job} works in {hosts}:{folder_of(job)}/work."))

    def show(data: bytes) -> None:
        nonlocal recent
        write_all(call.as_json, data)
        recent = recent[-_LONGEST_NOTICE:] + data
        # There is one keyboard, so only the first host that asks gets it.
        if not debugged and (found := job_access.BREAKPOINT.search(recent)) and _has_keyboard():
            debugged.add(found[1])
            typed = iter(partial(os.read, 0, 4096), b"")
            job_access.send_input(run, job, os.fsdecode(found[1]), typed)

    try:
        ended = follow(run, job, show, tell, on_begin)
    except BaseException:
        if not {"job", "not-running"} & {each.check for each in run.reporter.report().findings}:
            tell(f"The job goes on without us: `sshcluster jobs --follow {job}`, or --stop.")
        raise
    call.json_fields["job"] = asdict(ended)
    tell(printable(f"Job {job} {ended.summary}"))
    return jobs.exit_code(run, ended)


def _has_keyboard() -> bool:
    """In the background, reading the terminal would stop us."""
    with contextlib.suppress(OSError):
        return os.tcgetpgrp(0) == os.getpgrp()
    return False


def fetch_job(call: Invocation, run: Run, job: str, to: str, only: FileFilter | None) -> bool:
    target = Path(to, job).absolute()
    is_complete = jobs.fetch(run, job, target, only)
    call.json_fields |= {"fetched_all": is_complete, "fetched": str(target)}
    what = "Its outputs are" if is_complete else "Only a part of its outputs is"
    tell(f"{what} in {Path(to, job)}.")
    return is_complete
