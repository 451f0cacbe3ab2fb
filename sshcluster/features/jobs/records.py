"""Reads the jobs' histories from the head's disk."""

from sshcluster.base import paths, quoting, script_output
from sshcluster.base.errors import UnknownError
from sshcluster.base.scripts import Scripts
from sshcluster.features.jobs.history import TRIAL_LINES, JobRecord, Trials, parse_record
from sshcluster.remote.shell import Shell

_SCRIPTS = Scripts(__file__)
JOBS_FOLDER = paths.in_home(paths.JOBS)
FETCHED = ".sshcluster-delivered"  # empty; its time is the start of the last complete fetch
CHANGES = "changes.diff"  # against the project's commit
# Shell for a word that changes with each boot, also of a virtual host that shares a kernel.
BOOT = (
    'boot() { echo "$(</proc/sys/kernel/random/boot_id)-$(cut -d" " -f22 /proc/1/stat 2>&1)"; }\n'
)
_SEARCHING_SECONDS = 120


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


def read_trials(shell: Shell, job: str) -> Trials:
    log = f"{folder_of(job)}/output.log"
    path = quoting.quote_path(log)
    search = f"LC_ALL=C grep -aEo {quoting.quote(TRIAL_LINES)} {path}"
    if (found := shell.ask(f"[ ! -e {path} ] || {search}", _SEARCHING_SECONDS)).status > 1:
        fix = "Check that file's permissions."
        raise UnknownError("job", f"{log} cannot be read", fix, found.lines[-2:])
    return Trials.of("\n".join(found.lines))
