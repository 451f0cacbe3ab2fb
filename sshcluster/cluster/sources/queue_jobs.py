"""A queue's jobs as nodes: seeing them, and giving them back."""

import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from typing import TypeVar

from sshcluster.base.amounts import counted
from sshcluster.base.errors import HostError
from sshcluster.base.model import Finding, Login, NodeSpec, PoolSpec, State
from sshcluster.base.threads import Deadline
from sshcluster.cluster.checks import signatures
from sshcluster.cluster.engine.node import Node
from sshcluster.cluster.engine.parallel import ONCE, connect, on_each, on_one
from sshcluster.cluster.schedulers.job_queue import JobQueue, Listing, enter_job
from sshcluster.cluster.schedulers.pool_plan import QueueJob
from sshcluster.cluster.sources.base import NodeSource

T = TypeVar("T")

_CANCEL_SECONDS = 90


class QueueJobs:
    def __init__(self, source: NodeSource, pool: PoolSpec) -> None:
        self._source = source
        self.pool = pool
        self.submit_host = source.make_node(pool.submit_host) if pool.submit_host else source.head
        self.queue = JobQueue(source.spec, self.submit_host.host)

    def once(self, work: Callable[[], T]) -> T:
        return on_one(self.submit_host, "queue", work, ONCE)

    def look(self, with_reasons: bool = False) -> Listing:
        return on_one(self.submit_host, "queue", lambda: self.queue.look(with_reasons))

    def as_node(self, job: QueueJob, template: NodeSpec) -> Node:
        """The job as a node. Until its agent listens, it is only a row in the report."""
        head = self._source.head
        spec = replace(template, name=job.name, login=Login(job.host))
        enter = job.agent and partial(enter_job, head.host, job.agent, head.timeouts.connect)
        node = self._source.make_node(spec, enter or None)
        self._source.supplied.append(node)
        head.reporter.add(spec)
        node.record(job=job.id, seconds_left=job.seconds_left)
        if not job.agent:
            why = "starting" if job.state == "running" else job.reason or job.state
            node.record(state=State.PENDING, step="queue", waiting_for=why)
        return node

    def enter(self) -> list[Node]:
        nodes = {}
        asked = on_each([self.submit_host], "queue", lambda _: self.queue.look(True), ONCE)
        for listing in asked.values():
            warnings = (replace(each, severity="warning") for each in failures(listing))
            self.submit_host.reporter.note(*warnings)
            staying = (job for job in listing.jobs if job.state != "ending")
            nodes = {self.as_node(job, self.pool.template): job for job in staying}
        return connect([node for node, job in nodes.items() if job.agent], ONCE)

    def withdraw(self, stop: Callable[[Node], object], dry_run: bool) -> None:
        """Stop each job's Ray where it can be reached, cancel them all, and see them leave."""
        has_head = self._source.head.is_reached
        if not (has_head or self.pool.submit_host):
            return
        nodes = {self.as_node(job, self.pool.template): job for job in self.look().jobs}
        running = [node for node, job in nodes.items() if job.agent and has_head]
        if not dry_run:
            on_each(connect(running, optional=running), "stop", stop, optional=running)
        left = [] if dry_run else self._cancel(list(nodes.values()))
        for node, job in nodes.items():
            if dry_run:
                node.record(plan=("stop its Ray, and cancel its job",))
            elif job.id in left:
                fix = "Its node may be down. The scheduler's administrator can force it out."
                node.fail(HostError("stop", "its job is still in the queue", fix))
            else:
                node.record(state=State.STOPPED, waiting_for=None, seconds_left=None)

    def _cancel(self, jobs: Sequence[QueueJob]) -> list[str]:
        """Cancels these jobs. Returns the ids of those that are still in the queue."""
        deadline = Deadline(_CANCEL_SECONDS)
        pause = 0.5
        self.submit_host.say(f"cancelling {counted(len(jobs), 'job')}")
        while jobs and not deadline.passed:
            staying = [job.id for job in jobs if job.state != "ending"]
            on_one(self.submit_host, "queue", partial(self.queue.cancel, staying))
            time.sleep(pause := min(1.5 * pause, 10))
            jobs = self.look().jobs
        if not jobs:
            on_one(self.submit_host, "queue", self.queue.remove_folder)
        return [job.id for job in jobs]


def failures(listing: Listing) -> Iterator[Finding]:
    fix = "Its nodes need the submit host's home, and the worker's environment."
    why = "If nobody cancelled it, the scheduler's accounting (sacct, qacct) says why."
    for id, output in listing.failures.items():
        error = HostError("job-failed", "its job ended at once", fix, output)
        if id in listing.had_started:
            error = HostError("job-failed", "its job ran Ray, but ended early", why, output[-2:])
        yield signatures.explain(error, {}).finding(f"job-{id}", "queue")
    for job in (job for job in listing.jobs if job.state == "error" and not job.is_cancelled):
        error = HostError("job-failed", "the scheduler could not start it", fix, [job.reason])
        yield error.finding(job.name, "queue")
