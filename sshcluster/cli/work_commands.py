"""The commands that use a cluster, with Ray's names and flags. Each imports its work late."""

from collections.abc import Callable
from typing import Any

import click

from sshcluster import quoting
from sshcluster.cli import ray_flags
from sshcluster.cli.options import (
    F,
    WithArguments,
    cluster_file,
    counts,
    file_argument,
    flag,
    naming,
    options,
    reporting,
    verbosity,
    waiving,
)

commands = click.Group()

_PORT = click.IntRange(1, 65535)
_start = flag("--start", help="Start what is not running first.")
_start_stop = options(
    _start,
    flag("--stop", help="Take the cluster down afterwards."),
    flag("-y", "--yes", help="Let --start and --stop end other jobs without asking."),
    ray_flags.starting,
)
_forwarding = click.option(
    "-p",
    "--port-forward",
    "ports",
    multiple=True,
    type=_PORT,
    metavar="PORT",
    help="Forward this port meanwhile; may be repeated.",
)
_placing = options(
    flag("--tmux", help="In a tmux session."),
    flag("--screen", help="In a screen session."),
    click.option(
        "--run-env",
        type=click.Choice(["auto", "host", "docker"]),
        default="auto",
        help="`host` is a plain login shell: no container, and nothing activated.",
    ),
    _forwarding,
)
_choosing = options(
    flag("-A", "--all-nodes", help="On every host in the file."),
    click.option(
        "--hosts", multiple=True, metavar="HOSTS", help="On these: names or ranges, with commas."
    ),
)
_fetch_to = click.option(
    "--to", default="sshcluster-jobs", show_default=True, metavar="DIR", help="Fetch into DIR/JOB."
)


def _words(metavar: str, required: bool = True) -> Callable[[F], F]:
    return options(
        click.argument("words", metavar=metavar, nargs=-1, required=required), naming, reporting
    )


def _split(words: tuple[str, ...], count: int, usage: str) -> tuple[str | None, tuple[str, ...]]:
    """FILE may be left out, so the number of words tells whether the first is it."""
    if len(words) - count not in (0, 1):
        raise click.UsageError(usage)
    return (words[0], words[1:]) if len(words) > count else (None, words)


@commands.command(
    "exec", cls=WithArguments, epilog="Example: sshcluster exec lab.yaml --all-nodes 'df -h /tmp'"
)
@_words("[FILE] CMD", required=False)
@_choosing
@click.option(
    "--fold/--stream",
    default=None,
    help="Gather identical output, or show each line at once. More than 8 hosts are folded.",
)
@_placing
@_start_stop
def exec_(words: tuple[str, ...], arguments: tuple[str, ...], **rest: Any) -> int:
    """Run a command in Ray's environment, on the head or on other nodes.

    CMD is one line of shell. Words after `--` are passed as they are instead.
    """
    from sshcluster.cli.execute import run_command

    file, text = _split(
        words, 0 if arguments else 1, "Give one CMD in quotes, or put it after `--`."
    )
    return run_command(file, quoting.join(arguments) if arguments else text[0], **rest)


@commands.command(epilog="Example: sshcluster attach lab.yaml --host pc05 --tmux")
@file_argument
@naming
@verbosity
@click.option("--host", "--node-ip", metavar="HOST", help="This node, in place of the head.")
@_placing
@flag("-N", "--new", help="A new tmux or screen session, even if there is one.")
@_start
@ray_flags.logging
@ray_flags.caching
def attach(**arguments: Any) -> int:
    """Open a terminal in Ray's environment."""
    from sshcluster.cli.execute import open_terminal

    return open_terminal(**arguments)


@commands.command(
    cls=WithArguments, epilog="Example: sshcluster submit lab.yaml sweep.py --fetch -- --epochs 3"
)
@_words("[FILE] SCRIPT [-- ARGS]", required=False)
@click.option(
    "--working-dir",
    metavar="DIR",
    type=click.Path(exists=True, file_okay=False),
    help="Ship this folder, in place of the script's project.",
)
@flag(
    "-d",
    "--detach",
    "--no-wait",
    "--tmux",
    "--screen",
    "detach",
    help="Print the job's id, and do not wait.",
)
@flag("--fetch", help="Fetch its outputs when it ends.")
@_fetch_to
@_forwarding
@_start_stop
@click.option("--args", hidden=True, help="Ray's older way to give ARGS, as one string.")
@ray_flags.screen
def submit(
    words: tuple[str, ...], arguments: tuple[str, ...], args: str | None, **rest: Any
) -> int:
    """Ship a script's project, run it as a Ray job, and exit with its code."""
    from sshcluster.cli.jobs import submit_job

    if not words:
        raise click.UsageError("Name the SCRIPT to run.")
    has_file = len(words) > 1 and not words[0].endswith(".py")
    file, script, *more = words if has_file else ("", *words)
    if args and (more or arguments):
        raise click.UsageError("Give the script's arguments after `--` or in --args, not both.")
    try:
        more += quoting.split(args or "")
    except ValueError as error:
        raise click.UsageError(f"--args: {error}.") from error
    return submit_job(file or None, script, [*more, *arguments], **rest)


@commands.command(cls=WithArguments, epilog="Example: sshcluster run -- python sweep.py --epochs 3")
@click.argument(
    "file", metavar="[FILE] -- COMMAND...", required=False, type=click.Path(readable=False)
)
@verbosity
@counts
@waiving
@click.option(
    "--start-flags", default="", metavar="FLAGS", help="More flags for `ray start`, on every node."
)
def run(file: str | None, arguments: tuple[str, ...], **rest: Any) -> int:
    """Inside a SLURM or Grid Engine job: start Ray on its nodes, run COMMAND, and clean up."""
    from sshcluster.cli.allocation import run_in_allocation

    if not arguments:
        raise click.UsageError("Put the COMMAND after `--`.")
    return run_in_allocation(file, arguments, **rest)


@commands.command(epilog="Example: sshcluster jobs lab.yaml --follow last")
@cluster_file
@click.option("--stop", metavar="JOB", help="Stop this job.")
@click.option("--follow", metavar="JOB", help="Show its output, and exit with its code.")
@click.option("--fetch", metavar="JOB", help="Fetch its outputs; Ray need not be running.")
@_fetch_to
def jobs(**arguments: Any) -> int:
    """List the submitted jobs, or follow, stop or fetch one. JOB is an id, or `last`."""
    from sshcluster.cli.jobs import manage_jobs

    return manage_jobs(**arguments)


@commands.command(epilog="Example: sshcluster dashboard lab.yaml -p 9000")
@cluster_file
@click.option(
    "-p",
    "--port",
    type=_PORT,
    metavar="PORT",
    help="The port here. Default: 8265, or any that is free.",
)
@click.option(
    "--remote-port",
    type=_PORT,
    metavar="PORT",
    help="The port on the head, in place of the one found.",
)
@ray_flags.caching
def dashboard(**arguments: Any) -> int:
    """Keep a tunnel to Ray's dashboard open, until Ctrl-C."""
    from sshcluster.cli.dashboard import keep_dashboard_open

    return keep_dashboard_open(**arguments)


@commands.command(epilog="Example: sshcluster logs lab.yaml --hosts pc05 --follow")
@cluster_file
@_choosing
@click.option(
    "--file",
    "patterns",
    multiple=True,
    metavar="PATTERN",
    help="These logs, in place of the raylet's and the GCS's.",
)
@click.option(
    "--lines",
    type=click.IntRange(0),
    default=50,
    metavar="N",
    show_default=True,
    help="From the end of each.",
)
@flag("-f", "--follow", help="Go on showing new lines.")
@click.option(
    "--archive",
    metavar="FILE.tar.gz",
    help="Write every node's logs and facts, less secrets, for a bug report.",
)
def logs(archive: str | None, **arguments: Any) -> int:
    """Show a node's Ray logs, or archive those of all."""
    from sshcluster.cli.logs import archive_logs, show_logs

    if archive and any(arguments[name] for name in ("hosts", "patterns", "follow")):
        raise click.UsageError("--archive takes the logs of every node, as they are now.")
    return archive_logs(archive, **arguments) if archive else show_logs(**arguments)


def _copy(name: str, words: tuple[str, ...], **rest: Any) -> int:
    from sshcluster.cli.files import copy_files

    file, paths = _split(
        words, 2 if len(words) > 1 else 0, "Give both SOURCE and TARGET, or neither."
    )
    return copy_files(name, file, paths, **rest)


@commands.command("rsync-up", epilog="Example: sshcluster rsync-up lab.yaml data/ '~/data' -A")
@_words("[FILE] [SOURCE TARGET]", required=False)
@_choosing
@ray_flags.logging
def rsync_up(**arguments: Any) -> int:
    """Copy files to the head or other nodes; with no paths, the file_mounts."""
    return _copy("rsync-up", **arguments)


@commands.command("rsync-down", epilog="Example: sshcluster rsync-down lab.yaml '~/ray_results' .")
@_words("[FILE] [SOURCE TARGET]", required=False)
@_choosing
@ray_flags.logging
def rsync_down(**arguments: Any) -> int:
    """Copy files from the head, or from several nodes into TARGET/HOST.

    With no paths, the file_mounts come back, but for the files that are newer here.
    """
    return _copy("rsync-down", **arguments)


@commands.command("get-head-ip", epilog="Example: sshcluster get-head-ip lab.yaml")
@cluster_file
def get_head_ip(**arguments: Any) -> int:
    """Print the address of the running head."""
    from sshcluster.cli.addresses import show_addresses

    return show_addresses("get-head-ip", **arguments)


@commands.command("get-worker-ips", epilog="Example: sshcluster get-worker-ips lab.yaml")
@cluster_file
def get_worker_ips(**arguments: Any) -> int:
    """Print the address of each running worker."""
    from sshcluster.cli.addresses import show_addresses

    return show_addresses("get-worker-ips", **arguments)
