"""Asks before running jobs are lost."""

from sshcluster.cluster.session import Session
from sshcluster.errors import AbortError, TransientError
from sshcluster.model import Finding


def running_jobs(session: Session) -> list[str]:
    try:
        prover = session.prover()
    except TransientError as error:
        if error.check != "ray":
            raise
        return []  # with no working head, no job is getting anywhere
    try:
        return [job.description for job in prover.jobs()]
    except TransientError as error:
        if error.check != "ray":
            raise
        return ["(Ray is running but does not say which jobs it has)"]


def confirm_losing_jobs(session: Session, action: str, dry_run: bool) -> None:
    jobs: list[str] = []
    session.head.say("looking for running jobs")
    if not session.step("jobs", [session.head], lambda _: jobs.extend(running_jobs(session))):
        raise AbortError
    session.describe(jobs=tuple(jobs))
    ask = session.operator.confirm
    if not jobs or dry_run or (ask and ask(f"These jobs are running. {action}?", jobs)):
        return
    fix = "Let them finish, or pass -y to end them."
    message = "jobs are running, so nothing was stopped"
    session.note(Finding("jobs", "error", (session.head.name,), message, fix, "jobs", tuple(jobs)))
    raise AbortError
