"""A job's history on the head's disk: a line for each thing that has happened to it."""

import json
from dataclasses import dataclass, replace

from sshcluster.base import paths, script_output
from sshcluster.base.errors import UnknownError
from sshcluster.base.scripts import Scripts
from sshcluster.features.jobs.trials import Trials
from sshcluster.remote.shell import Shell

_SCRIPTS = Scripts(__file__)
JOBS_FOLDER = paths.in_home(paths.JOBS)
SENT = ".sshcluster-sent"  # the project as it was shipped, without a first attempt's outputs
FETCHED = ".sshcluster-delivered"  # empty; its time is the start of the last complete fetch
# Shell for a word that changes with each boot, also of a virtual host that shares a kernel.
BOOT = (
    'boot() { echo "$(</proc/sys/kernel/random/boot_id)-$(cut -d" " -f22 /proc/1/stat 2>&1)"; }\n'
)


@dataclass(frozen=True)
class JobRecord:
    id: str
    cluster: str = ""
    command: str = ""
    retries: int = 0
    retries_failures: bool = False
    is_retried_by_keeper: bool = False  # it was submitted under the keeper that the head has now
    started: float = 0
    attempts: int = 0
    age: float = 0  # of its last line
    pid: int | None = None  # while it runs
    has_begun: bool = False  # this and the rest are of its last attempt
    has_rebooted: bool = False
    exit_code: int | None = None
    refusal: str | None = None  # why Ray could not start it
    trials: Trials | None = None  # once its output has been searched for them
    was_stopped: bool = False
    was_told: bool = False


def folder_of(job: str) -> str:
    return f"~/{JOBS_FOLDER}/{job}"


@script_output.reading("jobs")
def read_records(shell: Shell, keeper: str, job: str = "") -> list[JobRecord]:
    answer = script_output.records(
        shell.ask(BOOT + _SCRIPTS.bash("job_records.sh", keeper, job)).output
    )
    if (now := script_output.clock(answer)) is None:
        raise UnknownError("job", "the jobs' folders could not be read", "Run this again.")
    one = dict(answer)
    return [
        parse_record(text, one["keeper"], one["boot"], now) for key, text in answer if key == "job"
    ]


def parse_record(text: str, keeper: str, boot: str, now: int) -> JobRecord:
    """A line that a power cut has damaged is passed over."""
    first, *lines = text.split("\n")
    name, _, pid = first.rpartition(" ")
    record = JobRecord(name, pid=int(pid) if pid else None)
    for line in lines:
        event, when, rest = [*line.split(" ", 2), "", ""][:3]
        try:
            record = replace(
                _after(record, event, int(when), rest, keeper, boot), age=now - int(when)
            )
        except (ValueError, TypeError, KeyError):
            continue
    return record


def _after(
    record: JobRecord, event: str, when: int, rest: str, keeper: str, boot: str
) -> JobRecord:
    if event == "made":
        about = json.loads(rest)
        own = {name: about[name] for name in ("cluster", "command", "retries", "retries_failures")}
        return replace(
            record,
            started=when,
            is_retried_by_keeper=bool(keeper) and about["keeper"] == keeper,
            **own,
        )
    if event == "submitted":
        fresh = replace(record, has_begun=False, exit_code=None, refusal=None, trials=None)
        return replace(fresh, attempts=record.attempts + 1)
    if event == "begun":
        return replace(record, has_begun=True, has_rebooted=rest != boot)
    if event == "ended":
        return replace(record, exit_code=int(rest))
    if event == "trials":
        return replace(record, trials=Trials(**json.loads(rest)))
    if event == "refused":
        return replace(record, refusal=json.loads(rest))
    was_stopped = record.was_stopped or event == "stopped"
    was_told = record.was_told or event == "told"
    return replace(record, was_stopped=was_stopped, was_told=was_told)
