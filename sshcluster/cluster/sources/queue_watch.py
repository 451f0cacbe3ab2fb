"""What `watch` does about a queue: a listing now and then, and a repair if that calls for one."""

import time
from collections.abc import Sequence

from sshcluster.base.errors import HostError, as_host_error
from sshcluster.base.model import Report, WatchPolicy
from sshcluster.cluster.facts.prover import RayNode
from sshcluster.cluster.plan.repairs import RestartBudget
from sshcluster.cluster.schedulers.pool_plan import plan_pool
from sshcluster.cluster.sources.queue_fill import Allowance, Tell
from sshcluster.cluster.sources.queue_jobs import QueueJobs

_NO_NEWS = ("lock", "not-running")  # no job is at fault, and the look at the head tells of them


class QueueWatch:
    def __init__(self, tell: Tell) -> None:
        self._tell = tell
        self._budget = RestartBudget()
        self._joins: dict[str, RestartBudget] = {}
        self._next_look = 0.0
        self._is_failing = False
        self._state = "healthy"
        self.is_whole = True

    def allowance(
        self, jobs: QueueJobs, policy: WatchPolicy, in_ray: Sequence[RayNode]
    ) -> Allowance | None:
        pool = jobs.pool
        host = jobs.submit_host.name
        now = time.monotonic()
        if now < self._next_look:
            return None
        self._next_look = now + pool.poll
        try:
            with as_host_error():
                listing = jobs.queue.look()
        except HostError as error:
            self._tell_once("unknown", host, f"{error.message}; nothing is submitted on a guess")
            return None
        alive = {node.node_id for node in in_ray if node.alive}
        self.is_whole = sum(job.node_id in alive for job in listing.jobs) >= pool.workers
        plan = plan_pool(pool, listing.jobs, alive)
        # After a failure, one job has to work before the others follow.
        is_trying = any(job.state != "ending" and not job.agent for job in listing.jobs)
        if not self._may_submit(host, policy, now) or (self._is_failing and is_trying):
            most = 0
        else:
            most = 1 if self._is_failing else pool.workers
        # Each job has a budget of its own, so that one bad node cannot starve the pool.
        self._joins = {job.id: self._joins.get(job.id, RestartBudget()) for job in listing.jobs}
        given_up = [job.id for job in plan.join if self._joins[job.id].is_used_up(policy, now)]
        joining = [job.id for job in plan.join if self._joins[job.id].allows(policy, now)]
        for id in joining:
            self._joins[id].spend(now)
        changes = plan.retire or plan.cancel or plan.walltimes[:most]
        if not (joining or given_up or changes or listing.failures):
            return None
        return Allowance(most, joining, given_up)

    def _may_submit(self, host: str, policy: WatchPolicy, now: float) -> bool:
        if self._budget.is_used_up(policy, now):
            message = f"jobs have failed {policy.restarts} times within {policy.window:g} s"
            self._tell_once("gave-up", host, f"{message}, so none is submitted for now")
        else:
            self._tell_once("healthy", host, "the queue is in use again")
        return self._budget.allows(policy, now)

    def collect(self, report: Report) -> None:
        errors = [f for f in report.findings if f.severity == "error" and f.check not in _NO_NEWS]
        for error in errors:
            message = " | ".join([error.message, *error.output[-4:]])
            self._tell("job-failed", None, f"{', '.join(error.hosts)}: {message}. {error.fix}")
        if any(error.check not in ("connect", "link") for error in errors):
            self._is_failing = True
            self._budget.spend(time.monotonic())

    def hear(self, event: str, host: str | None, message: str) -> None:
        self._is_failing &= event != "joined"
        self._tell(event, host, message)

    def _tell_once(self, state: str, host: str, message: str) -> None:
        if state != self._state:
            self._tell(state, None, f"{host}: {message}")
        self._state = state
