"""Keeping a queue's workers at their number. A running job is a node like any other."""

import time
from collections import Counter
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, replace

from sshcluster.base import quoting
from sshcluster.base.amounts import counted
from sshcluster.base.digest import digest
from sshcluster.base.errors import HostError
from sshcluster.base.model import Finding, NodeSpec, State
from sshcluster.base.threads import Deadline
from sshcluster.cluster.checks.installation import release
from sshcluster.cluster.control import Control
from sshcluster.cluster.engine.node import Node
from sshcluster.cluster.engine.parallel import connect, on_one
from sshcluster.cluster.facts.raylet import python_of
from sshcluster.cluster.feature import InstallRequest
from sshcluster.cluster.launch import make_recipe
from sshcluster.cluster.notes.token import place_token
from sshcluster.cluster.observe.observer import Depth
from sshcluster.cluster.reconcile.prepare import running_head
from sshcluster.cluster.reconcile.progress import Proofs
from sshcluster.cluster.reconcile.rejoin import rejoin
from sshcluster.cluster.schedulers.job_queue import Listing
from sshcluster.cluster.schedulers.pool_plan import QueueJob, plan_pool
from sshcluster.cluster.sources.queue_jobs import QueueJobs, failures
from sshcluster.config.shared_host import in_slot

Tell = Callable[[str, str | None, str], object]  # an event, a host, a message


@dataclass(frozen=True)
class Allowance:
    most: int  # new jobs
    joining: Collection[str] | None = None  # the jobs that may be entered; None for any
    given_up: Collection[str] = ()


class QueueFiller:
    def __init__(self, jobs: QueueJobs, control: Control, proofs: Proofs, tell: Tell) -> None:
        self.proofs = dict(proofs)
        self._jobs = jobs
        self._queue = jobs.queue
        self._pool = jobs.pool
        self._control = control
        self._observer = control.observer
        self._head = control.head
        self._tell = tell
        self._nodes: dict[str, Node] = {}  # by job
        self._template: NodeSpec | None = None

    def fill(self) -> Proofs:
        """For `up`: submit once, and wait until enough have joined."""
        deadline = Deadline(self._head.timeouts.queue)
        pause = 1.0
        said = ""
        self._install()  # for the jobs that are queued already, too
        listing = self._jobs.look()
        # Jobs that failed before this command are not reported, and every node is proven anew.
        self._jobs.once(lambda: self._queue.forget(listing.ended))
        jobs = [job if job.is_retiring else replace(job, node_id=None) for job in listing.jobs]
        jobs = self.settle(Listing(jobs, (), {}), Allowance(self._pool.workers))
        while True:
            idle = [job for job in jobs if not job.agent and job.state in ("pending", "running")]
            waiting = [job for job in idle if job.id not in self._nodes]
            short = self._head.cluster.min_workers - (len(self.proofs) - 1)
            is_starting = any(job.state == "running" for job in waiting)
            if deadline.passed or not (is_starting or 0 < short <= len(waiting)):
                break
            reasons = Counter(j.reason or j.state.replace("running", "starting") for j in waiting)
            groups = ", ".join(f"{counted(count, 'job')} ({why})" for why, count in reasons.items())
            if groups != said:
                self._jobs.submit_host.say(f"waiting for {(said := groups)}")
            time.sleep(min(pause := min(1.5 * pause, self._pool.poll), deadline.left))
            jobs = self.settle(self._jobs.look(with_reasons=True), Allowance(0))
        for job in idle:
            if job in waiting:
                self._jobs.as_node(job, self._pool.template)
            elif self.proofs.pop(node := self._nodes[job.id], None):
                fix = "If it is suspended, resume or cancel it, and run `up --no-restart`."
                node.fail(HostError("join", "it joined, but its job no longer runs", fix))
        if 0 < short <= len(waiting):
            message = f"it still lacks {counted(short, 'worker')} after {deadline.seconds:g} s"
            fix = (
                "They stay queued, and join by themselves. timeouts.queue sets how long `up` waits."
            )
            hosts = (self._jobs.submit_host.name,)
            self._head.reporter.note(Finding("queue", "error", hosts, message, fix, "queue"))
        return self.proofs

    def settle(self, listing: Listing, allowance: Allowance) -> list[QueueJob]:
        """Act on one listing. Returns the jobs that are left, and those just submitted."""
        once = self._jobs.once
        queue = self._queue
        news = list(failures(listing))
        self._head.reporter.note(*news)
        once(lambda: queue.forget(listing.ended))
        joining = plan_pool(self._pool, listing.jobs, self._alive()).join
        allowed = (
            job for job in joining if allowance.joining is None or job.id in allowance.joining
        )
        proven, failed = self._join([job for job in allowed if job.id not in self._nodes])
        failed += allowance.given_up
        once(lambda: queue.mark("joined", proven))
        jobs = [replace(job, node_id=proven.get(job.id, job.node_id)) for job in listing.jobs]
        plan = plan_pool(self._pool, [job for job in jobs if job.id not in failed], self._alive())
        gone = [*failed, *(job.id for job in plan.cancel), *self._retire(plan.retire)]
        once(lambda: queue.cancel(gone))
        jobs = [job for job in jobs if job.id not in gone and job.state != "ending"]
        # What has just failed would fail again.
        if walltimes := plan.walltimes[: 0 if news or failed else allowance.most]:
            self._install()
            self._jobs.submit_host.say(f"submitting {counted(len(walltimes), 'job')}")
            for id in once(lambda: queue.submit(walltimes)):
                jobs.append(QueueJob(id, "pending"))
                self._tell("submitted", jobs[-1].name, "is in the queue")
        return jobs

    def _alive(self) -> set[str]:
        listed = on_one(self._head, "queue", lambda: self._observer.prover().nodes())
        return {node.node_id for node in listed if node.alive}

    def _join(self, jobs: Sequence[QueueJob]) -> tuple[dict[str, str], list[str]]:
        """A job starts Ray by itself. Where that failed, it gets the checks and an attempt.

        Returns Ray's id for each job that is proven, and the jobs that were seen to have no Ray.
        """
        nodes = {job.id: self._jobs.as_node(job, self._install()) for job in jobs}
        self._nodes |= nodes
        if reached := connect(nodes.values()):
            self.proofs |= rejoin(self._control, self.proofs[self._head], reached)
        proven = {}
        failed = []
        for id, node in nodes.items():
            if node in self.proofs and (listed := self.proofs[node].verdict.listed):
                proven[id] = listed.node_id
                self._tell("joined", node.name, "has joined and run a task")
            elif node in reached and self._observer.observe(node, Depth.LISTING).health.needs_start:
                failed.append(id)
        return proven, failed

    def _retire(self, jobs: Sequence[QueueJob]) -> list[str]:
        """A draining raylet leaves once it is idle. Returns those that cannot drain."""
        self._jobs.once(lambda: self._queue.mark("retiring", {job.id: "" for job in jobs}))
        for job in jobs:
            self._tell("retiring", job.name, "takes no new work, and ends when it is idle")
            if node := self._nodes.get(job.id):
                self.proofs.pop(node, None)
                node.record(state=State.SPARE)

        def drain() -> list[str]:
            ask = self._observer.prover().drain
            return [job.id for job in jobs if not ask(job.node_id or "", job.seconds_left or 0)]

        return on_one(self._head, "drain", drain)

    def _install(self) -> NodeSpec:
        """Writes the jobs' scripts, once. Returns the settings of a job's node."""
        self._template = self._template or self._jobs.once(self._write_scripts)
        return self._template

    def _write_scripts(self) -> NodeSpec:
        seen = self.proofs[self._head]
        head = running_head(self._head, seen)
        node = in_slot(self._pool, release(self._observer.prover().about()[0]))
        env = {name: value for name, value in node.env.items() if name != "RAY_AUTH_TOKEN"}
        installed = self._control.install([], InstallRequest(head))
        python = installed.python or quoting.quote(python_of(seen.raylets[0]))
        env |= installed.variables
        for feature in self._control.features:
            env |= feature.prepare_home(self._jobs.submit_host, head, python)
        if head.token:
            shell = self._jobs.submit_host.host
            path = f"{self._queue.folder}/{digest(head.token)}"
            env["RAY_AUTH_TOKEN_PATH"] = place_token(shell, head.token, [f"{path}.token"])
        node = replace(node, env=env)
        recipe = make_recipe(self._head.cluster, node, {}, head.address)
        self._queue.install(self._queue.job_script(python, head.address), recipe.as_script())
        return node
