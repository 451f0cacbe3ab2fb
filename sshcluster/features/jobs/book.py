"""Where each submitted job stands: by its record on the head's disk, and else by Ray's word."""

import contextlib
import itertools
import json
import re
from collections.abc import Callable
from dataclasses import asdict, dataclass, replace

from sshcluster.base import quoting
from sshcluster.base.amounts import counted
from sshcluster.base.errors import HostError
from sshcluster.features.jobs.dashboard import Dashboard
from sshcluster.features.jobs.records import JOBS_FOLDER, JobRecord, folder_of, read_records
from sshcluster.features.jobs.trials import Trials, read_trials
from sshcluster.remote.shell import Shell

_ABOUT_THE_CALL = re.compile(r"Run cmd\[\d+] failed|^Command '\[|^Last \d+ lines of")
_SUBMITTING_SECONDS = 30  # between our note and Ray's knowing of it


@dataclass(frozen=True)
class JobState:
    id: str
    status: str  # one of Ray's, or LOST, RETRYING or TRIALS_FAILED
    exit_code: int | None
    command: str
    started: float
    message: str
    attempts: int = 1
    errored_trials: int = 0

    @property
    def is_over(self) -> bool:
        return self.status in ("SUCCEEDED", "FAILED", "STOPPED", "LOST", "TRIALS_FAILED")

    @property
    def awaits_retry(self) -> bool:
        return self.status == "RETRYING"

    @property
    def summary(self) -> str:
        if self.errored_trials:
            return self.message
        # Where the script ran, its own output has said why it failed.
        cause = _briefly(self.message) if self.exit_code is None else f"exit {self.exit_code}"
        return f"{'was lost' if self.status == 'LOST' else self.status.lower()}: {cause}"


def _briefly(message: str) -> str:
    """Ray tells of a runtime environment that has failed with a traceback. The cause ends it."""
    first, *others = message.split("\n")
    if "Traceback (" not in message:
        return message
    frames = [n for n, line in enumerate(others) if line.startswith('  File "')]
    after = itertools.dropwhile(lambda line: line.startswith(" "), others[max(frames, default=0) :])
    said = [line.strip() for line in after if line.strip() and not _ABOUT_THE_CALL.search(line)]
    return "\n  | ".join([first, *(line[-300:] for line in said[-12:])])


def judge_job(record: JobRecord, in_ray: JobState | None) -> JobState:
    """`in_ray` is None where Ray was seen not to know it, or need not be asked."""
    status = "LOST"
    message = "Ray was stopped under it"
    rays = in_ray and in_ray.status
    if record.pid:
        status = "RUNNING"
        message = ""
    elif record.was_stopped or rays == "STOPPED":
        status = "STOPPED"
        message = "it was stopped on request"
    elif record.exit_code is not None:
        status = "FAILED" if record.exit_code else "SUCCEEDED"
        message = f"exit {record.exit_code}"
    elif in_ray and not in_ray.is_over:
        status = in_ray.status
        message = in_ray.message
    elif record.refusal or (in_ray and not record.has_begun):
        status = "FAILED"
        message = record.refusal or (in_ray.message if in_ray else "")
    elif not (in_ray or record.has_begun) and record.age < _SUBMITTING_SECONDS:
        status = "PENDING"
        message = "it is being submitted"
    elif record.has_rebooted:
        message = "the head rebooted under it"
    is_worth_it = status == "LOST" or (status == "FAILED" and record.retries_failures)
    if is_worth_it and record.is_retried_by_keeper and 0 < record.attempts <= record.retries:
        status = "RETRYING"
    job = JobState(
        record.id,
        status,
        record.exit_code,
        record.command,
        record.started,
        message,
        record.attempts,
    )
    if status == "SUCCEEDED" and record.trials and record.trials.errored:
        return _with_errors(job, record.trials)
    return job


def _with_errors(job: JobState, trials: Trials) -> JobState:
    message = f"exited with 0, but {counted(trials.errored, 'Tune trial')} ended in an error"
    job = replace(job, status="TRIALS_FAILED", message=message, errored_trials=trials.errored)
    if trials.have_all_failed:
        return replace(job, status="FAILED", message=f"failed: it {message}, and none finished")
    return job


class JobBook:
    def __init__(self, shell: Shell, dashboard: Callable[[], Dashboard], cluster: str, keeper: str):
        self._shell = shell
        self._dashboard = dashboard
        self._cluster = cluster
        self._keeper = keeper

    def records(self, job: str = "") -> list[JobRecord]:
        """This cluster's records. Other clusters that share the home have theirs there too."""
        found = read_records(self._shell, self._keeper, job)
        return [record for record in found if job or record.cluster == self._cluster]

    def state_of(self, record: JobRecord) -> JobState:
        if record.pid or record.was_stopped or record.refusal or record.exit_code is not None:
            return judge_job(self._with_trials(record), None)
        try:
            answer = self._dashboard().ask("status", record.id)
        except HostError as error:
            if error.check != "not-running":
                raise
            answer = None
        # It may have begun, or even ended, while Ray was asked.
        [record] = self.records(record.id) or [record]
        job = judge_job(self._with_trials(record), answer and JobState(**answer))
        # Ray forgets these with its head.
        if job.status == "STOPPED" and not record.was_stopped:
            self.note(job.id, "stopped")
        elif answer and answer["status"] == "FAILED" and not (record.has_begun or record.pid):
            self.note(job.id, "refused", json.dumps(answer["message"]))
        return replace(job, message=job.message.strip())

    def _with_trials(self, record: JobRecord) -> JobRecord:
        """The output may be long, so it is searched once."""
        if record.exit_code != 0 or record.trials:
            return record
        trials = read_trials(self._shell, folder_of(record.id))
        with contextlib.suppress(HostError):  # a full disk only costs another search
            self.note(record.id, "trials", json.dumps(asdict(trials)))
        return replace(record, trials=trials)

    def submit(self, job: str) -> None:
        self._dashboard().ask("submit", job, folder_of(job))

    def note(self, job: str, event: str, rest: str = "") -> None:
        history = quoting.quote_path(f"{folder_of(job)}/.sshcluster-history")
        line = f'{event} "$(date +%s)" {quoting.quote(rest)}'
        script = f"printf '%s %s %s\\n' {line} >>{history} && {{ sync {history} || :; }}"
        # A keeper looks at the jobs only when the time on their folder changes.
        if (result := self._shell.ask(f"{script} && touch ~/{JOBS_FOLDER}")).status:
            fix = "Make room in the head's home."
            raise HostError("job", "the job's record cannot be written", fix, result.lines[-2:])
