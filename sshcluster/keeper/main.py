"""A keeper's loop. An operator's command that changes this node ends the keeper first."""

import fcntl
import json
import os
import time
import traceback
from pathlib import Path

from sshcluster.base import script_output
from sshcluster.base.errors import HostError, TransientError
from sshcluster.base.scripts import Scripts
from sshcluster.base.threads import Deadline
from sshcluster.cluster.observe.judge import Health, Observation
from sshcluster.features import keep_alive
from sshcluster.features.jobs.records import BOOT
from sshcluster.features.keep_alive.folder import OUT_OF_DATE, KeeperSettings
from sshcluster.features.storage.server import serve_storage
from sshcluster.keeper import folder
from sshcluster.keeper.head_link import HeadLink
from sshcluster.keeper.head_work import HeadWork
from sshcluster.keeper.own_ray import OwnRay

_SCRIPTS = Scripts(keep_alive.__file__)
_LOOK_SECONDS = 1.5
_LONGEST_PAUSE = 300
_STEADY_SECONDS = 60  # a Ray that has run this long was not part of a crash loop


class Keeper:
    def __init__(self, orders: KeeperSettings) -> None:
        self._orders = orders
        self._ray = OwnRay(orders)
        self._link = HeadLink(orders.head_address, orders.port)
        self._work = HeadWork(orders, self._ray) if orders.is_head else None
        self._boot = "".join(self._ray.shell.run(f"{BOOT}boot").lines)
        has_rebooted = folder.read("boot") not in ("", self._boot)
        self._cause = "the host rebooted" if has_rebooted else ""
        self._was_broken = self._has_published = self._is_out_of_date = False
        self._failures = 0
        self._pause = Deadline(0)
        self._steady = Deadline(0)
        self._patience = Deadline(orders.retires_after - float(folder.read("waited") or 0))

    def run(self) -> None:
        while os.path.exists("start") and not self._patience.passed:
            try:
                self._round()
            except HostError as error:
                folder.log("\n".join([error.message, *error.output]))
                folder.write("state", f"{error.message}; it tries again")
            except Exception:
                folder.log(traceback.format_exc())
            time.sleep(_LOOK_SECONDS)
        if self._patience.passed:
            own = f"SSHCLUSTER_KEEPER={os.getpid()}\n"
            self._ray.shell.run(own + _SCRIPTS.bash("keeper.sh", "remove", Path.cwd().name))

    def _round(self) -> None:
        if not self._orders.is_head and self._link.has_ended():
            self._lose_head()
        if (seen := self._ray.look()).health is Health.HEALTHY:
            self._was_broken = False
            return self._tend(seen)
        # A restart of the head ends every job, so that has to be seen twice running.
        was_broken = self._was_broken
        self._was_broken = True
        if self._orders.is_head and seen.ours and not was_broken:
            return
        self._cause = self._cause or seen.error.message
        if seen.ours:
            self._ray.stop(head_stays=self._link.is_there)
        if self._is_out_of_date or not (self._orders.is_head or self._link.is_there):
            folder.write("state", OUT_OF_DATE if self._is_out_of_date else "it waits for the head")
            # In whole hours, and of the time that the host was on: its clock may be wrong at boot.
            folder.write(
                "waited", str((self._orders.retires_after - self._patience.left) // 3600 * 3600)
            )
        elif self._pause.passed:
            self._restart()

    def _lose_head(self) -> None:
        self._cause = self._cause or "the head went away"
        self._is_out_of_date = False
        self._failures = 0
        self._pause = Deadline(0)
        self._steady = Deadline(0)
        self._ray.stop()

    def _restart(self) -> None:
        self._failures = 0 if self._steady.passed else self._failures + 1
        self._patience = Deadline(self._orders.retires_after)
        folder.write("state", "it is starting Ray")
        try:
            self._is_out_of_date = not self._orders.is_head and not self._has_heads_generation()
            if not self._is_out_of_date:
                self._ray.start(self._should_abort)
                folder.note_restart(self._cause)
                if self._work:
                    self._work.has_restarted(self._cause)
                self._cause = ""
                self._has_published = False
        except HostError:
            self._ray.stop()
            raise
        finally:
            pause = min(_LONGEST_PAUSE, 2**self._failures - 1)
            self._pause = Deadline(pause)
            self._steady = Deadline(pause + _STEADY_SECONDS)

    def _should_abort(self) -> bool:
        if is_lost := not self._orders.is_head and self._link.has_ended():
            self._failures = 0
        return is_lost

    def _has_heads_generation(self) -> bool:
        result = self._ray.shell.run(self._orders.compare, 45)
        if "generation" not in (answer := script_output.answer(result.lines)):
            raise TransientError("ray", "the head does not answer", "", result.lines[-5:])
        return bool(answer["generation"] == self._orders.generation)

    def _tend(self, seen: Observation) -> None:
        self._patience = Deadline(self._orders.retires_after)
        for name, text in ("state", ""), ("waited", "0"), ("boot", self._boot):
            folder.write(name, text)
        if self._work:
            self._has_published = self._has_published or self._has_heads_generation()
            serve_storage(self._ray.shell, seen)
            self._work.tend()


def main() -> None:
    os.umask(0o022)
    with open("pid", "a") as lock:
        try:
            fcntl.lockf(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except OSError:
            return  # another was started at the same moment
        lock.truncate(0)
        os.write(lock.fileno(), b"%d" % os.getpid())
        Keeper(KeeperSettings(**json.loads(folder.read("orders")))).run()
