"""`jobs`, and the following and fetching that `submit` does too."""

import contextlib
import time
from collections.abc import Callable, Sequence
from dataclasses import asdict
from functools import partial
from pathlib import Path
from typing import TypeVar

import click

from sshcluster.base.amounts import size
from sshcluster.base.errors import AbortError
from sshcluster.cli.invocation import Invocation
from sshcluster.cli.output import write_all
from sshcluster.cli.render import printable, tell
from sshcluster.cluster.engine.parallel import ONCE, on_one
from sshcluster.cluster.run import Run
from sshcluster.commands import jobs
from sshcluster.features.jobs.book import JobState
from sshcluster.features.jobs.last import resolve

T = TypeVar("T")


def manage_jobs(
    call: Invocation,
    stopped: Sequence[str],
    followed: Sequence[str],
    fetched: Sequence[str],
    removed: Sequence[str],
    to: str,
) -> int:
    for job in (*fetched, *removed):
        jobs.check_id(job)

    def work(run: Run) -> int:
        if not (stopped or followed or fetched or removed):
            _list(call, run)
            return 0
        # Once, so that `last` is the same job for every flag.
        changed = (*stopped, *removed)
        names = dict.fromkeys([*changed, *followed, *fetched])
        ids = {name: resolve(run, name, may_change=name in changed) for name in names}

        def each(names: Sequence[str], act: Callable[[str], T], failed: T) -> list[T]:
            """A job that fails is in the report, and does not hold up the others."""
            results = dict.fromkeys([ids[name] for name in names], failed)
            for job in results:
                with contextlib.suppress(AbortError):
                    results[job] = act(job)
            return list(results.values())

        each(stopped, partial(_stop, call, run), None)
        codes = each(followed, partial(follow_job, call, run), 1)
        are_fetched = each(fetched, lambda job: fetch_job(call, run, job, to), False)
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


def _stop(call: Invocation, run: Run, job: str) -> None:
    after = jobs.stop(run, job)
    call.json_fields["job"] = asdict(after)
    call.json_fields.setdefault("stopped", []).append(asdict(after))
    tell(printable(f"Job {job} {'has stopped.' if after.status == 'STOPPED' else after.summary}"))


def _remove(call: Invocation, run: Run, job: str) -> None:
    freed = on_one(run.head, "jobs", partial(jobs.remove, run, job), ONCE)
    call.json_fields.setdefault("removed", []).append(job)
    tell(f"Removed {job} ({size(freed)}).")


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
        listed = sorted(by_id.values(), key=lambda job: job.started)
        call.json_fields["submitted"] = [asdict(job) for job in listed]
        if not call.as_json and (listed or in_ray is not None):
            click.echo(_table(listed))
        if earlier := [name for name in folders if name not in {job.id for job in listed}][:10]:
            tell(printable(f"Earlier jobs that --fetch can still bring: {', '.join(earlier)}"))


def follow_job(call: Invocation, run: Run, job: str) -> int:
    try:
        ended = jobs.follow(run, job, partial(write_all, call.as_json), tell)
    except BaseException:
        if not {"job", "not-running"} & {each.check for each in run.reporter.report().findings}:
            tell(f"The job goes on without us: `sshcluster jobs --follow {job}`, or --stop.")
        raise
    call.json_fields["job"] = asdict(ended)
    tell(printable(f"Job {job} {ended.summary}"))
    return jobs.exit_code(run, ended)


def fetch_job(call: Invocation, run: Run, job: str, to: str) -> bool:
    target = Path(to, job).absolute()
    is_complete = jobs.fetch(run, job, target)
    call.json_fields |= {"fetched_all": is_complete, "fetched": str(target)}
    what = "Its outputs are" if is_complete else "Only a part of its outputs is"
    tell(f"{what} in {Path(to, job)}.")
    return is_complete


def _table(listed: Sequence[JobState]) -> str:
    width = max([3, *(len(job.id) for job in listed)])
    status_width = max([9, *(len(job.status) for job in listed)])
    lines = [f"{'JOB':{width}}  {'STATUS':{status_width}}  EXIT  ATTEMPTS  STARTED      COMMAND"]
    for job in listed:
        code = "-" if job.exit_code is None else job.exit_code
        started = time.strftime("%m-%d %H:%M", time.localtime(job.started))
        command = " ".join(job.command.split())[:80]
        cells = (
            f"{job.id:{width}}  {job.status.lower():{status_width}}  {code:<4}  {job.attempts:<8}"
        )
        lines.append(f"{cells}  {started}  {command}")
    explained = (job for job in listed if job.status == "LOST" or job.errored_trials)
    lines += (f"{job.id} {job.summary}" for job in explained)
    return printable("\n".join(lines))
