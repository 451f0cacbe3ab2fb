"""`run`. Everything of ours goes to stderr, so that stdout is the command's alone."""

import os
import queue
import signal
from collections.abc import Sequence
from concurrent.futures import Future
from dataclasses import replace
from functools import partial

import click

from sshcluster.base import quoting
from sshcluster.base.events import Notice
from sshcluster.base.model import Finding, Outcome
from sshcluster.cli import render
from sshcluster.cli.invocation import Invocation, default_file
from sshcluster.cli.streams import HostStreams
from sshcluster.cli.tables import node_table
from sshcluster.cluster.schedulers.allocation import Agents, find_allocation
from sshcluster.cluster.sources.job import JobSource, fit
from sshcluster.commands import in_allocation
from sshcluster.commands.up import UpOptions, up
from sshcluster.config.cluster_file import load

_EVENTS = {"unknown": "is lost", "dead": "is lost", "repair-failed": "cannot rejoin"}
_MENDED_BY_FLAGS = ("address-space", "cpus", "gpus", "memory", "threads")


def run_in_allocation(call: Invocation, argv: Sequence[str], start_flags: str) -> int:
    try:
        flags = quoting.split(start_flags)
    except ValueError as error:
        raise click.UsageError(f"--start-flags: {error}.") from error
    allocation = find_allocation()
    if not allocation.scheduler.is_first_task(os.environ):
        return Outcome.OK  # under srun, one of us is enough
    if file := call.file or default_file():
        render.tell(f"Taking the commands and settings from {file}, and the hosts from the job.")
    spec = load(file, replace(call.overrides, hosts=tuple(allocation.cpus)))
    signals: queue.SimpleQueue[int | Future[int]] = queue.SimpleQueue()
    for number in in_allocation.WARNINGS:
        signal.signal(number, lambda number, _: signals.put(number))
    agents = Agents(allocation, signals.put)
    is_over = False
    call.source = partial(JobSource, agents)
    streams = HostStreams([spec.head.name], is_named=False, gathers=False)

    def notify(notice: Notice) -> None:
        if notice.host and notice.event != "cleaned" and not is_over:
            said = " ".join(filter(None, [notice.host, _EVENTS.get(notice.event)]))
            render.tell(render.printable(f"sshcluster: {said}: {notice.message}"))

    try:
        call.spec = fit(spec, allocation, agents, flags)
        report = call.run(lambda run: up(run, UpOptions(yes=True)))
        render.tell(node_table(report))
        render.show_findings(map(_for_run, report.findings))
        if not report.address or report.outcome not in (Outcome.OK, Outcome.PARTIAL):
            return report.outcome
        for number in in_allocation.ENDINGS:
            signal.signal(number, lambda number, _: signals.put(number))
        in_allocation.keep_watch(call.spec, call.source, notify)
        work = partial(in_allocation.run_on_head, argv, report.address, streams, signals)
        code = call.run_work(work)
        if code - 128 in in_allocation.WARNINGS:
            name = signal.Signals(code - 128).name
            message = f"the scheduler's warning, {name}, ended the command"
            fix = "Handle that signal in the command, or do not ask for it (--signal, -notify)."
            render.show_findings([Finding("signal", "error", (), message, fix)])
        return code
    finally:
        is_over = True
        if unseen := tuple(agents.finish()):
            message = "its clean-up was not seen to end"
            fix = "The scheduler ends what is left."
            render.show_findings([Finding("stop", "warning", unseen, message, fix)])


def _for_run(finding: Finding) -> Finding:
    """Inside a job there may be no file to edit, and no Ray ran before."""
    if finding.check == "ray-missing" and finding.output:
        fix = "Activate Ray's environment in the batch script, ahead of `sshcluster run`."
        return replace(finding, fix=fix)
    if finding.check == "not-started":
        return replace(finding, message="too few nodes are ready, so nothing was run")
    if finding.check in _MENDED_BY_FLAGS:
        return replace(finding, fix=f"{finding.fix} Flags for Ray go in --start-flags.")
    return finding
