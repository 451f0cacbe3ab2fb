"""`watch`: look at every node, repair the dead ones, and again.

Each look runs by itself, so a host that is off delays no other. A repair is a command of its own,
with its own connections and lock, which keeps this loop free of anything that accumulates.
"""

import time
from collections import defaultdict
from collections.abc import Callable
from concurrent.futures import Future, wait
from dataclasses import dataclass, replace
from functools import partial

from sshcluster import threads
from sshcluster.amounts import counted
from sshcluster.cluster import health
from sshcluster.cluster.budget import RestartBudget
from sshcluster.cluster.clean import tidy
from sshcluster.cluster.health import Health
from sshcluster.cluster.node import Node
from sshcluster.cluster.pool.watch import PoolWatch
from sshcluster.cluster.restart import repair
from sshcluster.cluster.session import Session
from sshcluster.cluster.up import UpOptions, up
from sshcluster.errors import BugError, ConfigError, HostError, containing_bugs
from sshcluster.events import Notice, Operator
from sshcluster.model import ClusterSpec, Finding, NodeReport, Outcome, Report, State

_TIDY_SECONDS = 60
_STATES = {
    "healthy": State.JOINED,
    "unknown": State.UNKNOWN,
    "out": State.STOPPED,
    "down": State.STOPPED,
}


@dataclass(frozen=True)
class Surroundings:
    reload: Callable[[], ClusterSpec | None]  # None while the file is unchanged
    run: Callable[[ClusterSpec, Callable[[Session], Outcome]], Report]
    notify: Callable[[Notice], None]
    session: Callable[[ClusterSpec], Session] = lambda spec: Session(spec, Operator(lambda _: None))


class Watcher:
    def __init__(
        self, spec: ClusterSpec, surroundings: Surroundings, is_fresh: bool = False
    ) -> None:
        """`is_fresh` says that the cluster has just been started from this very spec."""
        self._pool = PoolWatch(self._tell)
        self._is_tending = False
        self._spec = spec
        self._outside = surroundings
        self._seen: dict[str, Health] = {}
        self._told: dict[str, str] = {}
        self._node_ids: dict[str, str] = {}
        self._budgets: dict[str, RestartBudget] = defaultdict(RestartBudget)
        self._tidy_after: dict[str, float] = defaultdict(float)
        self._looks: dict[str, Future[Health]] = {}
        self._repair: Future[Report] | None = None
        self._repairing: list[str] = []
        self._list_changed = not is_fresh
        self._is_over = False

    def run(self) -> Outcome:
        self._tell("watching", None, f"the head and {counted(self._spec.wanted_workers, 'worker')}")
        while not self._is_over:
            self._looks.clear()
            quiet = self._outside.session(self._spec)
            if quiet.conclude(self._until_the_file_changes).outcome is Outcome.INTERRUPTED:
                return Outcome.INTERRUPTED
        self._tell("down", None, "the cluster was taken down, so there is nothing to watch")
        return Outcome.OK

    def _until_the_file_changes(self, session: Session) -> Outcome:
        while not (self._is_over or self._reloaded()):
            pace = threads.Deadline(self._spec.watch.interval)
            self._round(session, pace)
            time.sleep(pace.left)
        return Outcome.OK

    def _reloaded(self) -> bool:
        try:
            spec = self._outside.reload()
        except ConfigError as error:
            errors = tuple(finding for finding in error.findings if finding.severity == "error")
            self._tell(
                "file-broken",
                None,
                f"the last good file stays in force: {errors[0].message}",
                errors,
            )
            return False
        if spec is None or spec == self._spec:
            return False
        if spec.identity != self._spec.identity:
            self._tell(
                "file-broken",
                None,
                "the file now names another cluster; the old one is still watched",
            )
            return False
        self._spec, self._list_changed = spec, True
        self._tell(
            "file-changed", None, f"the file now lists {counted(len(spec.workers), 'worker')}"
        )
        return True

    def _round(self, session: Session, pace: threads.Deadline) -> None:
        self._collect_repair()
        if session.head.name in self._repairing:
            return
        head = health.look_at_head(session)
        self._record(session.head.name, head)
        workers = [node for node in session.workers if node.name not in self._repairing]
        for node in workers:
            if node.name not in self._looks:
                self._looks[node.name] = threads.background(
                    partial(self._look, session, node, head)
                )
        if head.kind == "healthy":
            self._tidy(session, session.head)
        wait(self._looks.values(), max(1.0, pace.left))
        for name in [name for name, look in self._looks.items() if look.done()]:
            seen = self._looks.pop(name).result()
            # Without the head's answer, a worker's state means nothing.
            if head.kind == "healthy" or seen.kind == "down":
                self._record(name, seen)
        if not (self._repair or self._is_over):
            self._plan_repair(session, self._seen[session.head.name])

    def _look(self, session: Session, node: Node, head: Health) -> Health:
        seen = health.look_at_worker(session, node, head)
        if seen.kind == "healthy":
            self._tidy(session, node)
        return (
            seen
            if head.kind == "healthy" or seen.kind == "down"
            else Health("unknown", "the head did not answer")
        )

    def _tidy(self, session: Session, node: Node) -> None:
        if time.monotonic() >= self._tidy_after[node.name]:
            self._tidy_after[node.name] = time.monotonic() + _TIDY_SECONDS
            try:
                with containing_bugs():
                    result = tidy(session, node, self._spec.log_budget)
            except HostError as error:
                if isinstance(error, BugError):  # the next look tells of a host's own trouble
                    self._tell("unknown", None, f"the logs on {node.name}: {error.message}")
                return
            if result.files:
                self._tell("cleaned", node.name, result.describe("removed"))

    def _record(self, name: str, seen: Health) -> None:
        before = self._seen.get(name)
        if seen.kind == "suspect" and before and before.kind in ("suspect", "dead"):
            seen = replace(seen, kind="dead")
        self._seen[name] = seen
        if seen.node_id:
            self._node_ids[name] = seen.node_id
        if seen.kind == "down":
            self._is_over = True
        elif seen.kind == "healthy":
            self._tell_once("healthy", name, "is healthy", quiet_at_first=True)
        elif seen.kind == "out":
            self._tell_once("taken-out", name, "was taken out; `sshcluster restart` brings it back")
        elif seen.kind == "unknown":
            self._tell_once("unknown", name, f"{seen.reason}; nothing is restarted on a guess")
        elif seen.kind == "dead" and self._told.get(name) not in ("repair-failed", "gave-up"):
            manual = name == self._spec.head.name and not self._spec.watch.restart_head
            self._tell_once("dead", name, seen.reason + "; `sshcluster up` restarts it" * manual)

    def _plan_repair(self, session: Session, head: Health) -> None:
        if head.kind == "dead" and self._spec.watch.restart_head:
            if names := self._affordable([session.head.name]):
                self._start_repair(
                    names, lambda s: up(s, UpOptions(yes=True, no_restart=True, unattended=True))
                )
        elif head.kind == "healthy":
            alive = {each.node_id for each in head.listing if each.alive}
            kinds = {
                n.name: self._seen[n.name].kind for n in session.workers if n.name in self._seen
            }
            dead = [name for name, kind in kinds.items() if kind == "dead"]
            # A spare host only fills a place that is really empty.
            filled = sum(
                kind in ("healthy", "suspect", "out")
                or (kind == "unknown" and self._node_ids.get(name) in alive)
                for name, kind in kinds.items()
            )
            places = self._spec.max_workers - filled - (len(session.workers) - len(kinds))
            names = self._affordable(dead)[: max(0, places)]
            if names or self._list_changed:
                self._list_changed = False
                self._start_repair(names, lambda session: repair(session, names))
            elif tend := self._pool.repair(session, head):
                self._is_tending = True
                self._start_repair([], tend)

    def _affordable(self, names: list[str]) -> list[str]:
        policy, now = self._spec.watch, time.monotonic()
        for name in names:
            if self._budgets[name].is_used_up(policy, now):
                message = (
                    f"has had {policy.restarts} restarts within {policy.window:g} s, "
                    "and is left alone for now"
                )
                self._tell_once("gave-up", name, message)
        return [name for name in names if self._budgets[name].allows(policy, now)]

    def _start_repair(self, names: list[str], command: Callable[[Session], Outcome]) -> None:
        for name in names:
            self._budgets[name].spend(time.monotonic())
            self._looks.pop(name, None)
            self._tell("repairing", name, "is being restarted")
        # The backoff is ours, and so is the number of workers that is enough.
        spec = replace(
            self._spec, retry=replace(self._spec.retry, attempts=1), min_workers=0, warnings=()
        )
        self._repairing, contained = names, containing_bugs()(command)
        self._repair = threads.background(lambda: self._outside.run(spec, contained))

    def _collect_repair(self) -> None:
        if not (self._repair and self._repair.done()):
            return
        report, names = self._repair.result(), self._repairing
        self._repair, self._repairing = None, []
        if self._is_tending:
            self._is_tending = False
            self._pool.collect(report)
            return
        errors = [finding for finding in report.findings if finding.severity == "error"]
        listed = {node.name for node in self._spec.nodes}
        for node in report.nodes:
            own = tuple(finding for finding in errors if node.name in finding.hosts)
            if node.name not in listed and node.state is State.STOPPED:
                self._tell("removed", node.name, "has left the file, and was stopped")
            elif node.name not in names:
                continue
            elif node.state is State.JOINED:
                self._seen[node.name] = Health("healthy", node_id=node.node_id)
                self._tidy_after[node.name] = 0
                self._tell("joined", node.name, "has joined and run a task")
                self._told[node.name] = "healthy"
            elif own and own[0].check != "lock":
                self._tell("repair-failed", node.name, f"{own[0].message}. {own[0].fix}", own)
            else:
                self._budgets[node.name].refund()
                self._seen.pop(node.name, None)
                self._tell(
                    "repair-skipped",
                    node.name,
                    errors[0].message if errors else "was taken out meanwhile",
                )
        self._list_changed |= bool(errors) and not names

    def _tell_once(self, event: str, name: str, message: str, quiet_at_first: bool = False) -> None:
        if quiet_at_first:
            self._told.setdefault(name, event)
        if self._told.get(name) != event:
            self._tell(event, name, message)

    def _tell(
        self, event: str, name: str | None, message: str, findings: tuple[Finding, ...] = ()
    ) -> None:
        if name and name in self._seen and event != "cleaned":
            self._told[name] = event
        spec, nodes = self._spec, []
        for node in spec.nodes:
            seen = self._seen.get(node.name, Health("unknown"))
            host = spec.head_name if node is spec.head else node.login.host
            nodes.append(
                NodeReport(
                    host, node.name, node.role, _STATES.get(seen.kind, State.FAILED), step="watch"
                )
            )
        whole = (
            sum(node.state is State.JOINED for node in nodes) > spec.max_workers
            and self._pool.is_whole
        )
        report = Report(
            Outcome.OK if whole else Outcome.PARTIAL,
            spec.name,
            spec.ray_port,
            tuple(nodes),
            findings,
        )
        self._outside.notify(Notice(event, name, message, report))
