"""The commands that look after a cluster. Each imports its work late, which keeps --help quick."""

from __future__ import annotations

import os
from dataclasses import replace
from typing import TYPE_CHECKING, Any

import click

from sshcluster.base.amounts import duration_of
from sshcluster.cli import options
from sshcluster.cli.options import cluster_file, counts, flag, waiving

if TYPE_CHECKING:
    from sshcluster.cli.invocation import Invocation

commands = click.Group()
commands.command_class = options.WithInvocation


def _duration(_context: click.Context, _option: click.Parameter, text: str | None) -> float | None:
    if text is None:
        return None
    if not 1 <= (seconds := duration_of(text) or 0) <= 365 * 86400:
        raise click.BadParameter(
            "give a time of up to a year, with its unit: 90s, 45m, 2h or 1d12h."
        )
    return seconds


@commands.command(epilog="Example: sshcluster up lab.yaml --min-workers 2")
@cluster_file
@counts
@waiving
@options.changing
@flag("--no-restart", help="Start only what is missing; healthy nodes stay as they are.")
@flag("--restart-only", help="Skip the initialization and setup commands.")
@flag("--force-setup", help="Run the setup commands even where they have succeeded before.")
@flag("--upgrade", help="Take the newest packages that the file's `environment` allows.")
@options.ray_starting
@options.ray_shells
def up(call: Invocation, **flags: bool) -> int:
    """Check every host, restart Ray on it, and prove that it runs a task."""
    from sshcluster.commands.up import UpOptions, up

    how = UpOptions(call.yes, **flags)
    if how.restart_only and (how.no_restart or how.force_setup):
        other = "--no-restart" if how.no_restart else "--force-setup"
        raise click.UsageError(f"--restart-only cannot be used with {other}.")
    if how.upgrade and how.no_restart:
        raise click.UsageError("--upgrade needs a restart, so it cannot be used with --no-restart.")
    if how.upgrade and not call.spec.environment:
        raise click.UsageError("--upgrade needs provider.sshcluster.environment in the file.")
    return call.run_and_report(lambda run: up(run, how))


@commands.command(epilog="Example: sshcluster down lab.yaml -y")
@cluster_file
@options.changing
@flag("--workers-only", help="Leave the head running.")
@flag("--keep-min-workers", help="With --workers-only, leave min_workers workers running too.")
@options.hosts(help="Take out only these workers: names or ranges, with commas.")
@click.option(
    "--for",
    "seconds",
    metavar="TIME",
    callback=_duration,
    help="With --hosts: they rejoin after this time, such as 45m, 2h or 1d12h.",
)
@click.option(
    "--forget",
    metavar="HOST",
    multiple=True,
    help="Stop looking for this worker, which has left the file and is gone for good.",
)
@options.draining
@options.ray_logging
def down(
    call: Invocation, workers_only: bool, keep_min_workers: bool, no_drain: bool, **flags: Any
) -> int:
    """Stop this cluster's Ray on every host, and confirm that it is gone."""
    from sshcluster.commands.down import DownOptions, down

    if keep_min_workers and call.hosts:
        raise click.UsageError("Choose one of --keep-min-workers and --hosts.")
    if flags["seconds"] and not call.hosts:
        raise click.UsageError("--for needs --hosts: name the workers to give back.")
    if flags["seconds"] and flags["all_ray"]:
        raise click.UsageError("Choose one of --for and --all-ray.")
    if keep_min_workers and not workers_only:
        why = "without --workers-only the head stops, and no worker outlives it"
        click.echo(f"warning: --keep-min-workers has no effect: {why}.", err=True)
    flags |= {"drain": not no_drain, "keep_min_workers": keep_min_workers and workers_only}
    how = DownOptions(call.yes, workers_only, hosts=call.named_workers(), **flags)
    return call.run_and_report(lambda run: down(run, how))


@commands.command(epilog="Example: sshcluster restart lab.yaml pc05 'gpu[01-04]'")
@click.argument("words", metavar="[FILE] HOST...", nargs=-1, required=True)
@options.naming
@options.reporting
@waiving
@options.draining
def restart(call: Invocation, words: tuple[str, ...], no_drain: bool) -> int:
    """Drain, stop and rejoin these workers, and leave the others alone."""
    from sshcluster.commands.restart import restart

    has_file = os.path.isfile(words[0]) or "/" in words[0] or words[0].endswith((".yaml", ".yml"))
    call.file, call.hosts = (words[0], words[1:]) if has_file else (None, words)
    if not call.hosts:
        raise click.UsageError("Name the workers to restart.")
    return call.run_and_report(lambda run: restart(run, call.named_workers(), not no_drain))


@commands.command(epilog="Example: sshcluster status lab.yaml --watch")
@cluster_file
@counts
@flag("--watch", "live", help="Look again every few seconds.")
def status(call: Invocation, live: bool) -> int:
    """Compare the file with what Ray and the hosts say, and show what is in use."""
    from sshcluster.commands.status import status

    return call.keep_reporting(status) if live else call.run_and_report(status)


@commands.command(epilog="Example: sshcluster test lab.yaml")
@cluster_file
@counts
@waiving
def test(call: Invocation) -> int:
    """Measure the links, and try a checkpoint and an all-reduce, on a running cluster."""
    from sshcluster.cli.trial_run import test_cluster

    return test_cluster(call)


@commands.command(epilog="Example: sshcluster watch lab.yaml --on-event ./notify.sh")
@cluster_file
@flag("--restart-head", help="Restart the whole cluster when the head dies.")
@click.option(
    "--on-event", metavar="COMMAND", help="Run this for each event, with $SSHCLUSTER_EVENT set."
)
@flag("--print-unit", help="Print a systemd user unit that runs this watch.")
def watch(**arguments: Any) -> int:
    """Rejoin workers that die, and keep logs within budget, until `down`."""
    from sshcluster.cli.watch import watch

    return watch(**arguments)


@commands.command(epilog="Example: sshcluster clean lab.yaml --budget 0 --dry-run")
@cluster_file
@options.number(
    "--budget",
    metavar="MB",
    help="Keep this much on each node, in place of the file's log_budget_mb.",
)
@flag("--dry-run", help="Say what would be removed.")
def clean(call: Invocation, budget: int | None, dry_run: bool) -> int:
    """Remove this cluster's oldest Ray logs, and the environments that it no longer uses."""
    from sshcluster.commands.clean import clean

    if budget is not None:
        call.spec = replace(call.spec, log_budget=budget * 1_000_000)
    return call.run_and_report(lambda run: clean(run, dry_run))


@commands.command(epilog="Example: sshcluster verify lab.yaml")
@cluster_file
@counts
@waiving
def verify(call: Invocation) -> int:
    """Check every host, and change nothing."""
    from sshcluster.commands.verify import verify

    return call.run_and_report(verify)


@commands.command(epilog="Example: sshcluster config lab.yaml")
@cluster_file
@counts
@flag("--schema", help="Print the cluster file's JSON Schema, for an editor.")
def config(call: Invocation, schema: bool) -> int:
    """Show how the file was understood. No host is contacted."""
    from sshcluster.cli import show_config

    return show_config.show_schema() if schema else show_config.show(call.spec, call.as_json)


@commands.command(epilog="Example: sshcluster init ada@pc04 'pc[05-08]' -o lab.yaml")
@click.argument("head")
@click.argument("workers", nargs=-1)
@click.option(
    "-o", "--output", default="cluster.yaml", show_default=True, help="The file to write."
)
@click.option("-i", "--key", help="The private key to log in with.")
@click.option(
    "-F",
    "--ssh-config",
    type=click.Path(exists=True, dir_okay=False),
    help="A file to read in place of ~/.ssh/config.",
)
@click.option("-n", "--cluster-name", "name", default="default", help="The cluster's name.")
@click.option("--ray", metavar="VERSION", help="Take this Ray, in place of the newest found.")
@options.reporting
def init(**arguments: Any) -> int:
    """Log in, and write a cluster file for the Ray that the hosts have, or for one to send."""
    from sshcluster.cli.init import write_cluster_file

    return write_cluster_file(**arguments)
