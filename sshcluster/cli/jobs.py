"""`submit` and `jobs`."""

import re
import time
from collections.abc import Sequence
from dataclasses import asdict
from functools import partial
from pathlib import Path
from typing import Any

import click

from sshcluster.amounts import counted, size
from sshcluster.cli.loading import load_spec
from sshcluster.cli.render import printable
from sshcluster.cli.runner import quietly
from sshcluster.cli.start_stop import around
from sshcluster.cli.streams import write_all
from sshcluster.cli.tables import host_list
from sshcluster.commands import jobs
from sshcluster.commands.context import Run
from sshcluster.commands.execute import forward
from sshcluster.commands.project import find_project
from sshcluster.engine.parallel import ONCE, on_one

Fields = dict[str, Any]


def _tell(text: str) -> None:
    click.echo(text, err=True)


def submit_job(
    file: str | None,
    script: str,
    arguments: Sequence[str],
    cluster_name: str | None,
    as_json: bool,
    verbose: int,
    working_dir: str | None,
    detach: bool,
    fetch: bool,
    to: str,
    ports: Sequence[int],
    start: bool,
    stop: bool,
    yes: bool,
) -> int:
    if detach and (stop or fetch):
        raise click.UsageError(f"--{'stop' if stop else 'fetch'} has to wait for the job to end.")
    if detach and ports:
        raise click.UsageError("-p lasts only as long as this command does.")
    spec, project = load_spec(file, cluster_name=cluster_name), find_project(script, working_dir)
    fields: Fields = {}

    def work(run: Run) -> int:
        job = on_one(run.head, "ship", lambda: jobs.ship(run, project), ONCE)
        _tell(
            f"Shipped {counted(len(project.files), 'file')} ({size(project.size)}) "
            f"from {project.folder}."
        )
        if project.secrets:
            _tell(
                f"That includes secrets: {printable(', '.join(project.secrets[:5]))}. On the "
                "nodes, only your user can read them; .rayignore keeps them here."
            )
        on_one(run.head, "ship", lambda: jobs.keep_private(run), ONCE)
        if apart := jobs.hosts_without_its_folder(run, job):
            _tell(
                f"No shared home on {host_list(apart, 3)}: Tune's and Train's checkpoints "
                "need a storage_path that every node has."
            )
        on_one(run.head, "submit", lambda: forward(run, run.head, ports), ONCE)
        fields["job"] = {"id": job}
        on_one(run.head, "submit", lambda: jobs.start(run, job, project, arguments), ONCE)
        _tell(f"Job {job} works in {run.head.name}:{jobs.folder_of(job)}.")
        if detach:
            _tell(f"`sshcluster jobs --follow {job}` shows its output.")
            if not as_json:
                click.echo(job)
            return 0
        code = _follow(run, job, as_json, fields)
        # `down` removes a container, and all that is in it.
        if fetch or (stop and spec.head.container):
            _fetch(run, job, to, fields)
        else:
            _tell(f"`sshcluster jobs --fetch {job}` brings its outputs here.")
        return code

    def may_stop() -> bool:
        """Not while the job may be running, or its outputs exist in a container alone."""
        is_over = "job" not in fields or "status" in fields["job"]
        return is_over and (
            fields.get("fetched_all") or not (spec.head.container and "job" in fields)
        )

    run = partial(quietly, "submit", work, spec, verbose, as_json, fields)
    return around(run, spec, verbose, as_json, start, stop, yes, may_stop)


def manage_jobs(
    file: str | None,
    cluster_name: str | None,
    as_json: bool,
    verbose: int,
    stop: str | None,
    follow: str | None,
    fetch: str | None,
    to: str,
) -> int:
    if fetch and not re.fullmatch(r"\w[\w.-]*", fetch):
        raise click.UsageError(f"{fetch!r} is not the id of a job that `submit` made.")
    fields: Fields = {}

    def work(run: Run) -> int:
        def resolved(job: str) -> str:
            return on_one(run.head, "jobs", lambda: jobs.resolve(run, job), ONCE)

        if stop:
            stopped = on_one(run.head, "stop", partial(jobs.stop, run, resolved(stop)), ONCE)
            fields["job"] = asdict(stopped)
            _tell(f"Job {stopped.id} has {stopped.status.lower()}.")
        code = _follow(run, resolved(follow), as_json, fields) if follow else 0
        if fetch:
            _fetch(run, resolved(fetch), to, fields)
        if not (stop or follow or fetch):
            _list(run, as_json, fields)
        return code

    spec = load_spec(file, cluster_name=cluster_name)
    return quietly("jobs", work, spec, verbose, as_json, fields)


def _list(run: Run, as_json: bool, fields: Fields) -> None:
    """Ray forgets its jobs when it stops, but their folders stay."""
    kept, listed = on_one(run.head, "jobs", lambda: jobs.kept(run), ONCE), list[jobs.Job]()
    try:
        listed = on_one(run.head, "jobs", lambda: jobs.every(run), ONCE)
        fields["submitted"] = [asdict(job) for job in listed]
        if not as_json:
            click.echo(_table(listed))
    finally:
        if earlier := [name for name in kept if name not in {job.id for job in listed}][:10]:
            _tell(printable(f"Earlier jobs that --fetch can still bring: {', '.join(earlier)}"))


def _follow(run: Run, job: str, as_json: bool, fields: Fields) -> int:
    try:
        ended = jobs.follow(run, job, partial(write_all, as_json))
    except BaseException:
        if not {"job", "not-running"} & {each.check for each in run.reporter.report().findings}:
            _tell(f"The job goes on without us: `sshcluster jobs --follow {job}`, or --stop.")
        raise
    fields["job"] = asdict(ended)
    # Where the script ran, its own output has said why it failed.
    cause = printable(ended.message) if ended.exit_code is None else f"exit {ended.exit_code}"
    _tell(f"Job {job} {ended.status.lower()}: {cause}")
    if ended.status == "SUCCEEDED":
        return 0
    return ended.exit_code if ended.exit_code and ended.exit_code > 0 else 1


def _fetch(run: Run, job: str, to: str, fields: Fields) -> None:
    target = Path(to, job).absolute()
    fields["fetched_all"] = jobs.fetch(run, job, target)
    fields["fetched"] = str(target)
    _tell(f"Its outputs are in {Path(to, job)}.")


def _table(listed: Sequence[jobs.Job]) -> str:
    width = max([3, *(len(job.id) for job in listed)])
    lines = [f"{'JOB':{width}}  STATUS     EXIT  STARTED      COMMAND"]
    for job in listed:
        code = "-" if job.exit_code is None else job.exit_code
        started = time.strftime("%m-%d %H:%M", time.localtime(job.started))
        command = " ".join(job.command.split())[:80]
        lines.append(f"{job.id:{width}}  {job.status.lower():9}  {code:<4}  {started}  {command}")
    return printable("\n".join(lines))
