"""Asks before running jobs are lost."""

from sshcluster.base.errors import AbortError, TransientError
from sshcluster.base.model import Finding
from sshcluster.cluster.engine.parallel import on_one
from sshcluster.cluster.observe.observer import Observer
from sshcluster.cluster.run import Run


def _running_jobs(observer: Observer) -> list[str]:
    if observer.askable_raylet() is None:
        return []  # with no working head, no job is getting anywhere
    try:
        return [job.description for job in observer.prover().jobs()]
    except TransientError as error:
        if error.check != "ray":
            raise
        return ["(Ray is running but does not say which jobs it has)"]


def confirm_losing_jobs(run: Run, action: str, dry_run: bool) -> None:
    run.head.say("looking for running jobs")
    jobs = tuple(on_one(run.head, "jobs", lambda: _running_jobs(run.observer)))
    run.reporter.describe(jobs=jobs)
    ask = run.operator.confirm
    if jobs and not dry_run and not (ask and ask(f"These jobs are running. {action}?", jobs)):
        message = "jobs are running, so nothing was stopped"
        fix = "Let them finish, or pass -y to end them."
        raise AbortError(Finding("jobs", "error", (run.head.name,), message, fix, "jobs", jobs))
