"""`submit`, `jobs` and `dashboard`: the commands that go through the head's dashboard."""

import re
import tempfile
import time
from collections.abc import Sequence
from dataclasses import asdict
from functools import partial
from pathlib import Path
from typing import NoReturn

import click

from sshcluster import quoting
from sshcluster.amounts import counted, size
from sshcluster.cli.invocation import Invocation
from sshcluster.cli.output import write_all
from sshcluster.cli.render import printable, show_json, show_outcome, tell
from sshcluster.cli.tables import host_list
from sshcluster.commands import jobs
from sshcluster.commands.context import Run
from sshcluster.commands.dashboard import open_dashboard
from sshcluster.commands.execute import forward
from sshcluster.commands.project import find_project
from sshcluster.engine.parallel import ONCE, on_one
from sshcluster.model import Outcome
from sshcluster.observe.jobs import Job
from sshcluster.probes.job_records import folder_of
from sshcluster.remote.tunnel import LOOPBACK


def submit_job(
    call: Invocation,
    script: str,
    arguments: Sequence[str],
    working_dir: str | None,
    detach: bool,
    fetch: bool,
    to: str,
    ports: Sequence[int],
    retries: int,
    retry_failed: bool,
) -> int:
    if retry_failed and not retries:
        raise click.UsageError("--retry-failed needs --retries, to say how often.")
    if detach and (call.stop or fetch):
        flag = "--stop" if call.stop else "--fetch"
        raise click.UsageError(f"{flag} has to wait for the job to end.")
    if detach and ports:
        raise click.UsageError("-p lasts only as long as this command does.")
    container, project = call.spec.head.container, find_project(script, working_dir)

    def work(run: Run) -> int:
        if retries:
            on_one(run.head, "submit", lambda: jobs.require_keeper(run), ONCE)
        job = on_one(run.head, "ship", lambda: jobs.ship(run, project), ONCE)
        files = counted(len(project.files), "file")
        tell(f"Shipped {files} ({size(project.size)}) from {project.folder}.")
        if project.secrets:
            tell(
                f"That includes secrets: {printable(', '.join(project.secrets[:5]))}. On the "
                "nodes, only your user can read them; .rayignore keeps them here."
            )
        on_one(run.head, "ship", lambda: jobs.keep_private(run), ONCE)
        needs_storage = not call.spec.storage and project.uses_tune_or_train
        if needs_storage and (apart := jobs.hosts_without_its_folder(run, job)):
            tell(
                f"No shared storage on {host_list(apart, 3)}, so checkpoints there will fail. Set "
                "`storage: ~/ray_results` under provider.sshcluster, and run `sshcluster up`."
            )
        on_one(run.head, "submit", lambda: forward(run, run.head, ports), ONCE)
        call.json_fields["job"], call.may_stop = {"id": job}, False
        again = jobs.Retries(retries, retry_failed)
        on_one(run.head, "submit", lambda: jobs.start(run, job, project, arguments, again), ONCE)
        tell(f"Job {job} works in {run.head.name}:{folder_of(job)}.")
        if detach:
            tell(f"`sshcluster jobs --follow {job}` shows its output.")
            if not call.as_json:
                click.echo(job)
            return 0
        code = _follow(call, run, job)
        # `down` removes a container, and all that is in it.
        call.may_stop = not container
        if fetch or (call.stop and container):
            call.may_stop |= _fetch(call, run, job, to)
        else:
            tell(f"`sshcluster jobs --fetch {job}` brings its outputs here.")
        return code

    return call.run_work(work)


def manage_jobs(
    call: Invocation, cancel: str | None, follow: str | None, fetch: str | None, to: str
) -> int:
    if fetch and not re.fullmatch(r"\w[\w.-]*", fetch):
        raise click.UsageError(f"{fetch!r} is not the id of a job that `submit` made.")

    def work(run: Run) -> int:
        if cancel:
            stopped = jobs.stop(run, jobs.resolve(run, cancel))
            call.json_fields["job"] = asdict(stopped)
            tell(f"Job {stopped.id} has {stopped.status.lower()}.")
        code = _follow(call, run, jobs.resolve(run, follow)) if follow else 0
        if fetch:
            _fetch(call, run, jobs.resolve(run, fetch), to)
        if not (cancel or follow or fetch):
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


def _follow(call: Invocation, run: Run, job: str) -> int:
    try:
        ended = jobs.follow(run, job, partial(write_all, call.as_json), tell)
    except BaseException:
        if not {"job", "not-running"} & {each.check for each in run.reporter.report().findings}:
            tell(f"The job goes on without us: `sshcluster jobs --follow {job}`, or --stop.")
        raise
    call.json_fields["job"] = asdict(ended)
    tell(printable(f"Job {job} {ended.summary}"))
    if ended.status == "SUCCEEDED":
        with run.head.tolerating():
            if errored := jobs.errored_trials(run, job):
                message = (
                    f"the job exited with 0, but {counted(errored, 'Tune trial')} ended in an error"
                )
                run.head.warn(
                    "trials", message, "Its output has each error, above Tune's last table."
                )
        return 0
    return ended.exit_code if ended.exit_code and ended.exit_code > 0 else 1


def _fetch(call: Invocation, run: Run, job: str, to: str) -> bool:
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


def keep_dashboard_open(call: Invocation, port: int | None, remote_port: int | None) -> int:
    is_shown = False

    def work(run: Run) -> NoReturn:
        nonlocal is_shown
        run.source.only([run.head.name])
        open_it = partial(open_dashboard, run, port, remote_port)
        tunnel, token = on_one(run.head, "dashboard", open_it, ONCE)
        url = f"http://{LOOPBACK}:{tunnel.port}"
        variables, lines = {"RAY_ADDRESS": url}, [f"The dashboard is at {url}, until Ctrl-C."]
        with tempfile.NamedTemporaryFile("w", prefix="sshcluster-", suffix=".token") as file:
            if token:
                file.write(token)
                file.flush()
                variables |= {"RAY_AUTH_MODE": "token", "RAY_AUTH_TOKEN_PATH": file.name}
                lines.append(f"Log in with the token that this prints:\n  cat {file.name}")
            exports = quoting.join(f"{name}={value}" for name, value in variables.items())
            if call.as_json:
                show_json(run.reporter.report(Outcome.OK), url=url, variables=variables)
            else:
                click.echo("\n".join([*lines, f"For `ray job`:\n  export {exports}"]))
            is_shown = True
            tunnel.keep_open(lambda text: tell(f"{run.head.name}: {text}"))

    report = call.run(work, quiet=True)
    if not is_shown:
        show_outcome(report, call.as_json)
    return report.outcome
