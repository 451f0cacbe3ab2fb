"""The commands that use a cluster, with Ray's names and flags. Each imports its work late."""

from __future__ import annotations

import os
from functools import partial
from typing import TYPE_CHECKING, Any

import click

from sshcluster.base import quoting
from sshcluster.base.errors import ConfigError
from sshcluster.base.model import Mount
from sshcluster.cli import options
from sshcluster.cli.options import WithArguments, cluster_file, flag

if TYPE_CHECKING:
    from sshcluster.cli.invocation import Invocation
    from sshcluster.cluster.run import Run

Words = tuple[str, ...]

commands = click.Group()
commands.command_class = options.WithInvocation

_placing = options.combined(
    flag("--tmux", help="In a tmux session."),
    flag("--screen", help="In a screen session."),
    click.option(
        "--run-env",
        type=click.Choice(["auto", "host", "docker"]),
        default="auto",
        help="`host` is a plain login shell: no container, and nothing activated.",
    ),
    options.forwarding,
)
_choosing = options.combined(
    flag("-A", "--all-nodes", help="On every host in the file."),
    options.hosts(help="On these: names or ranges, with commas."),
)


def _after_file(call: Invocation, words: Words, count: int, usage: str) -> Words:
    """The arguments without FILE. Their number tells whether FILE was given."""
    if len(words) == count + 1:
        call.file = words[0]
        words = words[1:]
    if len(words) != count:
        raise click.UsageError(usage)
    return words


@commands.command(
    "exec", cls=WithArguments, epilog="Example: sshcluster exec lab.yaml --all-nodes 'df -h /tmp'"
)
@options.words("[FILE] CMD")
@_choosing
@click.option(
    "--fold/--stream",
    default=None,
    help="Gather identical output, or show each line at once. More than 8 hosts are folded.",
)
@options.variables
@_placing
@options.start_stop
def exec_(call: Invocation, words: Words, arguments: Words, **rest: Any) -> int:
    """Run a command in Ray's environment, on the head or on other nodes.

    CMD is one line of shell. Words after `--` are passed as they are instead.
    """
    from sshcluster.cli.execute import run_command

    usage = "Give one CMD in quotes, or put it after `--`."
    words = _after_file(call, words, 0 if arguments else 1, usage)
    return run_command(call, quoting.join(arguments) if arguments else words[0], **rest)


@commands.command(epilog="Example: sshcluster attach lab.yaml --host pc05 --tmux")
@options.file_argument
@options.naming
@options.verbosity
@click.option("--host", "--node-ip", metavar="HOST", help="This node, in place of the head.")
@_placing
@flag("-N", "--new", help="A new tmux or screen session, even if there is one.")
@options.starting
@options.ray_logging
@options.ray_caching
def attach(call: Invocation, host: str | None, **rest: Any) -> int:
    """Open a terminal in Ray's environment."""
    from sshcluster.cli.execute import open_terminal

    call.hosts = (host,) if host else ()
    return open_terminal(call, **rest)


@commands.command(cls=WithArguments, epilog="Example: sshcluster run -- python sweep.py --epochs 3")
@click.argument(
    "file", metavar="[FILE] -- COMMAND...", required=False, type=click.Path(readable=False)
)
@options.verbosity
@options.counts
@options.waiving
@click.option(
    "--start-flags", default="", metavar="FLAGS", help="More flags for `ray start`, on every node."
)
def run(call: Invocation, arguments: Words, start_flags: str) -> int:
    """Inside a SLURM or Grid Engine job: start Ray on its nodes, run COMMAND, and clean up."""
    from sshcluster.cli.allocation import run_in_allocation

    if not arguments:
        raise click.UsageError("Put the COMMAND after `--`.")
    return run_in_allocation(call, arguments, start_flags)


@commands.command(epilog="Example: sshcluster dashboard lab.yaml -p 9000")
@cluster_file
@options.port("-p", "--port", help="The port here. Default: 8265, or any that is free.")
@options.port("--remote-port", help="The port on the head, in place of the one found.")
@options.ray_caching
def dashboard(**arguments: Any) -> int:
    """Keep a tunnel to Ray's dashboard open, until Ctrl-C."""
    from sshcluster.cli.tunnels import keep_dashboard_open

    return keep_dashboard_open(**arguments)


@commands.command(epilog="Example: sshcluster notebook lab.yaml -p 9000")
@cluster_file
@options.port("-p", "--port", help="The port here. Default: 8888, or any that is free.")
def notebook(**arguments: Any) -> int:
    """Start or rejoin JupyterLab on the head, and keep a tunnel to it open, until Ctrl-C."""
    from sshcluster.cli.tunnels import keep_notebook_open

    return keep_notebook_open(**arguments)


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
@options.number("--lines", default=50, show_default=True, help="From the end of each.")
@flag("-f", "--follow", help="Go on showing new lines.")
@click.option(
    "--archive",
    metavar="FILE.tar.gz",
    help="Write every node's logs and facts, less secrets, for a bug report.",
)
def logs(call: Invocation, patterns: Words, lines: int, follow: bool, archive: str | None) -> int:
    """Show a node's Ray logs, or archive those of all."""
    from sshcluster.cli.execute import stream_from_nodes
    from sshcluster.cli.streams import HostStreams
    from sshcluster.commands.execute import run_on_each
    from sshcluster.commands.logs import tail

    if archive and (call.hosts or patterns or follow):
        raise click.UsageError("--archive takes the logs of every node, as they are now.")
    if archive:
        return _archive_logs(call, archive)
    names = call.chosen_nodes()
    streams = HostStreams(names, len(names) > 1, call.as_json, takes_input=False)
    command = partial(tail, patterns=patterns, lines=lines, follow=follow)
    return stream_from_nodes(
        call,
        lambda run: run_on_each(run.source.only(names), partial(command, run), streams),
        streams,
    )


def _archive_logs(call: Invocation, path: str) -> int:
    from sshcluster.commands.logs import write_archive

    spec = call.spec  # a bad cluster file leaves no empty archive
    call.json_fields["archive"] = path
    try:
        archive = open(path, "xb")  # noqa: SIM115
    except OSError as error:
        raise click.UsageError(f"{path} cannot be written: {error.strerror}.") from error
    with archive:
        code = call.run_work(partial(write_archive, file=archive), spec)
    if code:
        os.remove(path)
    else:
        note = "Tokens and what looks like a secret are blanked; look it over before you share it."
        click.echo(f"Wrote {path}. {note}", err=True)
    return code


def _copy(call: Invocation, words: Words, include: Words, exclude: Words, is_upload: bool) -> int:
    from sshcluster.cli.render import show_outcome
    from sshcluster.cluster.reconcile.provision import missing_sources
    from sshcluster.commands.files import download, upload
    from sshcluster.remote.file_filter import FileFilter

    usage = "Give both SOURCE and TARGET, or neither."
    paths = _after_file(call, words, 2 if len(words) > 1 else 0, usage)
    names = call.chosen_nodes()
    pair = Mount(*paths) if paths else None
    if not all(paths) or not (pair or call.spec.mounts):
        raise click.UsageError("Give SOURCE and TARGET.")
    if (include or exclude) and not pair:
        raise click.UsageError("--include and --exclude need SOURCE and TARGET.")
    only = FileFilter(exclude, includes=include)
    if is_upload:
        if pair and not os.path.exists(pair.source):
            raise click.UsageError(f"{pair.source} is not on this machine.")
        if not pair and (missing := missing_sources(call.spec)):
            raise ConfigError(missing)
        report = call.run(lambda run: upload(run, names, pair, only))
    else:
        if not pair and len(names) > 1:
            raise click.UsageError("The file_mounts can come back from one host only.")
        by_host = call.all_nodes or len(names) > 1
        report = call.run(lambda run: download(run, names, pair, by_host, only))
    show_outcome(report, call.as_json)
    return report.outcome


@commands.command("rsync-up", epilog="Example: sshcluster rsync-up lab.yaml data/ '~/data' -A")
@options.words("[FILE] [SOURCE TARGET]")
@_choosing
@options.filtering
@options.ray_logging
def rsync_up(**arguments: Any) -> int:
    """Copy files to the head or other nodes; with no paths, the file_mounts."""
    return _copy(**arguments, is_upload=True)


@commands.command("rsync-down", epilog="Example: sshcluster rsync-down lab.yaml '~/ray_results' .")
@options.words("[FILE] [SOURCE TARGET]")
@_choosing
@options.filtering
@options.ray_logging
def rsync_down(**arguments: Any) -> int:
    """Copy files from the head, or from several nodes into TARGET/HOST.

    With no paths, the file_mounts come back, but for the files that are newer here.
    """
    return _copy(**arguments, is_upload=False)


def _show_addresses(call: Invocation, of_workers: bool) -> int:
    from sshcluster.commands.addresses import running_addresses

    def work(run: Run) -> None:
        addresses = running_addresses(run, of_workers)
        if addresses and not call.as_json:
            click.echo("\n".join(addresses))

    return call.run_work(work)


@commands.command("get-head-ip", epilog="Example: sshcluster get-head-ip lab.yaml")
@cluster_file
def get_head_ip(call: Invocation) -> int:
    """Print the address of the running head."""
    return _show_addresses(call, of_workers=False)


@commands.command("get-worker-ips", epilog="Example: sshcluster get-worker-ips lab.yaml")
@cluster_file
def get_worker_ips(call: Invocation) -> int:
    """Print the address of each running worker."""
    return _show_addresses(call, of_workers=True)
