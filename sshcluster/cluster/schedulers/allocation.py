"""The job that we are running in, with an agent on each of its hosts."""

import os
import secrets
import shutil
import subprocess
import sys
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass

from sshcluster.base.errors import ConfigError, HostError
from sshcluster.base.model import Finding, NodeSpec
from sshcluster.base.scripts import Scripts
from sshcluster.base.threads import Deadline
from sshcluster.cluster.facts.processes import AGENT_NAME
from sshcluster.cluster.schedulers import SCHEDULERS
from sshcluster.cluster.schedulers.base import LONGEST_TEMP, Scheduler
from sshcluster.remote.agent_link import AgentLink
from sshcluster.remote.link import Link
from sshcluster.remote.process import ProcessPipe

_SCRIPTS = Scripts(__file__)
_CLEAN_UP_SECONDS = 15


@dataclass(frozen=True)
class Allocation:
    scheduler: Scheduler
    cpus: Mapping[str, int]  # by host


def _unreadable(error: Exception) -> ConfigError:
    message = f"this job's hosts and resources cannot be read ({error!r})"
    fix = "Leave the scheduler's variables as it sets them, and its commands on the PATH."
    return ConfigError([Finding("allocation", "error", (), message, fix)])


def find_allocation() -> Allocation:
    for scheduler in SCHEDULERS.values():
        try:
            if cpus := scheduler.allocation(os.environ):
                return Allocation(scheduler, cpus)
        except (KeyError, ValueError, OSError) as error:
            raise _unreadable(error) from error
    installed = [each.submitter for each in SCHEDULERS.values() if shutil.which(each.submitter)]
    fix = "`run` is for SLURM and Grid Engine. On your own machines, use `up` and `submit`."
    if installed:
        fix = f"Give your batch script to {' or '.join(f'`{i}`' for i in installed)}, not to bash."
    raise ConfigError([Finding("allocation", "error", (), "this is not inside a job", fix)])


class _LastingLink(AgentLink):
    def close(self) -> None:
        """Does nothing: closing the link would end the agent, and Ray with it."""


class Agents:
    def __init__(self, allocation: Allocation, on_signal: Callable[[int], object]) -> None:
        """Some schedulers signal a job's tasks and not its script; the head's passes that on."""
        scheduler = allocation.scheduler
        base = os.path.expandvars(scheduler.temp_dir)
        if not base.startswith("/") or len(base) > LONGEST_TEMP:
            base = "/tmp"
        self.temp = f"{os.environ.get('RAY_TMPDIR') or base}/ray-{secrets.token_hex(4)}"
        argv = [sys.executable, "-I", str(_SCRIPTS.path("agent.py")), AGENT_NAME]
        argv += [f"--temp={self.temp}", f"--folder={os.getcwd()}"]
        agents = {host: [*argv, f"--cpus={cpus}"] for host, cpus in allocation.cpus.items()}
        try:
            launchers = scheduler.launchers(os.environ, agents)
            commands = {host: launchers[host] for host in agents}
        except (KeyError, OSError, subprocess.SubprocessError) as error:
            raise _unreadable(error) from error
        self.links: dict[str, AgentLink] = {}
        for host, command in commands.items():
            pipe = ProcessPipe(command, scheduler.launcher_env(os.environ))
            self.links[host] = _LastingLink(pipe, int if self.links else on_signal)

    def wait(self, seconds: float) -> None:
        deadline = Deadline(seconds)
        for link in self.links.values():
            link.is_ready(deadline.left)

    def connect(self, node: NodeSpec) -> Link:
        link = self.links[node.name]
        if link.is_ready(0):
            return link
        cause = "its task in the job has ended" if link.about else "no task could be started there"
        fix = (
            "sshcluster's environment and the current folder have to be on every node. "
            "Grid Engine needs a parallel environment with control_slaves TRUE."
        )
        last = list(link.said)
        raise HostError("launch", "; ".join([cause, *last[-1:]]), fix, last[:-1])

    def finish(self) -> Iterable[str]:
        """The hosts whose agent was not seen to have cleaned up."""
        for link in self.links.values():
            link.finish()
        deadline = Deadline(_CLEAN_UP_SECONDS)
        return [host for host, link in self.links.items() if not link.ended.wait(deadline.left)]
