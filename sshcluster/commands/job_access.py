"""Ways into a job on its own node: forwarded ports, a shell, and the input of a debugger."""

import re
import subprocess
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from sshcluster.base import quoting, threads
from sshcluster.base.errors import HostError
from sshcluster.base.events import ignore
from sshcluster.cluster.engine.node import Node
from sshcluster.cluster.engine.parallel import ONCE, on_one
from sshcluster.cluster.run import Run
from sshcluster.commands.execute import stage_terminal
from sshcluster.commands.jobs import job_book, no_such_job
from sshcluster.features.jobs.dispatcher.rank import SHELL
from sshcluster.features.jobs.history import JobRecord
from sshcluster.features.jobs.records import folder_of
from sshcluster.remote.command import StreamedCommand
from sshcluster.remote.tunnel import Tunnel

BREAKPOINT = re.compile(rb"sshcluster: a breakpoint on (\S+) waits for a terminal")  # job_site.py
_INPUT = """cd {folder} && pipe=.sshcluster-input-$HOSTNAME && rm -f $pipe && mkfifo $pipe || exit
trap 'rm -f $pipe' EXIT
cat 1<>$pipe"""


def node_of(run: Run, rank: Mapping[str, Any]) -> Node | None:
    """None for a worker from a scheduler's queue."""
    if run.head.is_reached and rank.get("address") in run.head.facts.addresses:
        return next((n for n in run.source.listed if n.name == rank["host"]), run.head)
    return next((node for node in run.source.listed if node.name == rank["host"]), None)


class JobPorts:
    """They are opened at once, so that one that is taken is an error before the job is made."""

    def __init__(self, run: Run, ports: Sequence[int]) -> None:
        self._run = run
        self._tunnels = {}
        for port in ports:
            self._tunnels[port] = Tunnel(run.head.host, port, ("localhost", port))
            run.cleanup.callback(self._tunnels[port].close)

    def lead_to(self, record: JobRecord) -> None:
        for rank in record.ranks[:1]:
            node = node_of(self._run, rank)
            for port, tunnel in self._tunnels.items():
                host = "localhost" if node else rank["address"]
                tunnel.lead_to((node or self._run.head).host, (host, port))


def send_input(run: Run, job: str, host: str, typed: Iterable[bytes]) -> None:
    """In the background, until this command ends."""
    if node := node_of(run, {"host": host}):
        script = _INPUT.format(folder=quoting.quote_path(folder_of(job)))
        threads.background(
            lambda: StreamedCommand(node.ray_shell(), script).run(ignore, ignore, typed)
        )


def open_shell(run: Run, job: str) -> int:
    return subprocess.call(on_one(run.head, "jobs", lambda: _shell_command(run, job), ONCE))


def _shell_command(run: Run, job: str) -> list[str]:
    if not (records := job_book(run).records(job)):
        raise no_such_job(job)
    if not (ranks := records[0].ranks):
        message = f"{job} has not begun, or is from an earlier release"
        raise HostError("job", message, "`sshcluster jobs` shows where it stands.")
    if not (node := node_of(run, ranks[0])):
        message = f"{job} ran on {ranks[0]['host']}, which the cluster file does not list"
        raise HostError("job", message, f"Log in there, and run `source {folder_of(job)}/{SHELL}`.")
    folder = quoting.quote_path(folder_of(job))
    inside = '"$(declare -f dump_environment interactive); interactive"'
    script = f'cd {folder}/work && source ../{SHELL} && exec "$@" bash -c {inside}'
    return stage_terminal(run, node, script)
