"""`jobs`, and the following and fetching that `submit` does too."""

import time
from collections.abc import Sequence
from dataclasses import asdict
from functools import partial
from pathlib import Path

import click

from sshcluster.amounts import size
from sshcluster.cli.invocation import Invocation
from sshcluster.cli.output import write_all
from sshcluster.cli.render import printable, tell
from sshcluster.commands import jobs
from sshcluster.commands.context import Run
from sshcluster.engine.parallel import ONCE, on_one
from sshcluster.observe.jobs import Job


def manage_jobs(
    call: Invocation,
    cancel: str | None,
    follow: str | None,
    fetch: str | None,
    removed: Sequence[str],
    to: str,
) -> int:
    for job in (*filter(None, [fetch]), *removed):
        jobs.check_id(job)

    def work(run: Run) -> int:
        if cancel:
            stopped = jobs.stop(run, jobs.resolve(run, cancel))
            call.json_fields["job"] = asdict(stopped)
            tell(f"Job {stopped.id} has {stopped.status.lower()}.")
        code = follow_job(call, run, jobs.resolve(run, follow)) if follow else 0
        if fetch and not fetch_job(call, run, jobs.resolve(run, fetch), to) and removed:
            tell("Nothing was removed, since not every node has given its part.")
            return code or 1
        for job in dict.fromkeys([jobs.resolve(run, each) for each in removed]):
            freed = on_one(run.head, "jobs", partial(jobs.remove, run, job), ONCE)
            call.json_fields.setdefault("removed", []).append(job)
            tell(f"Removed {job} ({size(freed)}).")
        if not (cancel or follow or fetch or removed):
            _list(call, run)
        return code

    return call.run_work(work)


def _list(call: Invocation, run: Run) -> None:
    """Ray forgets its jobs when it stops, but their folders stay."""
    folders = on_one(run.head, "jobs", lambda: jobs.folders_on_head(run), ONCE)
    listed, in_ray = on_one(run.head, "jobs", lambda: jobs.recorded(run), ONCE), None
    try:
        in_ray = on_one(run.head, "jobs", lambda: jobs.known_to_ray(run), ONCE)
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
    tell(f"Its outputs are in {Path(to, job)}.")
    return is_complete


def _table(listed: Sequence[Job]) -> str:
    width = max([3, *(len(job.id) for job in listed)])
    lines = [f"{'JOB':{width}}  STATUS     EXIT  ATTEMPTS  STARTED      COMMAND"]
    for job in listed:
        code = "-" if job.exit_code is None else job.exit_code
        started = time.strftime("%m-%d %H:%M", time.localtime(job.started))
        command = " ".join(job.command.split())[:80]
        cells = f"{job.id:{width}}  {job.status.lower():9}  {code:<4}  {job.attempts:<8}"
        lines.append(f"{cells}  {started}  {command}")
    lines += (f"{job.id} {job.summary}" for job in listed if job.status == "LOST")
    return printable("\n".join(lines))
