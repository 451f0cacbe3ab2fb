"""What a keeper does from time to time while its Ray works. A feature adds its line to the list."""

import contextlib
import time
from collections.abc import Callable
from concurrent.futures import Future
from functools import partial
from pathlib import Path
from posixpath import dirname

from sshcluster.base import threads
from sshcluster.base.errors import HostError
from sshcluster.base.threads import Deadline
from sshcluster.cluster.event_hook import EventHook
from sshcluster.cluster.observe import ownership
from sshcluster.cluster.observe.judge import Observation
from sshcluster.cluster.plan.repairs import TEND_SECONDS, RestartBudget
from sshcluster.features.data.catch_up import DataOffer
from sshcluster.features.gpus import follow
from sshcluster.features.jobs.book import JobBook, JobState
from sshcluster.features.jobs.dashboard import Dashboard, dashboard_in
from sshcluster.features.jobs.old_folders import remove_fetched
from sshcluster.features.jobs.retrier import JobRetrier
from sshcluster.features.jobs.service import dispatcher, queue_note
from sshcluster.features.keep_alive.folder import KeeperSettings
from sshcluster.features.logs.budget import trim_logs
from sshcluster.keeper import admission, folder
from sshcluster.keeper.node_events import NodeEvents
from sshcluster.keeper.own_ray import OwnRay
from sshcluster.remote.login_shell import in_login_shell


class _Chore:
    """One that may take long runs beside the keeper's loop, so that it delays no restart."""

    def __init__(self, work: Callable[[], object], every: float, is_slow: bool = False) -> None:
        self._work = folder.logging_errors()(work)
        self._every = every
        self._is_slow = is_slow
        self._running: Future[object] | None = None
        self.next_turn = Deadline(0)

    def do_if_due(self) -> None:
        if not self.next_turn.passed or (self._running and not self._running.done()):
            return
        self.next_turn = Deadline(self._every)
        if self._is_slow:
            self._running = threads.background(self._work)
        else:
            self._work()


class Chores:
    def __init__(self, settings: KeeperSettings, ray: OwnRay) -> None:
        self._settings = settings
        self._ray = ray
        identity = settings.recipe.identity
        self._seen = Observation()
        self._service_budget = RestartBudget()
        self._published: object = None
        self._data = DataOffer(
            ray.shell, identity, Path.cwd().name, settings.credential, settings.transfer_ports
        )
        self._hook = EventHook(identity.rpartition("@")[0], self._log_hook_failure)
        self._nodes = NodeEvents(settings.names, settings.head_address)
        book = JobBook(ray.shell, self._dashboard, identity, Path.cwd().name)
        self._jobs = JobRetrier(book, self._tell_of_job, folder.log)
        self._cards = follow.CardFollower(settings.policy)
        self._restart_cause = ""
        remove_old_jobs = partial(remove_fetched, ray.shell, book, folder.log, settings.is_head)
        self._chores = [
            _Chore(self._start_services, every=0),
            _Chore(self._trim_logs, every=TEND_SECONDS, is_slow=True),
            _Chore(remove_old_jobs, every=60, is_slow=True),
        ]
        if settings.is_head:
            self._chores += [
                _Chore(self._publish_admission, every=3),
                _Chore(self._jobs.tend, every=5),
            ]
        else:
            self._chores.append(
                _Chore(self._follow_cards, every=settings.policy.backoff, is_slow=True)
            )
        if settings.is_head and settings.on_event:
            self._chores.append(_Chore(self._tell_of_nodes, every=20))

    def do(self, seen: Observation) -> None:
        self._seen = seen
        for chore in self._chores:
            chore.do_if_due()

    def take_restart_cause(self) -> str:
        """Why a chore has made the raylet exit, if one has."""
        cause = self._restart_cause
        self._restart_cause = ""
        return cause

    def after_restart(self, cause: str) -> None:
        self._service_budget = RestartBudget()
        self._published = None
        self._jobs.forget()
        self._nodes.after_head_restart()
        for chore in self._chores:
            chore.next_turn = Deadline(0)
        if self._settings.is_head:
            self._tell("node-back", self._settings.recipe.host, f"the head is back: {cause}")

    def _start_services(self) -> None:
        services = list(self._settings.services)
        identity = self._settings.recipe.identity
        if self._settings.is_head and queue_note(identity) in self._seen.snapshot.notes:
            services.append(dispatcher(self._seen, identity, Path.cwd().name))
        stopped = [each for each in services if not each.is_running(self._seen)]
        if stopped and self._service_budget.allows(self._settings.policy, time.monotonic()):
            self._service_budget.spend(time.monotonic())
            timeout = self._settings.recipe.timeout
            for service in stopped:
                service.ensure(self._ray.shell, self._seen, self._ray.look_again, timeout)

    def _follow_cards(self) -> None:
        def announce() -> None:  # the raylet may be gone before we hear Ray's answer
            self._restart_cause = follow.CAUSE

        is_leaving = False
        try:
            is_leaving = self._cards.release_if_due(self._ray.shell, self._seen, announce)
        finally:
            if not is_leaving:
                self._restart_cause = ""

    def _trim_logs(self) -> None:
        identity = self._settings.recipe.identity
        for session in ownership.sessions(self._seen.raylets):
            budget = self._settings.log_budget
            if (trimmed := trim_logs(self._ray.shell, identity, dirname(session), budget)).files:
                folder.log(trimmed.describe("removed"))

    def _publish_admission(self) -> None:
        dismissed = self._ray.shell.ask(self._settings.dismissed_script).lines
        if (dismissed, data := self._data.describe()) != self._published:
            admission.publish(self._settings, self._ray.shell, dismissed, data)
            self._published = dismissed, data

    def _dashboard(self) -> Dashboard:
        with contextlib.suppress(HostError):
            return dashboard_in(self._ray.look(), self._ray.shell)
        return dashboard_in(self._ray.look_again(), self._ray.shell)

    def _tell_of_nodes(self) -> None:
        for event, host, message in self._nodes.changes(self._dashboard().ask("nodes")):
            self._tell(event, host, message)

    def _tell_of_job(self, job: JobState) -> None:
        self._tell("job-ended", self._settings.recipe.host, f"job {job.id} {job.summary}", job.id)

    def _tell(self, event: str, host: str, message: str, job: str = "") -> None:
        folder.log(message)
        if command := self._settings.on_event:
            self._hook.send(f"cd && {in_login_shell(command, {})}", event, host, message, job)

    @staticmethod
    def _log_hook_failure(why: str) -> None:
        folder.log(f"on_event failed: {why}")
