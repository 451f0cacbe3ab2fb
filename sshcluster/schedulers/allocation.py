"""The job that we are running in, with an agent on each of its hosts."""

import os
import secrets
import shutil
import sys
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass

from sshcluster.errors import ConfigError, HostError
from sshcluster.model import Finding, NodeSpec
from sshcluster.probes import source
from sshcluster.probes.processes import AGENT_NAME
from sshcluster.remote.agent_link import AgentLink
from sshcluster.remote.link import Link
from sshcluster.remote.process import ProcessPipe
from sshcluster.schedulers import SCHEDULERS
from sshcluster.schedulers.base import LONGEST_TEMP, Scheduler
from sshcluster.threads import Deadline

_CLEAN_UP_SECONDS = 15


@dataclass(frozen=True)
class Allocation:
    scheduler: Scheduler
    job: str
    cpus: Mapping[str, int]  # by host


def find_allocation() -> Allocation:
    for scheduler in SCHEDULERS.values():
        try:
            if cpus := scheduler.allocation(os.environ):
                return Allocation(scheduler, os.environ[scheduler.job_variable], cpus)
        except (KeyError, ValueError, OSError) as error:
            message = f"this job's list of hosts cannot be read ({error!r})"
            fix = "Leave the scheduler's variables as it sets them."
            raise ConfigError([Finding("allocation", "error", (), message, fix)]) from error
    installed = [each.submitter for each in SCHEDULERS.values() if shutil.which(each.submitter)]
    fix = "`run` is for SLURM and Grid Engine. On your own machines, use `up` and `submit`."
    if installed:
        fix = f"Give your batch script to {' or '.join(f'`{i}`' for i in installed)}, not to bash."
    raise ConfigError([Finding("allocation", "error", (), "this is not inside a job", fix)])


class _LastingLink(AgentLink):
    def close(self) -> None:
        """Sessions come and go, and the agent's end would be Ray's."""


class Agents:
    def __init__(self, allocation: Allocation, on_signal: Callable[[int], object]) -> None:
        """Some schedulers signal a job's tasks and not its script; the head's passes that on."""
        scheduler = allocation.scheduler
        base = os.environ.get(scheduler.temp_variable or "", "")
        base = os.environ.get("RAY_TMPDIR") or (base if 0 < len(base) <= LONGEST_TEMP else "/tmp")
        self.temp = f"{base}/ray-{secrets.token_hex(4)}"
        self.links: dict[str, AgentLink] = {}
        for host, cpus in allocation.cpus.items():
            argv = [sys.executable, "-I", str(source.path("agent.py")), AGENT_NAME]
            argv += [f"--temp={self.temp}", f"--folder={os.getcwd()}", f"--cpus={cpus}"]
            is_first = not self.links
            pipe = ProcessPipe(
                scheduler.launcher(host, is_first, argv), scheduler.launcher_env(os.environ)
            )
            self.links[host] = _LastingLink(pipe, on_signal if is_first else int)

    def wait(self, seconds: float) -> None:
        deadline = Deadline(seconds)
        for link in self.links.values():
            link.is_ready(deadline.left)

    def connect(self, node: NodeSpec) -> Link:
        link = self.links[node.name]
        if link.is_ready(0):
            return link
        message = (
            "its task in the job has ended" if link.about else "no task could be started there"
        )
        fix = (
            "sshcluster's environment and the current folder have to be on every node. "
            "Grid Engine needs a parallel environment with control_slaves TRUE."
        )
        last = list(link.said)
        raise HostError("launch", "; ".join([message, *last[-1:]]), fix, last[:-1])

    def finish(self) -> Iterable[str]:
        """The hosts whose agent was not seen to have cleaned up."""
        for link in self.links.values():
            link.finish()
        deadline = Deadline(_CLEAN_UP_SECONDS)
        return [host for host, link in self.links.items() if not link.ended.wait(deadline.left)]
