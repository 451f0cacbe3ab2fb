"""A job's output from its start until it ends, through lost links, reboots and further attempts."""

import math
import time
from collections.abc import Callable

from sshcluster.base import quoting
from sshcluster.base.errors import HostError, LinkLostError, TransientError, UnreachableError
from sshcluster.base.events import ignore
from sshcluster.base.threads import Deadline
from sshcluster.cluster.engine.parallel import on_one
from sshcluster.cluster.observe import ownership
from sshcluster.cluster.run import Run
from sshcluster.commands.dashboard import find_dashboard
from sshcluster.commands.jobs import ensure_dispatcher, has_running_keeper, job_book
from sshcluster.features.jobs.book import JobBook, JobState, places_among
from sshcluster.features.jobs.history import JobRecord
from sshcluster.features.jobs.records import folder_of
from sshcluster.remote.command import Sink, StreamedCommand

_RETURN_SECONDS = 600  # for a head that answers to run Ray again
_BOOTING_SECONDS = 15  # a host that boots or shuts down rejects logins for a moment
_PAUSE_SECONDS = 5
_QUIET_SECONDS = 3  # of waiting, before we say what for


def follow(
    run: Run,
    job: str,
    stdout: Sink,
    tell: Callable[[str], object],
    on_begin: Callable[[JobRecord], object] = ignore,
) -> JobState:
    """`on_begin` is called for each attempt that is seen to run."""
    follower = _Follower(run, job, stdout, tell, on_begin)
    # Each lost link gets the retry policy afresh.
    while not (ended := on_one(run.head, "follow", follower.step)):
        pass
    return ended


def _patience(error: HostError, comes_back: bool) -> float:
    """For how long following goes on through this error. `comes_back` is of a job that can."""
    if isinstance(error, LinkLostError):
        return _RETURN_SECONDS
    if not comes_back:
        return 0
    if isinstance(error, UnreachableError) or error.check == "resolve":
        # The head is off, or this machine is off its network. Login files that hang stay so.
        return _RETURN_SECONDS if error.check == "shell" else math.inf
    if error.check == "login":
        return _BOOTING_SECONDS
    is_starting = error.check in ("not-running", "dashboard", "job", "keep-alive")
    return _RETURN_SECONDS if is_starting or isinstance(error, TransientError) else 0


class _Follower:
    def __init__(
        self,
        run: Run,
        job: str,
        stdout: Sink,
        tell: Callable[[str], object],
        on_begin: Callable[[JobRecord], object],
    ) -> None:
        self._run = run
        self._job = job
        self._stdout = stdout
        self._tell = tell
        self._on_begin = on_begin
        self._log = f"{folder_of(job)}/output.log"
        self._shown = 0
        self._told = ""
        self._begun_attempt = 0
        self._comes_back = False
        self._deadlines: dict[str, Deadline] = {}  # by check, since the head last did well

    def step(self) -> JobState | None:
        """The job, once it has ended."""
        try:
            book = job_book(self._run)
            records = book.records(self._job)
            ended = self._follow_record(book, records[0]) if records else self._follow_in_ray()
        except HostError as error:
            patience = _patience(error, self._comes_back)
            if patience == math.inf:
                self._deadlines.clear()
                self._wait("The head does not answer. The job goes on once it is back.")
            elif self._deadlines.setdefault(error.check, Deadline(patience)).passed:
                raise
            elif isinstance(error, LinkLostError):
                time.sleep(1)
            else:
                self._wait(f"Waiting for the head: {error.message}.", _PAUSE_SECONDS)
            return None
        self._deadlines.clear()
        return ended

    def _follow_record(self, book: JobBook, record: JobRecord) -> JobState | None:
        has_retries = record.is_retried_by_keeper and 0 < record.attempts <= record.retries
        self._comes_back = has_retries or record.is_waiting
        now = book.state_of(record)
        if record.pid and record.is_waiting:  # it began between our two looks
            return None
        if record.pid:
            self._deadlines.clear()
        if record.pid and record.attempts != self._begun_attempt:
            self._begun_attempt = record.attempts
            self._on_begin(record)
        if record.attempts or not record.is_waiting:
            while_it_runs = f"-f -s 0.1 --pid={record.pid}" if record.pid else ""
            tail = (
                f"exec tail -c +{self._shown + 1} {while_it_runs} {quoting.quote_path(self._log)}"
            )
            StreamedCommand(self._run.head.ray_shell(), tail).run(self._show, ignore)
        if now.awaits_retry:
            if not has_running_keeper(self._run, self._run.observer.processes(self._run.head)):
                stop = f"sshcluster jobs --stop {self._job}"
                fix = f"Run `{stop}` and `up --no-restart`, and submit again."
                raise HostError("keep-alive", "no keeper runs to begin the job's next attempt", fix)
            self._wait(f"Attempt {now.attempts} has ended ({now.message}). Waiting for the next.")
        elif record.is_waiting and not now.is_over:
            self._wait_in_queue(book, record, now)
        elif now.status == "PENDING":
            time.sleep(0.2)
        return now if now.is_over else None

    def _wait_in_queue(self, book: JobBook, record: JobRecord, now: JobState) -> None:
        if book.wait_for_attempt(record, _QUIET_SECONDS):
            return
        if not ensure_dispatcher(self._run):
            self._wait("Ray is not running. The job begins after `sshcluster up`.")
        elif now.waits_for:
            place = places_among(book.records()).get(self._job, 1)
            self._wait(f"It is number {place} in the queue, and waits for {now.waits_for}.", 0)

    def _follow_in_ray(self) -> JobState:
        """One that was submitted in another way, or by the first release."""
        dashboard = find_dashboard(self._run)
        file = self._log
        if dashboard.shell.run(f"test -d {quoting.quote_path(folder_of(self._job))}").status:
            session = min(ownership.sessions([dashboard.raylet]))
            file = f"{session}/logs/job-driver-{self._job}.log"
        return JobState(**dashboard.ask("follow", self._job, self._shown, file, stdout=self._show))

    def _show(self, data: bytes) -> None:
        self._stdout(data)
        self._shown += len(data)
        self._deadlines.clear()

    def _wait(self, reason: str, seconds: float = 1) -> None:
        if reason != self._told:
            self._told = reason
            self._tell(reason)
        time.sleep(seconds)
