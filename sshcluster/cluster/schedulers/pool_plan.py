"""What a pool of queued workers needs next. Pure."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, field

from sshcluster.base.credential import Credential
from sshcluster.base.model import PoolSpec
from sshcluster.cluster.schedulers.base import QueueState


@dataclass(frozen=True)
class AgentAddress:
    """Where a job's agent listens."""

    address: str
    port: int
    password: str = field(repr=False)  # this and the next are for an earlier release's agent
    reply: str = field(repr=False)
    credential: Credential | None = field(default=None, repr=False)


@dataclass(frozen=True)
class QueueJob:
    id: str
    state: QueueState
    host: str = ""
    reason: str = ""
    is_current: bool = True  # it asks for what the file asks for now
    agent: AgentAddress | None = None  # once its start commands have ended
    seconds_left: int | None = None
    node_id: str | None = None  # with which it was last proven
    is_retiring: bool = False
    is_cancelled: bool = False  # and still there

    @property
    def name(self) -> str:
        return f"job-{self.id}@{self.host}" if self.host else f"job-{self.id}"


@dataclass(frozen=True)
class PoolPlan:
    join: Sequence[QueueJob] = ()
    retire: Sequence[QueueJob] = ()
    cancel: Sequence[QueueJob] = ()
    walltimes: Sequence[int] = ()  # of the jobs to submit


def plan_pool(pool: PoolSpec, jobs: Sequence[QueueJob], alive: Collection[str]) -> PoolPlan:
    """`alive` has the ids of Ray's live nodes."""

    def left(job: QueueJob) -> float:
        return pool.walltime if job.seconds_left is None else job.seconds_left

    cancel, staying, leaving = (list[QueueJob]() for _ in range(3))
    for job in (job for job in jobs if job.state != "ending"):
        is_going = not job.is_current or left(job) <= pool.overlap
        was_lost = job.node_id is not None and job.node_id not in alive
        is_useless = (job.is_retiring or is_going) and (was_lost or job.state == "pending")
        if job.state == "error" or job.is_cancelled or is_useless:
            cancel.append(job)
        elif not job.is_retiring:
            (leaving if is_going else staying).append(job)
    staying.sort(key=lambda job: (job.state == "pending", -left(job)))
    cancel += [job for job in staying[pool.workers :] if job.state == "pending"]
    leaving += [job for job in staying[pool.workers :] if job.state != "pending"]
    staying = staying[: pool.workers]
    # An old worker goes once another has its place, or when its time is all but up.
    places = pool.workers - sum(job.node_id in alive for job in staying)
    working = sorted((job for job in leaving if job.node_id in alive), key=left, reverse=True)
    last_moment = min(60, pool.overlap / 10)
    return PoolPlan(
        join=[job for job in (*staying, *leaving) if job.agent and job.node_id not in alive],
        retire=[job for n, job in enumerate(working) if n >= places or left(job) <= last_moment],
        cancel=cancel,
        walltimes=_staggered(pool, pool.workers - len(staying)),
    )


def _staggered(pool: PoolSpec, count: int) -> list[int]:
    """Jobs that begin together must not end together."""
    spread = (pool.walltime - pool.overlap) // 2
    return [pool.walltime - spread * index // count for index in range(count)]
