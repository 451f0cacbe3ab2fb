"""What only the head's keeper does: it runs lost jobs again, clears up, and tells `on_event`."""

import contextlib
import os
import shutil
from pathlib import Path

from sshcluster.base import threads
from sshcluster.base.errors import HostError
from sshcluster.base.threads import Deadline
from sshcluster.features.jobs.book import JobBook
from sshcluster.features.jobs.dashboard import Dashboard, dashboard_in
from sshcluster.features.jobs.old_folders import remove_fetched
from sshcluster.features.jobs.records import JOBS_FOLDER, SENT
from sshcluster.features.keep_alive.folder import KeeperSettings
from sshcluster.keeper import folder
from sshcluster.keeper.own_ray import OwnRay
from sshcluster.remote.login_shell import in_login_shell

_JOB_SECONDS = 5
_NODE_SECONDS = 20
_FOLDER_SECONDS = 60
_REJOIN_SECONDS = 60  # after a start of the head, before a worker counts as lost
_HOOK_SECONDS = 60


class HeadWork:
    def __init__(self, orders: KeeperSettings, ray: OwnRay) -> None:
        self._orders = orders
        self._ray = ray
        self._jobs = JobBook(ray.shell, self._dashboard, orders.identity, Path.cwd().name)
        self._next_jobs = Deadline(0)
        self._next_nodes = Deadline(0)
        self._next_folders = Deadline(0)
        self._removing = threads.background(lambda: None)
        self._settled: object = None  # how the jobs' folder stood when no job needed us
        self._running: list[str] = []  # the /proc folders of those that did
        self._node_ids: dict[str, str] = {}  # by address, and empty for one that is lost
        self._rejoining = Deadline(_REJOIN_SECONDS)
        self._hook = threads.background(lambda: None)

    def has_restarted(self, cause: str) -> None:
        self._node_ids = {address: "" for address, id in self._node_ids.items() if not id}
        self._rejoining = Deadline(_REJOIN_SECONDS)
        self._settled = None
        self._tell("node-back", f"the head is back: {cause}", self._orders.host)

    def tend(self) -> None:
        # Off our own path, since a large folder takes long to remove.
        if self._next_folders.passed and self._removing.done():
            self._next_folders = Deadline(_FOLDER_SECONDS)
            if error := self._removing.exception():
                folder.log(f"the folders of fetched jobs could not be looked at: {error}")
            self._removing = threads.background(lambda: remove_fetched(self._ray.shell, self._jobs))
        if self._next_jobs.passed:
            self._next_jobs = Deadline(_JOB_SECONDS)
            self._tend_jobs()
        if self._orders.on_event and self._next_nodes.passed:
            self._next_nodes = Deadline(_NODE_SECONDS)
            self._tend_nodes()

    def _dashboard(self) -> Dashboard:
        with contextlib.suppress(HostError):
            return dashboard_in(self._ray.look(), self._ray.shell)
        return dashboard_in(self._ray.look_again(), self._ray.shell)

    def _tend_jobs(self) -> None:
        top = Path.home() / JOBS_FOLDER
        stamp = top.exists() and top.stat().st_mtime_ns
        if stamp == self._settled and all(map(os.path.exists, self._running)):
            return
        self._settled = None
        self._running = []
        is_settled = True
        for record in (
            r for r in self._jobs.records() if r.is_retried_by_keeper and not r.was_told
        ):
            if record.pid:
                self._running.append(f"/proc/{record.pid}")
            elif (job := self._jobs.state_of(record)).is_over:
                shutil.rmtree(top / job.id / SENT, ignore_errors=True)  # no attempt will need it
                self._jobs.note(job.id, "told")
                self._tell("job-ended", f"job {job.id} {job.summary}", self._orders.host, job.id)
            else:
                is_settled = False
                if job.awaits_retry:
                    folder.log(f"submitting {job.id} again: {job.message}")
                    self._jobs.submit(job.id)
        self._settled = stamp if is_settled else None

    def _tend_nodes(self) -> None:
        alive = self._dashboard().ask("nodes")
        names = self._orders.names
        for address in {*names, *alive, *self._node_ids} - {self._orders.head_address}:
            now = alive.get(address, "")
            before = self._node_ids.get(address)
            if before is None and not (now or self._rejoining.passed):
                continue
            name = names.get(address, address)
            self._node_ids[address] = now
            if (before and now != before) or (before is None and not now):
                self._tell("node-lost", f"{name} is lost", name)
            if now and before not in (None, now):
                self._tell("node-back", f"{name} is back", name)

    def _tell(self, event: str, message: str, host: str, job: str = "") -> None:
        folder.log(message)
        if not self._orders.on_event:
            return
        told = {"": event, "_MESSAGE": message, "_HOST": host, "_JOB": job}
        told["_CLUSTER"] = self._orders.identity.rpartition("@")[0]
        script = in_login_shell(
            self._orders.on_event, {f"SSHCLUSTER_EVENT{k}": v for k, v in told.items()}
        )
        earlier = self._hook

        def call() -> None:
            earlier.exception()  # in order, and off our own path: a stuck mail delays no restart
            if (result := self._ray.shell.run(script, _HOOK_SECONDS)).status:
                folder.log("\n".join([f"on_event exited with {result.status}", *result.lines[-5:]]))

        self._hook = threads.background(call)
