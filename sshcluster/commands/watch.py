"""`watch`: look at every node, repair the dead ones, and again.

Each look runs by itself, so a host that is off delays no other. A repair is a command of its own,
with its own connections and lock, which keeps this loop free of anything that accumulates.
"""

import contextlib
import time
from collections import defaultdict
from collections.abc import Callable
from concurrent.futures import Future, wait
from dataclasses import replace
from functools import partial

from sshcluster.base import threads
from sshcluster.base.amounts import counted
from sshcluster.base.errors import BugError, ConfigError, HostError, TransientError, as_host_error
from sshcluster.base.events import Notice, ignore
from sshcluster.base.model import ClusterSpec, Finding, Outcome, Report, State
from sshcluster.cluster.engine.node import Node
from sshcluster.cluster.engine.reporter import Reporter
from sshcluster.cluster.feature import Feature
from sshcluster.cluster.notes.taken_down import UNLISTED
from sshcluster.cluster.observe.judge import Observation
from sshcluster.cluster.plan.repairs import (
    TEND_SECONDS,
    RestartBudget,
    Standing,
    empty_places,
    standing,
)
from sshcluster.cluster.reconcile.watching import Look, look_at
from sshcluster.cluster.run import Command, Run
from sshcluster.cluster.sources.queue import QueueSource
from sshcluster.cluster.sources.queue_watch import QueueWatch
from sshcluster.commands.restart import repair, repair_queue
from sshcluster.commands.up import UpOptions, up
from sshcluster.remote.login_errors import RejectedError

Runner = Callable[[ClusterSpec, Command], Report]

_STATES = {
    Standing.HEALTHY: State.JOINED,
    Standing.UNKNOWN: State.UNKNOWN,
    Standing.TAKEN_OUT: State.STOPPED,
}


class Watcher:
    def __init__(
        self,
        spec: ClusterSpec,
        notify: Callable[[Notice], None],
        look_with: Runner,
        repair_with: Runner,
        reload: Callable[[], ClusterSpec | None] | None = None,
    ) -> None:
        """`reload` gives None while the file is unchanged. Without it, no file is followed."""
        self._spec = spec
        self._notify = notify
        self._look_with = look_with
        self._repair_with = repair_with
        self._reload = reload
        self._queue = QueueWatch(self._tell)
        self._standings: dict[str, Standing] = {}
        self._told: dict[str, str] = {}
        self._node_ids: dict[str, str] = {}
        self._budgets: dict[str, RestartBudget] = defaultdict(RestartBudget)
        self._self_repairing: set[str] = set()
        self._due_back: set[str] = set()  # workers that are without Ray through no fault
        # For the repairs that restart no node: they stop removed workers, and start services.
        self._upkeep_budget = RestartBudget()
        self._tend_after: dict[str, float] = defaultdict(float)
        self._looks: dict[Node, Future[Look | None]] = {}
        self._repair: tuple[Future[Report], Callable[[Report], None]] | None = None
        self._repairing: list[str] = []
        self._needs_upkeep = reload is not None
        self._is_over = False

    def run(self) -> Outcome:
        self._tell("watching", None, f"the head and {counted(self._spec.wanted_workers, 'worker')}")
        while not self._is_over:
            self._looks.clear()
            if (
                self._look_with(self._spec, self._until_the_file_changes).outcome
                is Outcome.INTERRUPTED
            ):
                return Outcome.INTERRUPTED
        self._tell("down", None, "the cluster was taken down, so there is nothing to watch")
        return Outcome.OK

    def _until_the_file_changes(self, run: Run) -> Outcome:
        while not (self._is_over or self._reloaded()):
            pace = threads.Deadline(self._spec.watch.interval)
            try:
                with as_host_error():
                    self._round(run, pace)
            except HostError as error:
                self._tell_unknown(run.head.name, error)
            time.sleep(pace.left)
        return Outcome.OK

    def _reloaded(self) -> bool:
        try:
            spec = self._reload and self._reload()
        except ConfigError as error:
            errors = tuple(finding for finding in error.findings if finding.severity == "error")
            message = f"the last good file stays in force: {errors[0].message}"
            self._tell("file-broken", None, message, errors)
            return False
        if spec is None or spec == self._spec:
            return False
        if spec.identity != self._spec.identity:
            message = "the file now names another cluster; the old one is still watched"
            self._tell("file-broken", None, message)
            return False
        self._spec = spec
        self._needs_upkeep = True
        self._upkeep_budget = RestartBudget()
        listed = counted(len(spec.workers), "worker")
        self._tell("file-changed", None, f"the file now lists {listed}")
        return True

    def _round(self, run: Run, pace: threads.Deadline) -> None:
        if self._repair and self._repair[0].done():
            (finished, collect) = self._repair
            self._repair = None
            self._repairing = []
            collect(finished.result())
        if run.head.name in self._repairing:
            return
        head = self._look(run, run.head, None)
        assert head is not None
        self._record(run.head.name, head)
        for node in run.source.workers:
            if node.name not in self._repairing and node not in self._looks:
                self._looks[node] = threads.background(partial(self._look, run, node, head))
        wait(self._looks.values(), max(1.0, pace.left))
        for node in [node for node, look in self._looks.items() if look.done()]:
            if look := self._looks.pop(node).result():
                self._record(node.name, look)
        if not (self._repair or self._is_over):
            self._plan_repair(run, head)

    def _look(self, run: Run, node: Node, head: Look | None) -> Look | None:
        is_news = self._standings.get(node.name) is not Standing.DEAD
        look = look_at(run.control, node, head, is_news)
        if look and look.seen.verdict.listed and time.monotonic() >= self._tend_after[node.name]:
            self._tend_after[node.name] = time.monotonic() + TEND_SECONDS
            for feature in run.features:
                self._tend(feature, node)
        if look and head and look.seen.verdict.listed and node.name not in self._due_back:
            for feature in run.features:
                self._release(feature, node, look.seen)
        return look

    def _release(self, feature: Feature, node: Node, seen: Observation) -> None:
        with contextlib.suppress(HostError), as_host_error():  # it is asked again on the next look
            if cause := feature.release_for_restart(node, seen):
                self._due_back.add(node.name)
                self._budgets.pop(node.name, None)
                self._tell("restarting", node.name, f"is idle, and {cause}")

    def _tend(self, feature: Feature, node: Node) -> None:
        try:
            with as_host_error():
                if removed := feature.tend(node):
                    self._tell("cleaned", node.name, removed)
        except HostError as error:
            if isinstance(error, BugError):  # the next look tells of a host's own trouble
                self._tell("unknown", None, f"cleaning up on {node.name}: {error.message}")

    def _record(self, name: str, look: Look) -> None:
        self._is_over |= look.noted.cluster
        if self._is_over:
            return
        now = standing(look.seen, self._standings.get(name))
        now = self._standings[name] = Standing.TAKEN_OUT if name in look.noted.workers else now
        if look.repairs_itself:
            self._self_repairing.add(name)
        else:
            self._self_repairing.discard(name)
        listed = look.seen.verdict.listed
        is_new_raylet = listed and listed.node_id != self._node_ids.get(name)
        if listed:
            self._node_ids[name] = listed.node_id
        told = self._told.get(name)
        if now is Standing.HEALTHY:
            if told != "restarting" or is_new_raylet:
                self._due_back.discard(name)
                self._told.setdefault(name, "healthy")
                self._tell_once("healthy", name, "is healthy")
        elif now is Standing.TAKEN_OUT:
            self._due_back.add(name)
            message = f"was {look.noted.describe(name)}"
            self._tell_once("taken-out", name, message, "; `sshcluster restart` brings it back")
        elif now is Standing.UNKNOWN:
            self._tell_unknown(name, look.seen.error)
        elif name in self._due_back:
            return
        elif now is Standing.DEAD and told not in ("repair-failed", "gave-up"):
            is_manual = look.seen.is_head and not self._spec.watch.restart_head
            hint = "; `sshcluster up` restarts it" if is_manual else ""
            hint = "; its keeper restarts it" if look.repairs_itself else hint
            self._tell_once("dead", name, look.cause, hint)

    def _plan_repair(self, run: Run, head: Look) -> None:
        policy = self._spec.watch
        heads = self._standings[run.head.name]
        if heads is Standing.DEAD and policy.restart_head and self._affordable([run.head.name]):
            options = UpOptions(yes=True, no_restart=True, unattended=True)
            self._start_repair([run.head.name], partial(up, options=options))
        if heads is not Standing.HEALTHY or not isinstance(listing := head.seen.listing, list):
            return
        alive = {each.node_id for each in listing if each.alive}
        workers = {node.name: self._standings.get(node.name) for node in run.source.workers}
        states = ((now, self._node_ids.get(name) in alive) for name, now in workers.items())
        dead = self._affordable([name for name, now in workers.items() if now is Standing.DEAD])
        names = dead[: empty_places(states, self._spec.max_workers)]
        wants_upkeep = self._needs_upkeep or bool(head.stopped_services)
        if names or (wants_upkeep and self._upkeep_budget.allows(policy, time.monotonic())):
            for service in head.stopped_services:
                self._tell(
                    "repairing", None, f"{service.title} has stopped, and is being restarted"
                )
            if not names:
                self._upkeep_budget.spend(time.monotonic())
            self._needs_upkeep = False  # every repair includes it
            self._start_repair(names, partial(repair, hosts=names))
        elif isinstance(run.source, QueueSource):
            is_wanted = UNLISTED not in head.noted.workers
            if is_wanted and (allowance := self._queue.allowance(run.source.jobs, policy, listing)):
                command = partial(repair_queue, allowance=allowance, tell=self._queue.hear)
                self._start_repair([], command, self._queue.collect)

    def _affordable(self, names: list[str]) -> list[str]:
        policy = self._spec.watch
        now = time.monotonic()
        names = [name for name in names if name not in self._self_repairing]
        for name in (name for name in names if self._budgets[name].is_used_up(policy, now)):
            message = f"has had {policy.restarts} restarts within {policy.window:g} s"
            self._tell_once("gave-up", name, f"{message}, and is left alone for now")
        return [name for name in names if self._budgets[name].allows(policy, now)]

    def _start_repair(
        self, names: list[str], command: Command, collect: Callable[[Report], None] | None = None
    ) -> None:
        for name in names:
            self._budgets[name].spend(time.monotonic())
            self._due_back.discard(name)
            self._tell("repairing", name, "is being restarted")
        self._looks = {node: look for node, look in self._looks.items() if node.name not in names}
        # A repair gets one attempt, since we back off ourselves, and goes on with any number
        # of workers.
        retry = replace(self._spec.retry, attempts=1)
        spec = replace(self._spec, retry=retry, min_workers=0, warnings=())
        running = threads.background(lambda: self._repair_with(spec, as_host_error()(command)))
        self._repairing = names
        self._repair = (running, collect or partial(self._collect, names))

    def _collect(self, names: list[str], report: Report) -> None:
        errors = [finding for finding in report.findings if finding.severity == "error"]
        listed = {node.name for node in self._spec.nodes}
        for node in report.nodes:
            own = tuple(finding for finding in errors if node.name in finding.hosts)
            if node.name not in listed and node.state is State.STOPPED:
                self._tell("removed", node.name, "has left the file, and was stopped")
            elif node.name not in names:
                continue
            elif node.state is State.JOINED:
                self._standings[node.name] = Standing.HEALTHY
                self._tend_after[node.name] = 0
                self._node_ids[node.name] = node.node_id or ""
                self._tell("joined", node.name, "has joined and run a task")
                self._told[node.name] = "healthy"
            elif own and own[0].check != "lock":
                self._tell("repair-failed", node.name, f"{own[0].message}. {own[0].fix}", own)
            else:
                self._budgets[node.name].refund()
                self._standings.pop(node.name, None)
                why = errors[0].message if errors else "was taken out meanwhile"
                self._tell("repair-skipped", node.name, why)
        self._needs_upkeep |= bool(errors) and not names

    def _tell_unknown(self, name: str, error: HostError) -> None:
        advice = "; nothing is restarted on a guess"
        if not isinstance(error, TransientError):  # it will not pass by itself
            advice += f". {error.fix}"
        if isinstance(error.__cause__ or error, RejectedError):
            advice += " We wait 30 s, then over ten minutes, so that the host does not ban you."
        self._standings[name] = Standing.UNKNOWN
        self._tell_once("unknown", name, error.message, advice)

    def _tell_once(self, event: str, name: str, message: str, advice: str = "") -> None:
        if self._told.get(name) != event:
            self._tell(event, name, message, advice=advice)

    def _tell(
        self,
        event: str,
        name: str | None,
        message: str,
        findings: tuple[Finding, ...] = (),
        advice: str = "",
    ) -> None:
        if name and name in self._standings and event != "cleaned":
            self._told[name] = event
        rows = Reporter(self._spec, ignore)
        for node in self._spec.nodes:
            now = self._standings.get(node.name, Standing.UNKNOWN)
            rows.record(node.name, state=_STATES.get(now, State.FAILED), step="watch")
        healthy = sum(row.state is State.JOINED for row in rows.report().nodes)
        is_whole = self._queue.is_whole and healthy > self._spec.max_workers
        report = rows.report(Outcome.OK if is_whole else Outcome.PARTIAL)
        self._notify(Notice(event, name, message, replace(report, findings=findings), advice))
