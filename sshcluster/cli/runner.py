"""Runs a command on a cluster, with progress, logs and a result."""

from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Any

from sshcluster.cli import render
from sshcluster.cli.loading import load_spec
from sshcluster.cli.progress import Display
from sshcluster.cli.run_log import RunLog
from sshcluster.commands.context import Command, MakeSource, Run
from sshcluster.events import Event, Operator
from sshcluster.model import ClusterSpec, Outcome, Report


def on_cluster(
    name: str, command: Command, file: str | None, as_json: bool, verbose: int, **overrides: Any
) -> Outcome:
    spec = load_spec(file, **overrides)
    report, logs = watched(name, command, spec, verbose)
    render.show_report(name, spec, report, logs, as_json)
    return report.outcome


def watched(
    name: str,
    command: Command,
    spec: ClusterSpec,
    verbose: int,
    quiet: bool = False,
    source: MakeSource | None = None,
) -> tuple[Report, str | None]:
    """The command's report, and the folder with its logs."""
    log = RunLog(name)
    with Display([node.name for node in spec.nodes], bool(verbose), quiet) as display:

        def emit(event: Event) -> None:
            log.write(event)
            display.show(event)

        asking = (display.confirm, display.ask_secret) if display.can_ask else ()
        report = Run(spec, Operator(emit, *asking), source).conclude(command)
    log.write_findings(report.findings)
    return report, log.folder


def quietly(
    name: str,
    work: Callable[[Run], int | None],
    spec: ClusterSpec,
    verbose: int,
    as_json: bool = False,
    fields: Mapping[str, Any] | None = None,
    source: MakeSource | None = None,
) -> int:
    """For work whose own output is the result. It may add to `fields`, and give an exit code."""
    code = 0

    def command(run: Run) -> Outcome:
        nonlocal code
        code = work(run) or 0
        return Outcome.FAILED if code else run.reporter.outcome

    report, logs = watched(name, command, replace(spec, warnings=()), verbose, True, source)
    render.show_findings(report.findings)
    if as_json:
        render.show_json(report, logs=logs, **(fields or {}))
    return code or report.outcome
