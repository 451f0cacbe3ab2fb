"""--start and --stop: `up --no-restart` before some work, and `down` after it."""

from collections.abc import Callable

import click

from sshcluster.cli import render
from sshcluster.cli.runner import watched
from sshcluster.commands.context import Command
from sshcluster.commands.down import DownOptions, down
from sshcluster.commands.up import UpOptions, up
from sshcluster.model import ClusterSpec, Outcome, Report, State

_STILL_UP = "The cluster is still up; `sshcluster down` stops it."


def around(
    work: Callable[[], int],
    spec: ClusterSpec,
    verbose: int,
    as_json: bool,
    start: bool,
    stop: bool = False,
    yes: bool = False,
    may_stop: Callable[[], bool] = lambda: True,
) -> int:
    def step(name: str, command: Command) -> Report:
        report, _ = watched(name, command, spec, verbose)
        render.show_findings(report.findings)
        return report

    if start:
        report = step("up", lambda run: up(run, UpOptions(yes, no_restart=True)))
        if report.outcome not in (Outcome.OK, Outcome.PARTIAL):
            if as_json:
                render.show_json(report)
            if stop and report.nodes[0].state is State.JOINED:
                click.echo(_STILL_UP, err=True)
            return report.outcome
    code = work()
    if stop and (code is Outcome.INTERRUPTED or not may_stop()):
        click.echo(_STILL_UP, err=True)
    elif stop:
        stopped = step("down", lambda run: down(run, DownOptions(yes)))
        return code or stopped.outcome
    return code
