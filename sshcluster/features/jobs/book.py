"""Where each submitted job stands: by its record on the head's disk, and else by Ray's word."""

import contextlib
import itertools
import json
import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import asdict, dataclass, field, replace

from sshcluster.base import paths, quoting
from sshcluster.base.amounts import counted
from sshcluster.base.errors import HostError
from sshcluster.features.jobs.dashboard import Dashboard
from sshcluster.features.jobs.dispatcher.order import Needs
from sshcluster.features.jobs.history import HISTORY, JobRecord, Trials
from sshcluster.features.jobs.records import JOBS_FOLDER, folder_of, read_records, read_trials
from sshcluster.features.jobs.service import queue_note
from sshcluster.remote.shell import Shell

_ABOUT_THE_CALL = re.compile(r"Run cmd\[\d+] failed|^Command '\[|^Last \d+ lines of")
_SUBMITTING_SECONDS = 30  # between our note and Ray's knowing of it
_SYNC = "{ sync -f . 2>/dev/null || sync; }"  # coreutils before 8.24 has no -f
_SYNCING_SECONDS = 600


@dataclass(frozen=True)
class JobState:
    id: str
    status: str  # one of Ray's, or QUEUED, LOST, RETRYING or TRIALS_FAILED
    exit_code: int | None
    command: str
    started: float
    message: str
    attempts: int = 1
    errored_trials: int = 0
    name: str | None = None
    project: str | None = None
    commit: str | None = None
    has_changes: bool = False  # its code differs from that commit
    needs: Mapping[str, float] = field(default_factory=dict)  # on each of its nodes
    after: Sequence[str] = ()
    place: int | None = None  # in the queue
    waits_for: str | None = None
    environment: str | None = None
    hosts: Sequence[str] = ()  # by rank
    cards: Sequence[Sequence[str]] = ()  # by rank
    begun: float | None = None
    ended: float | None = None
    data: Mapping[str, str] = field(default_factory=dict)  # each source, with its version's digest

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
        cause = self.message if len(self.hosts) > 1 and self.exit_code else cause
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
    status, message = _status_of(record, in_ray)
    is_worth_it = status == "LOST" or (status == "FAILED" and record.retries_failures)
    if is_worth_it and record.is_retried_by_keeper and 0 < record.attempts <= record.retries:
        status = "RETRYING"
    details = record.details
    needs = Needs(**details.get("needs", {}))
    waits_for = " and ".join(f"job {each}" for each in record.after) or str(needs)
    job = JobState(
        record.id,
        status,
        None if record.is_waiting else record.exit_code,
        record.command,
        record.started,
        message,
        record.attempts,
        name=details.get("name"),
        project=details.get("project"),
        commit=details.get("commit"),
        has_changes=details.get("has_changes", False),
        needs=needs.resources,
        after=details.get("after", []),
        waits_for=waits_for if status == "QUEUED" else None,
        environment=record.environment,
        hosts=[rank["host"] for rank in record.ranks],
        cards=[rank["cards"] for rank in record.ranks],
        begun=record.begun,
        ended=record.ended,
        data={each["source"]: each["root"][:20] for each in details.get("data", ())},
    )
    if status == "SUCCEEDED" and record.trials and record.trials.errored:
        return _with_errors(job, record.trials)
    return job


def _status_of(record: JobRecord, in_ray: JobState | None) -> tuple[str, str]:
    if record.pid:
        return "RUNNING", ""
    if record.was_stopped or (in_ray and in_ray.status == "STOPPED"):
        return "STOPPED", "it was stopped on request"
    if record.is_waiting:
        is_held = record.after or Needs(**record.details["needs"])
        return ("QUEUED", "") if is_held else ("PENDING", "it is about to begin")
    if record.exit_code is not None:
        status = "FAILED" if record.exit_code else "SUCCEEDED"
        return status, record.cause or f"exit {record.exit_code}"
    if in_ray and not in_ray.is_over:
        return in_ray.status, in_ray.message
    if record.refusal or (in_ray and not record.begun):
        return "FAILED", record.refusal or (in_ray.message if in_ray else "")
    if not (in_ray or record.begun) and record.age < _SUBMITTING_SECONDS:
        return "PENDING", "it is being submitted"
    if record.has_rebooted and not record.cause:
        return "LOST", "the head rebooted under it"
    return "LOST", record.cause or "Ray was stopped under it"


def _with_errors(job: JobState, trials: Trials) -> JobState:
    message = f"exited with 0, but {counted(trials.errored, 'Tune trial')} ended in an error"
    job = replace(job, status="TRIALS_FAILED", message=message, errored_trials=trials.errored)
    if trials.have_all_failed:
        return replace(job, status="FAILED", message=f"failed: it {message}, and none finished")
    return job


def places_among(records: Sequence[JobRecord]) -> dict[str, int]:
    """Each waiting job's place in the queue, from 1."""
    waiting = [each for each in records if each.is_waiting and not each.pid]
    waiting.sort(key=lambda each: each.order)
    return {each.id: place for place, each in enumerate(waiting, 1)}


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

    def state_of(self, record: JobRecord, others: Sequence[JobRecord] = ()) -> JobState:
        """`others` are all the records, if they are at hand."""
        if record.is_waiting and (obstacle := self.obstacle_among(record.after, others)):
            self.note(record.id, "refused", json.dumps(obstacle))
            record = replace(record, queued=None, refusal=obstacle)
        has_ended = record.was_stopped or record.refusal or record.exit_code is not None
        if record.details or record.pid or has_ended:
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
        elif answer and answer["status"] == "FAILED" and not (record.begun or record.pid):
            self.note(job.id, "refused", json.dumps(answer["message"]))
        return replace(job, message=job.message.strip())

    def _with_trials(self, record: JobRecord) -> JobRecord:
        """The output may be long, so it is searched once."""
        if record.exit_code != 0 or record.trials or record.is_waiting:
            return record
        trials = read_trials(self._shell, record.id)
        with contextlib.suppress(HostError):  # a full disk only costs another search
            self.note(record.id, "trials", json.dumps(asdict(trials)))
        return replace(record, trials=trials)

    def obstacle_among(self, after: Sequence[str], others: Sequence[JobRecord] = ()) -> str:
        """Why a job that is to follow these can never begin, if that is so."""
        records = {each.id: each for each in others or (self.records() if after else ())}
        ahead = list(after)
        for job in ahead:
            if job not in records:
                return f"it was to follow {job}, and there is no such job"
            earlier = judge_job(self._with_trials(records[job]), None)
            if earlier.is_over and earlier.status not in ("SUCCEEDED", "TRIALS_FAILED"):
                return f"it was to follow {job}, which {earlier.summary}"
            if records[job].is_waiting:
                ahead += (each for each in records[job].after if each not in ahead)
        return ""

    def enqueue(self, record: JobRecord) -> None:
        """A job that may have to wait, or to run again, is first made safe from a power cut."""
        about: dict[str, object] = {"cluster": self._cluster, "command": record.command}
        about |= {
            "details": record.details,
            "retries": record.retries,
            "retries_failures": record.retries_failures,
            "keeper": "",  # the dispatcher notes that of each attempt
        }
        note = quoting.quote_path(f"{paths.STATE}/{queue_note(self._cluster)}")
        steps = [f"mkdir -p {quoting.quote_path(paths.STATE)} && : >>{note}"]
        is_lasting = record.retries or record.after or Needs(**record.details["needs"])
        steps += [_SYNC] if is_lasting else []
        lines = f'made "$now" {quoting.quote(json.dumps(about))} queued "$now" "$exactly"'
        self._write(record.id, lines, steps)

    def submit_again(self, record: JobRecord) -> None:
        if record.details:
            self.note(record.id, "queued")
        else:
            self._dashboard().ask("submit", record.id, folder_of(record.id))

    def move_to_front(self, job: str) -> None:
        self._write(job, 'front "$now" "$exactly"')

    def wait_for_attempt(self, record: JobRecord, seconds: int) -> bool:
        """Whether the job has left the queue within that time."""
        history = quoting.quote_path(f"{folder_of(record.id)}/{HISTORY}")
        has_left = f"(($(grep -cE '^(submitted|stopped)' {history}) > {record.attempts}))"
        script = f"for _ in {{1..{20 * seconds}}}; do {has_left} && exit; sleep 0.05; done; false"
        return not self._shell.ask(script, self._shell.patience + seconds).status

    def note(self, job: str, event: str, rest: str = "") -> None:
        self._write(job, f'{event} "$now" {quoting.quote(rest)}')

    def _write(self, job: str, words: str, first: Sequence[str] = ()) -> None:
        """`words` is shell, with an event, a time and a detail for each line."""
        steps = [
            f"cd {quoting.quote_path(folder_of(job))}",
            *first,
            "exactly=$(date +%s.%N) && now=${exactly%.*}",
            f"lines=$(printf '%s %s %s\\n' {words})",
            # In one write, and on a line of its own even if a power cut has torn the last.
            f"cat >>{HISTORY} <<<$'\\n'\"$lines\"",
            f"{{ sync {HISTORY} || :; }}",
            # The dispatcher and a keeper look at the jobs when the time on their folder changes.
            f"touch ~/{JOBS_FOLDER}",
        ]
        if (result := self._shell.ask(" && ".join(steps), _SYNCING_SECONDS)).status:
            fix = "Make room in the head's home."
            raise HostError("job", "the job's record cannot be written", fix, result.lines[-2:])
