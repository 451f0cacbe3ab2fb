"""A quick look at a running node for `watch`. It runs no task, so a busy node never looks dead."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Literal

from sshcluster.checks import signatures
from sshcluster.cluster import intent
from sshcluster.cluster.intent import Intent
from sshcluster.cluster.join import match_listing
from sshcluster.cluster.node import Node
from sshcluster.cluster.session import Session
from sshcluster.cluster.start import ray_logs
from sshcluster.errors import HostError, containing_bugs
from sshcluster.observe import ownership
from sshcluster.probes.prover import RayNode

_RECENT_SECONDS = 600

Kind = Literal["healthy", "suspect", "dead", "unknown", "out", "down"]


@dataclass(frozen=True)
class Health:
    kind: Kind  # "suspect" becomes "dead" when it is seen twice running
    reason: str = ""
    node_id: str | None = None
    listing: Sequence[RayNode] = ()  # the head's answer
    intent: Intent = Intent()  # noqa: RUF009 - frozen


def look_at_head(session: Session) -> Health:
    return _or_unknown(lambda: _head_health(session))


def look_at_worker(session: Session, node: Node, head: Health) -> Health:
    return _or_unknown(lambda: _worker_health(session, node, head))


def _or_unknown(look: Callable[[], Health]) -> Health:
    try:
        with containing_bugs():
            return look()
    except HostError as error:
        return Health("unknown", error.message)


def _head_health(session: Session) -> Health:
    head = session.head
    session.greet(head)
    wanted = intent.read(session, head)
    if wanted.down:
        return Health("down")
    daemons = {process.name: process for process in session.processes(head)}
    for name in ("gcs_server", "raylet"):
        if name not in daemons or daemons[name].frozen:
            session.drop_prover()
            state = "frozen" if name in daemons else "not running"
            return Health("suspect", f"its {name} is {state}", intent=wanted)
    return Health("healthy", listing=session.prover().nodes(), intent=wanted)


def _worker_health(session: Session, node: Node, head: Health) -> Health:
    if head.intent.excludes(node):
        return Health("out")
    session.greet(node)
    snapshot, ours = session.observe(node)
    raylets = ownership.raylets(ours)
    if not raylets:
        if (own := intent.read(session, node)).excludes(node):
            return Health("down" if own.down else "out")
        return Health("dead", f"its raylet is not running{_last_words(node, snapshot.now)}")
    if raylets[0].frozen:
        return Health("suspect", "its raylet is frozen")
    if listed := match_listing(snapshot, raylets[0], head.listing)[0]:
        return Health("healthy", node_id=listed[0].node_id)
    return Health("suspect", "Ray does not list it as alive")


def _last_words(node: Node, now: int) -> str:
    shell = node.runtime.current()
    every = ray_logs(node, shell, now - _RECENT_SECONDS) if shell else {}
    logs = {name: lines for name, lines in every.items() if name.startswith("raylet")}
    found = signatures.explain(HostError("", "", ""), logs)
    if cause := found.message or "".join(found.output[:1]):
        return f": {cause}"
    was_asked = any("SIGTERM" in line for lines in logs.values() for line in lines[-40:])
    return (
        ": it was sent SIGTERM"
        if was_asked
        else ": it left no error, as after SIGKILL" * bool(logs)
    )
