"""The file's hosts, and workers that a SLURM or Grid Engine queue supplies."""

from collections.abc import Callable
from functools import cached_property

from sshcluster.base import quoting
from sshcluster.base.errors import AbortError
from sshcluster.base.events import ignore
from sshcluster.cluster.control import Control
from sshcluster.cluster.engine.node import Node
from sshcluster.cluster.engine.parallel import ONCE, connect
from sshcluster.cluster.facts.ray_environment import Environment
from sshcluster.cluster.launch import Installation
from sshcluster.cluster.observe.rehearse import likely_address
from sshcluster.cluster.reconcile.loop import confirm
from sshcluster.cluster.reconcile.progress import Proofs
from sshcluster.cluster.reconcile.provision import Provisioning, provision
from sshcluster.cluster.sources.file import FileSource
from sshcluster.cluster.sources.queue_fill import QueueFiller
from sshcluster.cluster.sources.queue_jobs import QueueJobs


class QueueSource(FileSource):
    @cached_property
    def jobs(self) -> QueueJobs:
        assert self.spec.pool is not None
        return QueueJobs(self, self.spec.pool)

    def unlisted_workers(self) -> list[Node]:
        return self.jobs.enter()

    def home_hosts(self) -> list[Node]:
        hosts = [host for host in [self.jobs.submit_host] if host is not self.head]
        if connect(hosts, ONCE) != hosts:
            raise AbortError
        return hosts

    def check(
        self, head: Environment | None, setup: Provisioning | None, installed: Installation
    ) -> None:
        """Would the scheduler take the job?"""
        hosts = self.home_hosts()
        queue = self.jobs.queue
        address = likely_address(self.head)
        if hosts and setup and not provision(self.head, hosts, setup, address, installed):
            raise AbortError
        script = queue.job_script(
            installed.python or quoting.quote(head.python if head else "python3"), address
        )
        if not setup:
            submission = queue.submission(self.jobs.pool.walltime)
            self._reporter.describe(job_script=f"{script}# {submission}")
        self.jobs.once(lambda: queue.test(script))

    def supply(self, control: Control, proofs: Proofs) -> Proofs:
        filled = QueueFiller(self.jobs, control, proofs, ignore).fill()
        return confirm(control, filled)  # the wait may have been long

    def release(self, stop: Callable[[Node], object], dry_run: bool) -> None:
        self.jobs.withdraw(stop, dry_run)
