"""This node's Ray: looked at, stopped and started as an operator's command would."""

import time
from collections.abc import Callable
from concurrent.futures import wait
from pathlib import Path

from sshcluster.base import threads
from sshcluster.cluster.facts.processes import Process, take_snapshot
from sshcluster.cluster.observe import ownership
from sshcluster.cluster.observe.judge import Health, Observation
from sshcluster.cluster.reconcile.end_ray import end_ray
from sshcluster.features.jobs.service import DISPATCHER
from sshcluster.features.keep_alive.folder import KeeperSettings
from sshcluster.remote.process import LocalLink
from sshcluster.remote.shell import Shell

_APPEARING_SECONDS = 20  # a start command may put Ray in the background
_FULL_LOOK_SECONDS = 60  # only a full look finds a second raylet


class OwnRay:
    def __init__(self, settings: KeeperSettings) -> None:
        self._settings = settings
        self._recipe = settings.recipe
        self.shell = Shell(LocalLink, 60, self._recipe.timeout)
        self._claim = ownership.Claim(
            identity=self._recipe.identity,
            host=self._recipe.host,
            other_hosts=frozenset(settings.other_hosts),
            head_addresses=frozenset(settings.head_addresses),
            port=settings.port,
            is_head=settings.is_head,
        )
        self._seen = Observation()
        self._next_full_look = threads.Deadline(0)

    def look(self) -> Observation:
        """While the processes that we know are running, the last look holds. That costs nothing."""
        if self._next_full_look.passed or not self._is_as_last_seen():
            snapshot = take_snapshot(self.shell)
            ours = ownership.owned(snapshot, self._claim)
            self._seen = Observation(self._settings.is_head, snapshot=snapshot, ours=ours)
            self._next_full_look = threads.Deadline(_FULL_LOOK_SECONDS)
        return self._seen

    def _is_as_last_seen(self) -> bool:
        seen = self._seen
        services = self._settings.services
        was_fine = seen.health is Health.HEALTHY and all(s.is_running(seen) for s in services)
        daemons = [process for process in seen.ours if process.name in ownership.DAEMONS]
        servers = [each for each in seen.ours if each.our_program == f"sshcluster-{DISPATCHER}"]
        servers += (process for service in services for process in service.processes(seen))
        return was_fine and all(map(_is_running, (*daemons, *servers)))

    def look_again(self) -> Observation:
        self._seen = Observation()
        return self.look()

    def stop(self, head_stays: bool = False) -> None:
        end_ray(take_snapshot(self.shell), lambda: self.shell, self._claim, head_stays)
        self._seen = Observation()

    def start(self, check: Callable[[], object]) -> None:
        """`check` is called every second meanwhile, and may raise."""
        starting = threads.background(lambda: self._recipe.run(self.shell))
        while not wait([starting], 1).done:
            check()
        starting.result()
        deadline = threads.Deadline(_APPEARING_SECONDS)
        while (seen := self.look_again()).health is not Health.HEALTHY:
            if deadline.passed:
                raise seen.error
            time.sleep(1)
        self._recipe.finish(self.shell, seen)


def _is_running(process: Process) -> bool:
    try:
        fields = Path(f"/proc/{process.pid}/stat").read_bytes().rpartition(b") ")[2].split()
    except OSError:
        return False
    return fields[0] not in b"TtZX" and int(fields[19]) == process.started
