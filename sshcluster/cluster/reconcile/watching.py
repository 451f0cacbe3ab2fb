"""One look for `watch`: the node, the note of what was taken down, and why a raylet has died."""

import contextlib
from collections.abc import Sequence
from dataclasses import dataclass

from sshcluster.base.errors import HostError, as_host_error
from sshcluster.cluster.checks import signatures
from sshcluster.cluster.control import Control
from sshcluster.cluster.engine.node import Node
from sshcluster.cluster.facts.session_files import read_daemon_logs
from sshcluster.cluster.notes import taken_down
from sshcluster.cluster.notes.taken_down import TakenDown
from sshcluster.cluster.observe.judge import Health, Observation
from sshcluster.cluster.observe.observer import Depth, Observer
from sshcluster.cluster.observe.rehearse import find_temp_dir
from sshcluster.cluster.services import Service

_RECENT_SECONDS = 600


@dataclass(frozen=True)
class Look:
    seen: Observation
    noted: TakenDown
    last_words: str = ""
    stopped_services: Sequence[Service] = ()
    repairs_itself: bool = False  # a feature will mend what is wrong

    @property
    def cause(self) -> str:
        if self.seen.raylets:
            return self.seen.error.message
        return ": ".join(filter(None, ["its raylet is not running", self.last_words]))


def look_at(control: Control, node: Node, head: Look | None, wants_cause: bool) -> Look | None:
    """None for a worker whose state means nothing, since its head does not work."""
    observer = control.observer
    if head and node.name in head.noted.workers:
        return Look(Observation(), head.noted)
    seen = observer.observe(node, Depth.LISTING, head.seen if head else None)
    noted = TakenDown()
    try:
        if not seen.failure and (node.is_head or not seen.raylets):
            with as_host_error():
                noted = taken_down.read(node)
    except HostError as error:
        seen = Observation(node.is_head, failure=error)
    if head and head.seen.health is not Health.HEALTHY and not noted.cluster:
        return None
    if node.is_head and seen.health.needs_start:
        observer.close_prover()
    stopped = control.stopped_services(seen) if seen.health is Health.HEALTHY else []
    has_fault = seen.health.needs_start or bool(stopped)
    if has_fault and any(feature.is_repairing(node, seen) for feature in control.features):
        return Look(seen, noted, repairs_itself=True)
    if wants_cause and seen.health.needs_start and not (seen.raylets or noted.cluster):
        with contextlib.suppress(HostError), as_host_error():
            return Look(seen, noted, _last_words(observer, node, seen.snapshot.now))
    return Look(seen, noted, stopped_services=stopped)


def _last_words(observer: Observer, node: Node, now: int) -> str:
    folder = find_temp_dir(observer, node)
    since = now - _RECENT_SECONDS
    every = read_daemon_logs(node.ray_shell(), folder, since)
    logs = {name: lines for name, lines in every.items() if name.startswith("raylet")}
    found = signatures.explain(HostError("", "", ""), logs)
    if (cause := found.message or "".join(found.output[:1])) or not logs:
        return cause
    was_asked = any("SIGTERM" in line for lines in logs.values() for line in lines[-40:])
    return "it was sent SIGTERM" if was_asked else "it left no error, as after SIGKILL"
