"""Asks before running jobs are lost."""

from sshcluster.base.errors import AbortError, TransientError
from sshcluster.base.model import Finding
from sshcluster.cluster.engine.parallel import on_one
from sshcluster.cluster.facts.prover import Driver
from sshcluster.cluster.run import Run
from sshcluster.commands.jobs import job_book

_UNKNOWN = Driver("", "(Ray is running but does not say which jobs it has)")


def with_submitted(run: Run, drivers: list[Driver]) -> list[Driver]:
    """Ray knows nothing of a job of ours that has not called ray.init."""
    known = {driver.id for driver in drivers}
    running = (record.id for record in job_book(run).records() if record.pid)
    return drivers + [Driver(job, f"submitted job {job}") for job in running if job not in known]


class JobGuard:
    def __init__(self, run: Run, action: str, dry_run: bool) -> None:
        self._run = run
        self._action = action
        self._dry_run = dry_run
        self._accepted: set[str] = set()

    def confirm(self) -> None:
        """Returns once a look finds only jobs that the user has agreed to lose."""
        head = self._run.head
        ask = self._run.operator.confirm
        while True:
            head.say("looking for running jobs")
            running = on_one(head, "jobs", self._running_jobs)
            self._run.reporter.describe(jobs=tuple(job.description for job in running))
            new = tuple(job.description for job in running if job.id not in self._accepted)
            if self._dry_run or not new:
                return
            if not (ask and ask(f"These jobs are running. {self._action}?", new)):
                message = "jobs are running, so nothing was stopped"
                fix = "Let them finish, or pass -y to end them."
                raise AbortError(Finding("jobs", "error", (head.name,), message, fix, "jobs", new))
            self._accepted.update(job.id for job in running)

    def _running_jobs(self) -> list[Driver]:
        observer = self._run.observer
        if observer.askable_raylet() is None:
            return []  # with no working head, no job is getting anywhere
        try:
            return with_submitted(self._run, observer.prover().jobs()) + self._in_container()
        except TransientError as error:
            if error.check != "ray":
                raise
            return [_UNKNOWN]

    def _in_container(self) -> list[Driver]:
        """The queue is lost with the head's container."""
        records = job_book(self._run).records() if self._run.spec.head.container else []
        return [Driver(each.id, f"waiting job {each.id}") for each in records if each.is_waiting]
