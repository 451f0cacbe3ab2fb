"""The entry point: every way of ending becomes an exit code."""

import contextlib
import itertools
import os
import resource
import signal
import sys

import click

from sshcluster.cli import cluster_commands, work_commands
from sshcluster.errors import ConfigError
from sshcluster.model import Finding, Outcome, Report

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
    commands={**cluster_commands.commands.commands, **work_commands.commands.commands},
    epilog=_EXIT_CODES,
    context_settings={"help_option_names": ["-h", "--help"]},
)
@click.version_option(package_name="sshcluster")
def sshcluster() -> None:
    """Run a Ray cluster on your own machines, over SSH.

    FILE is a `ray up` cluster file. It defaults to $SSHCLUSTER_CONFIG, then to ./cluster.yaml.
    """


def main() -> None:
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    # The system's ssh takes six descriptors for each host, and macOS starts us with 256.
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    with contextlib.suppress(ValueError, OSError):
        resource.setrlimit(resource.RLIMIT_NOFILE, (max(soft, min(hard, 10240)), hard))
    try:
        code = int(sshcluster.main(prog_name="sshcluster", standalone_mode=False))
    except click.ClickException as error:
        error.show()
        code = _fail(Outcome.BAD_INPUT, "usage", error.format_message(), "See --help.", shown=True)
    except (click.Abort, KeyboardInterrupt):
        code = _fail(
            Outcome.INTERRUPTED,
            "interrupted",
            "interrupted before any host was contacted",
            "Run it again.",
        )
    except ConfigError as error:
        from sshcluster.cli import render

        code = Outcome.BAD_INPUT
        render.show_outcome(Report(Outcome.BAD_INPUT, findings=error.findings), "--json" in _own())
    except BrokenPipeError:
        os._exit(128 + signal.SIGPIPE)
    except Exception as error:
        if any(word == "--verbose" or word.rstrip("v") == "-" != word for word in _own()):
            sys.excepthook(type(error), error, error.__traceback__)
        fix = "This is a bug in sshcluster; -v shows the traceback to report."
        code = _fail(Outcome.FAILED, "internal", f"{type(error).__name__}: {error}", fix)
    try:
        sys.stdout.flush()
        sys.stderr.flush()
    finally:
        # Threads may still be blocked on a dead host; nothing that they hold needs saving.
        os._exit(code)


def _own() -> list[str]:
    return list(itertools.takewhile("--".__ne__, sys.argv))


def _fail(outcome: Outcome, check: str, message: str, fix: str, shown: bool = False) -> int:
    from sshcluster.cli import render

    as_json = "--json" in _own()
    if as_json or not shown:
        render.show_outcome(
            Report(outcome, findings=(Finding(check, "error", (), message, fix),)), as_json
        )
    return outcome
