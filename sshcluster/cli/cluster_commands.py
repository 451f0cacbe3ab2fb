"""The commands that look after a cluster. Each imports its work late, which keeps --help quick."""

import os
from dataclasses import replace
from typing import Any

import click

from sshcluster.cli import ray_flags
from sshcluster.cli.options import (
    changing,
    cluster_file,
    counts,
    draining,
    flag,
    naming,
    reporting,
    waiving,
)
from sshcluster.model import Outcome

commands = click.Group()


@commands.command(epilog="Example: sshcluster up lab.yaml --min-workers 2")
@cluster_file
@counts
@waiving
@changing
@flag("--no-restart", help="Start only what is missing; healthy nodes stay as they are.")
@flag("--restart-only", help="Skip the initialization and setup commands.")
@flag("--force-setup", help="Run the setup commands even where they have succeeded before.")
@ray_flags.starting
@ray_flags.shells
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
    from sshcluster.cli.runner import on_cluster
    from sshcluster.commands import up as work

    how = work.UpOptions(yes, no_restart, restart_only, force_setup, all_ray, dry_run)
    return on_cluster("up", lambda run: work.up(run, how), **common)


@commands.command(epilog="Example: sshcluster down lab.yaml -y")
@cluster_file
@changing
@flag("--workers-only", help="Leave the head running.")
@flag("--keep-min-workers", help="With --workers-only, leave min_workers workers running too.")
@click.option(
    "--hosts",
    multiple=True,
    metavar="HOSTS",
    help="Take out only these workers: names or ranges, with commas.",
)
@draining
@ray_flags.logging
def down(
    yes: bool,
    all_ray: bool,
    dry_run: bool,
    workers_only: bool,
    keep_min_workers: bool,
    hosts: tuple[str, ...],
    no_drain: bool,
    **common: Any,
) -> Outcome:
    """Stop this cluster's Ray on every host, and confirm that it is gone."""
    if keep_min_workers and hosts:
        raise click.UsageError("Choose one of --keep-min-workers and --hosts.")
    if keep_min_workers and not workers_only:
        why = "without --workers-only the head stops, and no worker outlives it"
        click.echo(f"warning: --keep-min-workers has no effect: {why}.", err=True)
    from sshcluster.cli.loading import named_workers
    from sshcluster.cli.runner import on_cluster
    from sshcluster.commands import down as work

    def command(run: Any) -> Outcome:
        named = named_workers(run.spec, hosts)
        how = work.DownOptions(yes, workers_only, all_ray, dry_run, named, not no_drain)
        if keep_min_workers and workers_only:
            how = replace(how, keep_min_workers=True)  # type: ignore[call-arg]
        return work.down(run, how)

    return on_cluster("down", command, **common)


@commands.command(epilog="Example: sshcluster restart lab.yaml pc05 'gpu[01-04]'")
@click.argument("words", metavar="[FILE] HOST...", nargs=-1, required=True)
@naming
@reporting
@waiving
@draining
def restart(words: tuple[str, ...], no_drain: bool, **common: Any) -> Outcome:
    """Drain, stop and rejoin these workers, and leave the others alone."""
    from sshcluster.cli.loading import named_workers
    from sshcluster.cli.runner import on_cluster
    from sshcluster.commands.restart import restart as work

    has_file = os.path.isfile(words[0]) or "/" in words[0] or words[0].endswith((".yaml", ".yml"))
    if not (hosts := words[has_file:]):
        raise click.UsageError("Name the workers to restart.")

    def command(run: Any) -> Outcome:
        return work(run, named_workers(run.spec, hosts), not no_drain)

    return on_cluster("restart", command, words[0] if has_file else None, **common)


@commands.command(epilog="Example: sshcluster status lab.yaml --watch")
@cluster_file
@counts
@flag("--watch", "live", help="Look again every few seconds.")
def status(live: bool, **common: Any) -> Outcome:
    """Compare the file with what Ray and the hosts say, and show what is in use."""
    from sshcluster.cli.live_status import live_status
    from sshcluster.cli.runner import on_cluster
    from sshcluster.commands.status import status as work

    return live_status(**common) if live else on_cluster("status", work, **common)


@commands.command(epilog="Example: sshcluster watch lab.yaml --on-event ./notify.sh")
@cluster_file
@flag("--restart-head", help="Restart the whole cluster when the head dies.")
@click.option(
    "--on-event", metavar="COMMAND", help="Run this for each event, with $SSHCLUSTER_EVENT set."
)
@flag("--print-unit", help="Print a systemd user unit that runs this watch.")
def watch(**arguments: Any) -> Outcome:
    """Rejoin workers that die, and keep logs within budget, until `down`."""
    from sshcluster.cli.watch import watch as work

    return work(**arguments)


@commands.command(epilog="Example: sshcluster clean lab.yaml --budget 0 --dry-run")
@cluster_file
@click.option(
    "--budget",
    type=click.IntRange(0),
    metavar="MB",
    help="Keep this much on each node, in place of the file's log_budget_mb.",
)
@flag("--dry-run", help="Say what would be removed.")
def clean(budget: int | None, dry_run: bool, **common: Any) -> Outcome:
    """Remove this cluster's oldest Ray logs, down to a budget."""
    from sshcluster.cli.runner import on_cluster
    from sshcluster.commands.clean import clean as work

    def command(run: Any) -> Outcome:
        return work(run, run.spec.log_budget if budget is None else budget * 1_000_000, dry_run)

    return on_cluster("clean", command, **common)


@commands.command(epilog="Example: sshcluster verify lab.yaml")
@cluster_file
@counts
@waiving
def verify(**common: Any) -> Outcome:
    """Check every host, and change nothing."""
    from sshcluster.cli.runner import on_cluster
    from sshcluster.commands.verify import verify as work

    return on_cluster("verify", work, **common)


@commands.command(epilog="Example: sshcluster config lab.yaml")
@cluster_file
@counts
@flag("--schema", help="Print the cluster file's JSON Schema, for an editor.")
def config(schema: bool, verbose: int, **common: Any) -> Outcome:
    """Show how the file was understood. No host is contacted."""
    from sshcluster.cli import show_config

    return show_config.show_schema() if schema else show_config.show(**common)


@commands.command(epilog="Example: sshcluster init ada@pc04 'pc[05-08]' -o lab.yaml")
@click.argument("head")
@click.argument("workers", nargs=-1)
@click.option(
    "-o", "--output", default="cluster.yaml", show_default=True, help="The file to write."
)
@click.option("-i", "--key", help="The private key to log in with.")
@click.option("-n", "--cluster-name", default="default", help="The cluster's name.")
@click.option("--ray", metavar="VERSION", help="Take this Ray, in place of the newest found.")
@reporting
def init(**arguments: Any) -> Outcome:
    """Log in, find Ray's environment, and write a cluster file."""
    from sshcluster.cli.init import write_cluster_file

    return write_cluster_file(**arguments)
