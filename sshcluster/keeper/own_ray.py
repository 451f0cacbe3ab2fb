"""This node's Ray: looked at, stopped and started as an operator's command would."""

import time
from collections.abc import Callable
from concurrent.futures import wait
from functools import partial
from pathlib import Path

from sshcluster.base import quoting, threads
from sshcluster.base.errors import TransientError
from sshcluster.cluster.facts.processes import Process, take_snapshot
from sshcluster.cluster.facts.session_files import mark_script, privacy_script
from sshcluster.cluster.observe import ownership
from sshcluster.cluster.observe.judge import Health, Observation
from sshcluster.cluster.reconcile.end_ray import end_ray
from sshcluster.features.keep_alive.folder import KeeperSettings
from sshcluster.remote.process import LocalLink
from sshcluster.remote.shell import Shell

_APPEARING_SECONDS = 20  # a start command may put Ray in the background


class OwnRay:
    def __init__(self, orders: KeeperSettings) -> None:
        self.shell = Shell(LocalLink, 60, orders.patience)
        self._orders = orders
        others = frozenset(orders.other_hosts)
        heads = frozenset(orders.head_addresses)
        self._claim = ownership.Claim(
            orders.identity, orders.host, others, heads, orders.port, orders.is_head
        )
        self._seen = Observation()

    def look(self) -> Observation:
        """While the daemons that we know are running, the last look holds. That costs nothing."""
        seen = self._seen
        daemons = [process for process in seen.ours if process.name in ownership.DAEMONS]
        is_fine = seen.health is Health.HEALTHY and not seen.lacks_storage_server
        if not (is_fine and all(map(_is_running, (*daemons, *seen.storage_servers)))):
            snapshot = take_snapshot(self.shell)
            ours = ownership.owned(snapshot, self._claim)
            self._seen = Observation(self._orders.is_head, snapshot=snapshot, ours=ours)
        return self._seen

    def look_again(self) -> Observation:
        self._seen = Observation()
        return self.look()

    def stop(self, head_stays: bool = False) -> None:
        end_ray(take_snapshot(self.shell), lambda: self.shell, self._claim, head_stays)
        self._seen = Observation()

    def start(self, should_abort: Callable[[], bool]) -> None:
        for script in self._orders.scripts:
            starting = threads.background(partial(self.shell.run, script))
            while not wait([starting], 1).done:
                if should_abort():  # `ray start` would wait for a lost head for minutes
                    raise TransientError("start", "the head went away during the start", "")
            if (result := starting.result()).status:
                said = list(map(quoting.without_tokens, result.lines[-20:]))
                raise TransientError(
                    "start", f"a start command exited with {result.status}", "", said
                )
        deadline = threads.Deadline(_APPEARING_SECONDS)
        while (seen := self.look_again()).health is not Health.HEALTHY:
            if deadline.passed:
                raise seen.error
            time.sleep(1)
        folders = ownership.sessions(seen.raylets)
        self.shell.ask(mark_script(folders, self._orders.identity) + privacy_script(folders))


def _is_running(process: Process) -> bool:
    try:
        fields = Path(f"/proc/{process.pid}/stat").read_bytes().rpartition(b") ")[2].split()
    except OSError:
        return False
    return fields[0] not in b"TtZX" and int(fields[19]) == process.started
