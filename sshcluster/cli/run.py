"""Runs a command on a cluster, with progress, logs and a result."""

from collections.abc import Callable
from typing import Any

from sshcluster.cli import render
from sshcluster.cli.loading import load_spec
from sshcluster.cli.logs import RunLog
from sshcluster.cli.progress import Display
from sshcluster.cluster.session import Session
from sshcluster.config.cluster_file import Overrides
from sshcluster.events import Event, Operator
from sshcluster.model import ClusterSpec, Outcome, Report

Command = Callable[[Session], Outcome]


def on_cluster(
    name: str, command: Command, file: str | None, as_json: bool, verbose: int, **overrides: Any
) -> Outcome:
    spec = load_spec(file, as_json, Overrides(**overrides))
    if spec is None:
        return Outcome.BAD_INPUT
    report, logs = watched(name, command, spec, verbose)
    render.show_report(name, spec, report, logs, as_json)
    return report.outcome


def watched(
    name: str, command: Command, spec: ClusterSpec, verbose: int
) -> tuple[Report, str | None]:
    """The command's report, and the folder with its logs."""
    log = RunLog(name)
    with Display([node.name for node in spec.nodes], bool(verbose)) as display:

        def emit(event: Event) -> None:
            log.write(event)
            display.show(event)

        asking = (display.confirm, display.ask_secret) if display.can_ask else ()
        report = Session(spec, Operator(emit, *asking)).conclude(command)
    log.write_findings(report.findings)
    return report, log.folder
