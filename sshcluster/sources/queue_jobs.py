"""Workers that a queue supplies: seeing them, and giving them back."""

import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import partial

from sshcluster.amounts import counted
from sshcluster.checks import signatures
from sshcluster.cluster.node import Node
from sshcluster.cluster.session import ONCE, Session
from sshcluster.errors import HostError
from sshcluster.model import Finding, Login, NodeSpec, State
from sshcluster.schedulers.job_queue import JobQueue, Listing, enter_job
from sshcluster.schedulers.pool_plan import QueueJob
from sshcluster.threads import Deadline

POOL = "(queue)"  # stands for all of its workers in a note of intent
_CANCEL_SECONDS = 90


class Supply:
    def __init__(self, session: Session) -> None:
        assert session.spec.pool is not None
        self.session = session
        self.pool = session.spec.pool
        host = self.pool.submit_host
        self.desk = session.side_node(host) if host else session.head
        self.queue = JobQueue(session.spec, self.desk.host)
        self.nodes: dict[str, Node] = {}

    def look(self, with_reasons: bool = False) -> Listing:
        return self.session.on_node(self.desk, "queue", lambda: self.queue.look(with_reasons))

    def add(self, job: QueueJob, template: NodeSpec) -> Node:
        """One that has no door yet is only a line in the report."""
        session, spec = self.session, replace(template, name=job.name, login=Login(job.host))
        assert job.id not in self.nodes
        connect = job.agent and partial(
            enter_job, session.head.host, job.agent, session.spec.timeouts.connect
        )
        node = self.nodes[job.id] = session.add_node(spec, connect or None)
        session.workers.append(node)
        node.update(job=job.id, seconds_left=job.seconds_left)
        if not job.agent:
            why = "starting" if job.state == "running" else job.reason or job.state
            node.update(state=State.PENDING, step="queue", waiting_for=why)
        return node

    def failures(self, listing: Listing) -> Iterator[Finding]:
        fix = "Its nodes need the submit host's home, and the worker's environment."
        why = "If nobody cancelled it, the scheduler's accounting (sacct, qacct) says why."
        for id, output in listing.failures.items():
            error = HostError("job-failed", "its job ended at once", fix, output)
            if id in listing.had_started:
                error = HostError(
                    "job-failed", "its job ran Ray, but ended early", why, output[-2:]
                )
            yield signatures.explain(error, {}).finding(f"job-{id}", "queue")
        for job in (job for job in listing.jobs if job.state == "error" and not job.is_cancelled):
            error = HostError("job-failed", "the scheduler could not start it", fix, [job.reason])
            yield error.finding(job.name, "queue")


def enter(session: Session) -> list[Node]:
    """Adds the queue's jobs to the session, and returns those that could be entered."""
    if not session.spec.pool:
        return []
    supply, found = Supply(session), list[Listing]()
    session.step("queue", [supply.desk], lambda _: found.append(supply.queue.look(True)), ONCE)
    for finding in (each for listing in found for each in supply.failures(listing)):
        session.note(replace(finding, severity="warning"))
    jobs = [job for listing in found for job in listing.jobs if job.state != "ending"]
    nodes = {supply.add(job, supply.pool.template): job for job in jobs}
    return session.connect([node for node, job in nodes.items() if job.agent], ONCE)


def withdraw(session: Session, stop: Callable[[Node], None], dry_run: bool) -> None:
    """Stop each job's Ray where it can be reached, cancel them all, and see them leave."""
    if not session.spec.pool or (session.head.facts is None and not session.spec.pool.submit_host):
        return
    supply = Supply(session)
    jobs = supply.look().jobs
    nodes = {supply.add(job, supply.pool.template): job for job in jobs}
    running = [node for node, job in nodes.items() if job.agent and session.head.facts]
    with session.optional(running):
        session.step("stop", session.connect(running), stop)
    if dry_run:
        for node in nodes:
            node.update(plan=(*node.report.plan, "cancel its job"))
        return
    left = _cancel(supply, jobs)
    for node, job in nodes.items():
        node.failed = False
        node.update(state=State.STOPPED, waiting_for=None, seconds_left=None)
        if job.id in left:
            fix = "Its node may be down. The scheduler's administrator can force it out."
            session.fail(node, HostError("stop", "its job is still in the queue", fix))


def _cancel(supply: Supply, jobs: Sequence[QueueJob]) -> list[str]:
    """Returns those that have not left."""
    deadline, pause = Deadline(_CANCEL_SECONDS), 0.5
    supply.desk.say(f"cancelling {counted(len(jobs), 'job')}")
    while jobs and not deadline.passed:
        staying = [job.id for job in jobs if job.state != "ending"]
        supply.session.on_node(supply.desk, "queue", partial(supply.queue.cancel, staying))
        time.sleep(pause := min(1.5 * pause, 10))
        jobs = supply.look().jobs
    ids = [job.id for job in jobs]
    if not ids:
        supply.session.on_node(supply.desk, "queue", supply.queue.remove_folder)
    return ids
