"""The entry point: every way of ending becomes an exit code."""

import contextlib
import gc
import itertools
import os
import re
import resource
import signal
import sys
import traceback
from collections.abc import Sequence

import click

from sshcluster.base.errors import ConfigError
from sshcluster.base.model import Finding, Outcome, Report
from sshcluster.cli import cluster_commands, job_commands, work_commands
from sshcluster.cli.output import StreamError, guard_output

_EXIT_CODES = """\b
Exit codes:
    0  all that was asked for was observed
    1  failed
    2  bad usage or a bad cluster file
    3  up, with at least min_workers but not every worker
  130  interrupted
exec, submit and run exit with their command's code.
"""


@click.group(
    commands={
        **cluster_commands.commands.commands,
        **work_commands.commands.commands,
        **job_commands.commands.commands,
    },
    epilog=_EXIT_CODES,
    context_settings={"help_option_names": ["-h", "--help"]},
)
@click.version_option(package_name="sshcluster", prog_name="sshcluster")
def sshcluster() -> None:
    """Run a Ray cluster on your own machines, over SSH.

    FILE is a `ray up` cluster file. It defaults to $SSHCLUSTER_CONFIG, then to the cluster.yaml
    in this folder or above it in the project.
    """


def main() -> None:
    gc.set_threshold(50_000)  # imports make hardly any garbage, and are a third of a short command
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    # The system's ssh takes six descriptors for each host, and macOS starts us with 256.
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    with contextlib.suppress(ValueError, OSError):
        resource.setrlimit(resource.RLIMIT_NOFILE, (max(soft, min(hard, 10240)), hard))
    guard_output()
    # Threads may still be blocked on a dead host; nothing that they hold needs saving.
    os._exit(run(sys.argv[1:]))


def run(arguments: Sequence[str]) -> int:
    # This context outlasts the command's, so that --log-color holds for a failure too.
    with click.Context(click.Command(None)) as top:
        try:
            return int(sshcluster.main(arguments, "sshcluster", standalone_mode=False, parent=top))
        except (Exception, KeyboardInterrupt) as error:
            return _report(error, list(itertools.takewhile("--".__ne__, arguments)))


def _report(error: BaseException, arguments: list[str]) -> Outcome:
    from sshcluster.cli import render

    if isinstance(error, ConfigError):
        outcome = Outcome.BAD_INPUT
        findings = error.findings
    else:
        outcome, check, message, fix = _explain(error)
        findings = (Finding(check, "error", (), message, fix),)
        if check == "internal" and any(re.fullmatch("--verbose|-v+", word) for word in arguments):
            traceback.print_exception(error)
    if isinstance(error, click.ClickException):
        error.show()
    else:
        render.show_findings(findings)
    if "--json" in arguments:
        with contextlib.suppress(StreamError, BrokenPipeError):  # stderr has told the failure
            render.show_json(Report(outcome, findings=findings))
    return outcome


def _explain(error: BaseException) -> tuple[Outcome, str, str, str]:
    if isinstance(error, click.ClickException):
        return Outcome.BAD_INPUT, "usage", error.format_message(), "See --help."
    if isinstance(error, click.Abort | KeyboardInterrupt):
        message = "interrupted before any host was contacted"
        return Outcome.INTERRUPTED, "interrupted", message, "Run it again."
    if isinstance(error, StreamError):
        return Outcome.FAILED, "stream", str(error), error.fix
    fix = "This is a bug in sshcluster; -v shows the traceback to report."
    return Outcome.FAILED, "internal", f"{type(error).__name__}: {error}", fix
