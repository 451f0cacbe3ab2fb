"""Keeping a queue's workers at their number. A running job is a node like any other."""

import time
from collections import Counter
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, replace
from functools import partial

from sshcluster import quoting
from sshcluster.amounts import counted
from sshcluster.cluster import intent, launch
from sshcluster.cluster.join import find_healthy
from sshcluster.cluster.node import Node
from sshcluster.cluster.pool.supply import POOL, Supply
from sshcluster.cluster.provision import Provisioning, provision
from sshcluster.cluster.rehearse import read_environment
from sshcluster.cluster.restart import check_beside_head, take_hold
from sshcluster.cluster.session import ONCE, Session, sound
from sshcluster.cluster.start import start_workers
from sshcluster.cluster.summary import joined_workers
from sshcluster.cluster.tokens import place_token, running_token
from sshcluster.config import commands
from sshcluster.config.shared_host import in_slot
from sshcluster.digest import digest
from sshcluster.errors import AbortError, HostError
from sshcluster.model import Finding, NodeSpec, Outcome, State
from sshcluster.remote.login_shell import in_login_shell
from sshcluster.schedulers.job_queue import Listing
from sshcluster.schedulers.pool_plan import QueueJob, plan_pool
from sshcluster.threads import Deadline

Tell = Callable[[str, str | None, str], None]  # an event, a host, a message


@dataclass(frozen=True)
class Orders:
    most: int  # new jobs
    joining: Collection[str] | None = None  # the jobs that may be entered; None for any
    given_up: Collection[str] = ()


def check_queue(session: Session, how: Provisioning | None = None) -> None:
    """Pre-flight: would the scheduler take the job? With `how`, the submit host is set up too."""
    if not session.spec.pool or session.head.failed:
        return
    supply = Supply(session)
    if supply.desk is not session.head and session.connect([supply.desk], ONCE) and how:
        provision(session, [supply.desk], how)
    if supply.desk.failed:
        raise AbortError
    script = _job_script(supply)
    if not how:
        session.describe(job_script=f"{script}# {supply.queue.submission(supply.pool.walltime)}")
    session.on_node(supply.desk, "queue", lambda: supply.queue.test(script), ONCE)


def fill(session: Session) -> None:
    """For `up`: submit once, and wait until enough have joined."""
    if not session.spec.pool:
        return
    filler, needed = _Filler(session, lambda _, host, text: None), session.spec.min_workers
    supply, deadline, pause = filler.supply, Deadline(session.spec.timeouts.queue), 1.0
    filler.install()  # for the jobs that are queued already, too
    listing = supply.look()
    # What failed before this run is not its news, and every node is proven anew.
    filler.on_desk(lambda: supply.queue.forget(listing.ended))
    jobs = [job if job.is_retiring else replace(job, node_id=None) for job in listing.jobs]
    jobs = filler.settle(Listing(jobs, (), {}), Orders(supply.pool.workers))
    while True:
        idle = [job for job in jobs if not job.agent and job.state in ("pending", "running")]
        waiting = [job for job in idle if job.id not in supply.nodes]
        short = needed - len(joined_workers(session))
        is_starting = any(job.state == "running" for job in waiting)
        if deadline.passed or not (is_starting or 0 < short <= len(waiting)):
            break
        reasons = Counter(job.reason or job.state.replace("running", "starting") for job in waiting)
        groups = (f"{counted(count, 'job')} ({why})" for why, count in reasons.items())
        filler.say(f"waiting for {', '.join(groups)}")
        time.sleep(min(pause := min(1.5 * pause, supply.pool.poll), deadline.left))
        jobs = filler.settle(supply.look(with_reasons=True), Orders(0))
    for job in waiting:
        supply.add(job, supply.pool.template)
    for node in sound(supply.nodes[job.id] for job in idle if job not in waiting):
        fix = "If it is suspended, resume or cancel it. Then run `sshcluster up --no-restart`."
        session.fail(node, HostError("join", "it joined, but its job no longer runs", fix))
    if 0 < short <= len(waiting):
        message = f"it still lacks {counted(short, 'worker')} after {deadline.seconds:g} s"
        fix = "They stay queued, and join by themselves. timeouts.queue sets how long `up` waits."
        session.note(Finding("queue", "error", (supply.desk.name,), message, fix, "queue"))


def tend(session: Session, orders: Orders, tell: Tell) -> Outcome:
    """For `watch`: one round under the lock."""
    take_hold(session, [], "watch")
    if POOL not in intent.of_cluster(session).out:
        filler = _Filler(session, tell)
        filler.settle(filler.supply.look(with_reasons=True), orders)
    return Outcome.OK


def _job_script(supply: Supply) -> str:
    session = supply.session
    python = session.head.environment.python if session.head.environment else "python3"
    return supply.queue.job_script(python, session.likely_head_address)


class _Filler:
    def __init__(self, session: Session, tell: Tell) -> None:
        self.supply = Supply(session)
        self._session = session
        self._tell = tell
        self._said = ""
        self._template: NodeSpec | None = None

    def on_desk(self, work: Callable[[], object]) -> None:
        self._session.on_node(self.supply.desk, "queue", work, ONCE)

    def say(self, text: str) -> None:
        if text != self._said:
            self.supply.desk.say(text)
        self._said = text

    def settle(self, listing: Listing, orders: Orders) -> list[QueueJob]:
        """Act on one listing. Returns the jobs that are left, and those just submitted."""
        session, supply, queue = self._session, self.supply, self.supply.queue
        failures = list(supply.failures(listing))
        for finding in failures:
            session.note(finding)
        self.on_desk(lambda: queue.forget(listing.ended))
        joining = plan_pool(supply.pool, listing.jobs, self._alive()).join
        allowed = (job for job in joining if orders.joining is None or job.id in orders.joining)
        nodes = self._join([job for job in allowed if job.id not in supply.nodes])
        proven = {id: node.report.node_id or "" for id, node in nodes.items() if not node.failed}
        failed = [id for id, node in nodes.items() if node.report.state is State.FAILED]
        failed += orders.given_up
        self.on_desk(lambda: queue.mark("joined", proven))
        jobs = [replace(j, node_id=proven.get(j.id, j.node_id)) for j in listing.jobs]
        plan = plan_pool(supply.pool, [job for job in jobs if job.id not in failed], self._alive())
        gone = [*failed, *(job.id for job in plan.cancel), *self._retire(plan.retire)]
        self.on_desk(lambda: queue.cancel(gone))
        jobs = [job for job in jobs if job.id not in gone and job.state != "ending"]
        # What has just failed would fail again.
        if walltimes := plan.walltimes[: 0 if failures or failed else orders.most]:
            self.install()
            self.say(f"submitting {counted(len(walltimes), 'job')}")
            self.on_desk(
                lambda: jobs.extend(QueueJob(i, "pending") for i in queue.submit(walltimes))
            )
            for job in jobs[-len(walltimes) :]:
                self._tell("submitted", job.name, "is in the queue")
        return jobs

    def _alive(self) -> set[str]:
        listed = self._session.on_head("queue", lambda: self._session.prover().nodes())
        return {node.node_id for node in listed if node.alive}

    def _join(self, jobs: Sequence[QueueJob]) -> dict[str, Node]:
        """A job starts Ray by itself. Where that failed, it gets the checks and an attempt."""
        session = self._session
        nodes = {job.id: self.supply.add(job, self.install()) for job in jobs}
        reached = session.connect(nodes.values())
        healthy = find_healthy(session, reached)
        if needy := [node for node in sound(reached) if node not in healthy]:
            check_beside_head(session, needy)
            start_workers(session, sound(needy))
        for node in sound(nodes.values()):
            self._tell("joined", node.name, "has joined and run a task")
        return nodes

    def _retire(self, jobs: Sequence[QueueJob]) -> list[str]:
        """A draining raylet leaves once it is idle. Returns those that cannot drain."""
        session, stubborn = self._session, []
        self.on_desk(lambda: self.supply.queue.mark("retiring", {job.id: "" for job in jobs}))
        for job in jobs:
            self._tell("retiring", job.name, "takes no new work, and ends when it is idle")
            if node := self.supply.nodes.get(job.id):
                node.update(state=State.SPARE)
            if not session.on_head("drain", partial(self._drain, job)):
                stubborn.append(job.id)
        return stubborn

    def _drain(self, job: QueueJob) -> bool:
        return self._session.prover().drain(job.node_id or "")

    def install(self) -> NodeSpec:
        """Write what a job runs, once. Returns the node that it is."""
        if self._template is None:
            self._session.on_head("queue", self._know_head)
            self.on_desk(self._write)
        assert self._template is not None
        return self._template

    def _know_head(self) -> None:
        if self._session.head.environment is None:
            read_environment(self._session, self._session.head, setup_has_run=True)

    def _write(self) -> None:
        session, supply, pool = self._session, self.supply, self.supply.pool
        head = session.head.environment
        is_old = bool(head and "--raylet-socket-name" in (head.known_flags or ()))
        node = in_slot(pool.template, pool.cpus, pool.gpus, pool.memory, is_old)
        env = {name: value for name, value in node.env.items() if name != "RAY_AUTH_TOKEN"}
        if token := running_token(session):
            path = f"{supply.queue.folder}/{digest(token)}.token"
            env["RAY_AUTH_TOKEN_PATH"] = place_token(supply.desk.host, token, [path])
        variables = launch.variables(session.spec, node, session.head_address) | env
        limit = quoting.join(["timeout", session.spec.timeouts.start, "bash"])
        start = "\n".join(
            f"{in_login_shell(command, variables, launch.DEFAULTS)} || exit"
            for command in commands.start_commands(node, {})
        )
        bounded = f"{limit} <(printf %s {quoting.quote(start)})\n"  # in no process list
        supply.queue.install(_job_script(supply), bounded)
        self._template = replace(node, env=env)
