"""A keeper's loop: look at this node's Ray, and either tend it or start it again.

Its repair policy is that of `watch`. A command that changes this node ends the keeper first.
"""

import errno
import fcntl
import os
import sys
import time
from pathlib import Path

from sshcluster.base.errors import HostError, TransientError
from sshcluster.base.scripts import Scripts
from sshcluster.base.threads import Deadline
from sshcluster.cluster.observe.judge import Observation
from sshcluster.cluster.plan.repairs import RestartBudget, Standing, standing
from sshcluster.features import keep_alive
from sshcluster.features.jobs.records import BOOT
from sshcluster.features.keep_alive.folder import RETIRED_STATUS, KeeperSettings
from sshcluster.keeper import folder
from sshcluster.keeper.admission import refusal
from sshcluster.keeper.chores import Chores
from sshcluster.keeper.head_link import HeadLink
from sshcluster.keeper.own_ray import OwnRay

_LOOK_SECONDS = 1.5


class Keeper:
    def __init__(self, settings: KeeperSettings) -> None:
        self._settings = settings
        self._ray = OwnRay(settings)
        self._chores = Chores(settings, self._ray)
        self._link = None if settings.is_head else HeadLink(settings.head_address, settings.port)
        self._standing: Standing | None = None
        self._budget = RestartBudget()
        self._boot = "".join(self._ray.shell.run(f"{BOOT}boot").lines)
        has_rebooted = folder.read("boot") not in ("", self._boot)
        self._cause = "the host rebooted" if has_rebooted else ""  # of the next restart
        # A worker whose cluster stays away was missed by `down`, and in the end removes itself.
        self._retirement = Deadline(settings.retires_after - float(folder.read("waited") or 0))

    def run(self) -> None:
        folder.write("away", folder.read("away"))
        while os.path.exists("start") and not self._retirement.passed:
            with folder.logging_errors():
                self._round()
            time.sleep(_LOOK_SECONDS)
        if self._retirement.passed:
            removal = Scripts(keep_alive.__file__).bash("keeper.sh", "remove", Path.cwd().name)
            self._ray.shell.run(f"SSHCLUSTER_KEEPER={os.getpid()}\n{removal}")

    def _round(self) -> None:
        if self._has_head_ended():
            self._ray.stop()  # a raylet never joins a new head
        seen = self._ray.look()
        self._standing = standing(seen, self._standing)
        if self._standing is Standing.DEAD and _is_away():
            self._cause = "its time away is over"
            self._budget = RestartBudget()
            self._retirement = Deadline(self._settings.retires_after)
        elif self._standing is Standing.DEAD:
            self._repair(seen)
        elif self._standing is not Standing.SUSPECT:
            self._retirement = Deadline(self._settings.retires_after)
            for name, text in ("state", ""), ("waited", "0"), ("boot", self._boot):
                folder.write(name, text)
            self._chores.do(seen)

    def _has_head_ended(self) -> bool:
        """True once for each head that a worker loses. That is no fault of the worker's."""
        if not (self._link and self._link.has_ended()):
            return False
        self._cause = self._cause or "the head went away"
        self._budget = RestartBudget()
        return True

    def _repair(self, seen: Observation) -> None:
        policy = self._settings.policy
        has_head = self._link is not None and self._link.is_there
        if planned := self._chores.take_restart_cause():
            self._cause = planned
            self._budget = RestartBudget()
        self._cause = self._cause or seen.error.message
        if seen.ours:
            self._ray.stop(head_stays=has_head)
        if self._link and not has_head:
            folder.write("state", "it waits for the head")
        elif self._budget.is_used_up(policy, time.monotonic()):
            restarts = f"{policy.restarts} restarts within {policy.window:g} s"
            folder.write("state", f"it has had {restarts}, and waits before the next")
        elif self._budget.allows(policy, time.monotonic()):
            self._restart()
        # In whole hours, and of the time that the host was on: its clock may be wrong at boot.
        waited = self._settings.retires_after - self._retirement.left
        folder.write("waited", str(waited // 3600 * 3600))

    def _restart(self) -> None:
        self._budget.spend(time.monotonic())
        folder.write("state", folder.read("state") or "it is starting Ray")
        try:
            if self._link and (reason := refusal(self._settings, self._ray.shell)):
                self._budget.refund()
                folder.write("state", reason)
                return
            self._retirement = Deadline(self._settings.retires_after)
            folder.write("state", "it is starting Ray")
            self._ray.start(self._check_start)
        except HostError as error:
            folder.write("state", f"{error.message}; it tries again")
            self._ray.stop()
            raise
        folder.note_restart(self._cause)
        self._chores.after_restart(self._cause)
        self._cause = ""
        self._standing = None

    def _check_start(self) -> None:
        if self._has_head_ended():  # `ray start` would wait for it for minutes
            raise TransientError("start", "the head went away during the start", "")
        if _is_away():
            raise TransientError("start", "it was taken out during the start", "")


def _is_away() -> bool:
    """`down --for` writes the time."""
    return time.time() < float(folder.read("away") or 0)


def main() -> None:
    os.umask(0o022)
    with open("pid", "a") as lock:
        try:
            fcntl.lockf(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except OSError as error:
            if error.errno in (errno.EACCES, errno.EAGAIN):
                return  # another was started at the same moment
            folder.log(f"going on without a lock, which this disk cannot give: {error}")
        lock.truncate(0)
        os.write(lock.fileno(), b"%d" % os.getpid())
        Keeper(KeeperSettings.parse(folder.read("orders"))).run()
    sys.exit(RETIRED_STATUS)
