"""One command line: its cluster, the hosts that it names, and the ways to run its work."""

from __future__ import annotations

import getpass
import os
import sys
import time
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from sshcluster.base.errors import ConfigError
from sshcluster.base.events import Operator
from sshcluster.base.model import ClusterSpec, Finding, Outcome, Report, State
from sshcluster.cli import render
from sshcluster.cli.progress import Display
from sshcluster.config.cluster_file import Overrides, load
from sshcluster.config.nodes import named_nodes
from sshcluster.config.search import FILE_NAME, nearest_file

if TYPE_CHECKING:  # `config` contacts no host, so the SSH libraries are imported late
    from sshcluster.cluster.run import Command, MakeSource, Run

_PAUSE_SECONDS = 1
_STILL_UP = "The cluster is still up; `sshcluster down` stops it."


def default_file() -> str | None:
    return os.environ.get("SSHCLUSTER_CONFIG") or _projects_file()


def _projects_file() -> str | None:
    try:
        found = nearest_file(Path.cwd())
    except FileNotFoundError:  # the current folder has been removed
        return None
    return os.path.relpath(found) if found else None


@dataclass
class Invocation:
    name: str
    overrides: Overrides
    file: str | None = None
    as_json: bool = False
    verbose: int = 0
    hosts: tuple[str, ...] = ()  # names, ranges and comma lists, as they were typed
    all_nodes: bool = False
    yes: bool = False
    start: bool = False
    stop: bool = False
    # The rest is set as the command goes.
    source: MakeSource | None = None  # in place of the file's hosts
    may_stop: bool = True  # False while --stop would lose a job or its outputs
    json_fields: dict[str, Any] = field(default_factory=dict)  # beside those of the report
    log_folder: str | None = None

    def __post_init__(self) -> None:
        # A file that was found means the same from every folder of its project.
        if not (self.file or os.environ.get("SSHCLUSTER_CONFIG")) and (found := _projects_file()):
            folder = os.path.dirname(os.path.abspath(found))
            self.overrides = replace(self.overrides, folder=folder)

    @property
    def path(self) -> str:
        if found := self.file or default_file():
            return found
        for folder in Path.cwd().parents:
            if os.path.isfile(above := os.path.relpath(folder / FILE_NAME)):
                raise click.UsageError(f"Give FILE, such as {above}, or set SSHCLUSTER_CONFIG.")
        raise click.UsageError(
            "Give FILE, set SSHCLUSTER_CONFIG, or write ./cluster.yaml with `sshcluster init`."
        )

    @cached_property
    def spec(self) -> ClusterSpec:
        try:
            return load(self.path, self.overrides)
        except ConfigError as error:
            if not self.file or self.file.endswith((".yaml", ".yml")) or not default_file():
                raise
            message = f"{self.file!r} was taken as FILE, in place of {default_file()}"
            fix = "If it was meant as a host, a job or a path, --help shows where that goes."
            hint = Finding("usage", "error", (), message, fix)
            raise ConfigError([*error.findings, hint]) from error

    def chosen_nodes(self) -> tuple[str, ...]:
        """What --all-nodes and --hosts mean; with neither, the head."""
        spec = self.spec
        if not self.all_nodes:
            return self.named_nodes() or (spec.head.name,)
        if self.hosts:
            raise click.UsageError("Choose one of --all-nodes and --hosts.")
        if spec.pool:
            render.tell("warning: --all-nodes leaves out the workers from the queue.")
        return tuple(node.name for node in spec.nodes)

    def named_workers(self) -> tuple[str, ...]:
        if self.spec.head.name in (names := self.named_nodes()):
            fix = "use `up` or `down` for the whole cluster"
            raise click.UsageError(f"{self.spec.head.name} is the head: {fix}.")
        return names

    def named_nodes(self) -> tuple[str, ...]:
        try:
            return named_nodes(self.spec, self.hosts)
        except ValueError as error:
            raise click.UsageError(f"{error}.") from error

    def run(
        self, command: Command, name: str = "", spec: ClusterSpec | None = None, quiet: bool = False
    ) -> Report:
        """Show its progress and keep its logs. Printing the report is left to the caller."""
        from sshcluster.cli.run_log import run_logged

        spec = spec or self.spec
        with Display([node.name for node in spec.nodes], bool(self.verbose), quiet) as operator:
            report, self.log_folder = run_logged(
                name or self.name, spec, command, operator, self.source
            )
        return report

    def run_and_report(self, command: Command) -> Outcome:
        """For a command whose result is the table of nodes."""
        report = self.run(command)
        render.show_report(self.name, self.spec, report, self.log_folder, self.as_json)
        return report.outcome

    def keep_reporting(self, command: Command) -> Outcome:
        """For `status --watch`: the same report again and again, over the same connections."""
        from sshcluster.cluster.run import Run
        from sshcluster.commands.features import FEATURES

        spec = self.spec
        ask = getpass.getpass if sys.stdin and sys.stdin.isatty() else None

        def forever(run: Run) -> Outcome:
            while True:
                report = run.reporter.report(command(run))
                if sys.stdout.isatty() and not self.as_json:
                    click.clear()
                    click.echo(f"{spec.name} at {time.strftime('%T')}; Ctrl-C ends this view\n")
                render.show_report(self.name, spec, report, None, self.as_json)
                run.reporter.reset()
                run.source.forget_supplied()
                time.sleep(_PAUSE_SECONDS)

        return Run(spec, Operator(ask_secret=ask), FEATURES).conclude(forever).outcome

    def run_work(self, work: Callable[[Run], int | None], spec: ClusterSpec | None = None) -> int:
        """Runs work whose output and exit code are the result, between --start and --stop."""
        from sshcluster.commands.down import DownOptions, down
        from sshcluster.commands.up import UpOptions, up

        if self.start:
            report = self.run(lambda run: up(run, UpOptions(self.yes, no_restart=True)), "up")
            render.show_findings(report.findings)
            if report.outcome not in (Outcome.OK, Outcome.PARTIAL):
                if self.as_json:
                    render.show_json(report)
                if self.stop and report.nodes[0].state is State.JOINED:
                    render.tell(_STILL_UP)
                return report.outcome
        code = 0

        def command(run: Run) -> Outcome:
            nonlocal code
            code = work(run) or 0
            return Outcome.FAILED if code else run.reporter.outcome

        report = self.run(command, spec=replace(spec or self.spec, warnings=()), quiet=True)
        render.show_outcome(report, self.as_json, logs=self.log_folder, **self.json_fields)
        code = code or report.outcome
        if self.stop and (code is Outcome.INTERRUPTED or not self.may_stop):
            render.tell(_STILL_UP)
        elif self.stop:
            report = self.run(lambda run: down(run, DownOptions(self.yes)), "down")
            render.show_findings(report.findings)
            return code or report.outcome
        return code
