"""The commands and their flags. Each imports its work late, which keeps --help quick."""

import os
import signal
import sys
from collections.abc import Callable
from typing import Any, TypeVar

import click

from sshcluster.model import Finding, Outcome, Report

F = TypeVar("F", bound=Callable[..., Any])

_EXIT_CODES = """\b
Exit codes:
    0  all that was asked for was observed
    1  failed
    2  bad usage or a bad cluster file
    3  up, with at least min_workers but not every worker
  130  interrupted
"""


def _options(*decorators: Callable[[F], F]) -> Callable[[F], F]:
    def apply(function: F) -> F:
        for decorator in reversed(decorators):
            function = decorator(function)
        return function

    return apply


def _flag(*names: str, help: str | None = None) -> Callable[[F], F]:
    return click.option(*names, is_flag=True, help=help, hidden=help is None)


_reporting = _options(
    _flag("--json", "as_json", help="Print the result as one JSON object."),
    click.option("-v", "--verbose", count=True, help="Show each command and its output."),
)


def _known_checks(
    context: click.Context, option: click.Parameter, values: tuple[str, ...]
) -> tuple[str, ...]:
    names = tuple(name for value in values for name in value.split(","))
    if names:
        from sshcluster.config.document import check_names

        for name in names:
            click.Choice(check_names()).convert(name, option, context)
    return names


_waiving = click.option(
    "--waive",
    multiple=True,
    metavar="CHECK",
    callback=_known_checks,
    help="Leave out this check; may be repeated.",
)
_naming = click.option("-n", "--cluster-name", help="Use this name in place of the file's.")
_draining = _flag("--no-drain", help="Do not wait for the named workers' tasks to finish.")
_cluster = _options(
    click.argument("file", required=False, type=click.Path(readable=False)),
    _naming,
    _reporting,
)
_counts = _options(
    click.option(
        "--min-workers", type=click.IntRange(0), metavar="N", help="Go on with as few as this."
    ),
    click.option(
        "--max-workers", type=click.IntRange(0), metavar="N", help="Use no more than this."
    ),
)
_changing = _options(
    _flag("-y", "--yes", help="End running jobs without asking."),
    _flag("--all-ray", help="Stop all of this user's Ray on the hosts, not only this cluster's."),
    _flag("--dry-run", help="Say what would be done, and change nothing."),
)


@click.group(epilog=_EXIT_CODES, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(package_name="sshcluster")
def sshcluster() -> None:
    """Run a Ray cluster on your own machines, over SSH.

    FILE is a `ray up` cluster file. It defaults to $SSHCLUSTER_CONFIG, then to ./cluster.yaml.
    """


@sshcluster.command(epilog="Example: sshcluster up lab.yaml --min-workers 2")
@_cluster
@_counts
@_waiving
@_changing
@_flag("--no-restart", help="Start only what is missing; healthy nodes stay as they are.")
@_flag("--restart-only", help="Skip the initialization and setup commands.")
@_flag("--force-setup", help="Run the setup commands even where they have succeeded before.")
@click.option(
    "--no-config-cache", "--disable-usage-stats", is_flag=True, hidden=True, expose_value=False
)
def up(
    yes: bool,
    all_ray: bool,
    dry_run: bool,
    no_restart: bool,
    restart_only: bool,
    force_setup: bool,
    **common: Any,
) -> Outcome:
    """Check every host, restart Ray on it, and prove that it runs a task."""
    if restart_only and (no_restart or force_setup):
        other = "--no-restart" if no_restart else "--force-setup"
        raise click.UsageError(f"--restart-only cannot be used with {other}.")
    from sshcluster.cli.run import on_cluster
    from sshcluster.cluster import up as work

    def command(session: Any) -> Outcome:
        keep = no_restart or (session.spec.no_restart and not restart_only)
        return work.up(
            session, work.UpOptions(yes, keep, restart_only, force_setup, all_ray, dry_run)
        )

    return on_cluster("up", command, **common)


@sshcluster.command(epilog="Example: sshcluster down lab.yaml -y")
@_cluster
@_changing
@_flag("--workers-only", help="Leave the head running.")
@click.option(
    "--hosts",
    multiple=True,
    metavar="HOSTS",
    help="Take out only these workers: names or ranges, with commas.",
)
@_draining
def down(
    yes: bool,
    all_ray: bool,
    dry_run: bool,
    workers_only: bool,
    hosts: tuple[str, ...],
    no_drain: bool,
    **common: Any,
) -> Outcome:
    """Stop this cluster's Ray on every host, and confirm that it is gone."""
    from sshcluster.cli.loading import named_workers
    from sshcluster.cli.run import on_cluster
    from sshcluster.cluster import down as work

    def command(session: Any) -> Outcome:
        named = named_workers(session.spec, hosts)
        return work.down(
            session, work.DownOptions(yes, workers_only, all_ray, dry_run, named, not no_drain)
        )

    return on_cluster("down", command, **common)


@sshcluster.command(epilog="Example: sshcluster restart lab.yaml pc05 'gpu[01-04]'")
@click.argument("words", metavar="[FILE] HOST...", nargs=-1, required=True)
@_naming
@_reporting
@_waiving
@_draining
def restart(words: tuple[str, ...], no_drain: bool, **common: Any) -> Outcome:
    """Drain, stop and rejoin these workers, and leave the others alone."""
    from sshcluster.cli.loading import named_workers
    from sshcluster.cli.run import on_cluster
    from sshcluster.cluster.restart import restart as work

    has_file = os.path.isfile(words[0]) or "/" in words[0] or words[0].endswith((".yaml", ".yml"))
    if not (hosts := words[has_file:]):
        raise click.UsageError("Name the workers to restart.")

    def command(session: Any) -> Outcome:
        return work(session, named_workers(session.spec, hosts), not no_drain)

    return on_cluster("restart", command, words[0] if has_file else None, **common)


@sshcluster.command(epilog="Example: sshcluster status lab.yaml --watch")
@_cluster
@_counts
@_flag("--watch", "live", help="Look again every few seconds.")
def status(live: bool, **common: Any) -> Outcome:
    """Compare the file with what Ray and the hosts say, and show what is in use."""
    from sshcluster.cli.live_status import live_status
    from sshcluster.cli.run import on_cluster
    from sshcluster.cluster.status import status as work

    return live_status(**common) if live else on_cluster("status", work, **common)


@sshcluster.command(epilog="Example: sshcluster watch lab.yaml --on-event ./notify.sh")
@_cluster
@_flag("--restart-head", help="Restart the whole cluster when the head dies.")
@click.option(
    "--on-event", metavar="COMMAND", help="Run this for each event, with $SSHCLUSTER_EVENT set."
)
@_flag("--print-unit", help="Print a systemd user unit that runs this watch.")
def watch(**arguments: Any) -> Outcome:
    """Rejoin workers that die, and keep logs within budget, until `down`."""
    from sshcluster.cli.watch import watch as work

    return work(**arguments)


@sshcluster.command(epilog="Example: sshcluster clean lab.yaml --budget 0 --dry-run")
@_cluster
@click.option(
    "--budget",
    type=click.IntRange(0),
    metavar="MB",
    help="Keep this much on each node, in place of the file's log_budget_mb.",
)
@_flag("--dry-run", help="Say what would be removed.")
def clean(budget: int | None, dry_run: bool, **common: Any) -> Outcome:
    """Remove this cluster's oldest Ray logs, down to a budget."""
    from sshcluster.cli.run import on_cluster
    from sshcluster.cluster.clean import clean as work

    def command(session: Any) -> Outcome:
        return work(
            session, session.spec.log_budget if budget is None else budget * 1_000_000, dry_run
        )

    return on_cluster("clean", command, **common)


@sshcluster.command(epilog="Example: sshcluster verify lab.yaml")
@_cluster
@_counts
@_waiving
def verify(**common: Any) -> Outcome:
    """Check every host, and change nothing."""
    from sshcluster.cli.run import on_cluster
    from sshcluster.cluster.verify import verify as work

    return on_cluster("verify", work, **common)


@sshcluster.command(epilog="Example: sshcluster config lab.yaml")
@_cluster
@_counts
@_flag("--schema", help="Print the cluster file's JSON Schema, for an editor.")
def config(schema: bool, verbose: int, **common: Any) -> Outcome:
    """Show how the file was understood. No host is contacted."""
    from sshcluster.cli import show_config

    return show_config.show_schema() if schema else show_config.show(**common)


@sshcluster.command(epilog="Example: sshcluster init ada@pc04 'pc[05-08]' -o lab.yaml")
@click.argument("head")
@click.argument("workers", nargs=-1)
@click.option(
    "-o", "--output", default="cluster.yaml", show_default=True, help="The file to write."
)
@click.option("-i", "--key", help="The private key to log in with.")
@click.option("-n", "--cluster-name", default="default", help="The cluster's name.")
@_reporting
def init(**arguments: Any) -> Outcome:
    """Log in, find Ray's environment, and write a cluster file."""
    from sshcluster.cli.init import write_cluster_file

    return write_cluster_file(**arguments)


def main() -> None:
    signal.signal(signal.SIGTERM, signal.default_int_handler)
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
    except Exception as error:
        if any(word == "--verbose" or word.rstrip("v") == "-" != word for word in sys.argv):
            sys.excepthook(type(error), error, error.__traceback__)
        fix = "This is a bug in sshcluster; -v shows the traceback to report."
        code = _fail(Outcome.FAILED, "internal", f"{type(error).__name__}: {error}", fix)
    try:
        sys.stdout.flush()
        sys.stderr.flush()
    finally:
        # Threads may still be blocked on a dead host; nothing that they hold needs saving.
        os._exit(code)


def _fail(outcome: Outcome, check: str, message: str, fix: str, shown: bool = False) -> int:
    from sshcluster.cli import render

    as_json = "--json" in sys.argv
    if as_json or not shown:
        render.show_failure(
            Report(outcome, findings=(Finding(check, "error", (), message, fix),)), as_json
        )
    return outcome
