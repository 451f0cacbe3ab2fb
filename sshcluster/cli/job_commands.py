"""`submit` and `jobs`. Each imports its work late, which keeps --help quick."""

from __future__ import annotations

import contextlib
import json
import os
import shutil
from functools import partial
from typing import TYPE_CHECKING, Any

import click

from sshcluster.base import quoting
from sshcluster.base.amounts import bytes_of
from sshcluster.cli import options
from sshcluster.cli.options import WithArguments, cluster_file, flag

if TYPE_CHECKING:
    from sshcluster.cli.invocation import Invocation

Words = tuple[str, ...]

commands = click.Group()
commands.command_class = options.WithInvocation


def _json_object(text: str) -> dict[str, Any]:
    with contextlib.suppress(ValueError, RecursionError):
        if isinstance(found := json.loads(text), dict):
            return found
    raise ValueError("""it is not a JSON object, such as '{"name": 1}'.""")


def _bytes(text: str) -> int:
    """A bare number is bytes, as for Ray's flag. One too small for any job has lost its unit."""
    count = int(text) if text.isdecimal() else bytes_of(text)
    if count is None or 0 < count < 100_000:
        raise ValueError("it is not a size, such as 16G or 4000000000.")
    return count


_amount = partial(click.option, type=click.FloatRange(0), metavar="N")
_json = partial(click.option, type=_json_object, metavar="JSON")
_needing = options.combined(
    _amount("--gpus", "--entrypoint-num-gpus", "gpus", help="Wait for this many GPUs on a node."),
    _amount("--cpus", "--entrypoint-num-cpus", "cpus", help="The same for CPUs."),
    click.option(
        "--memory",
        "--entrypoint-memory",
        "memory",
        type=_bytes,
        metavar="SIZE",
        help="The same for memory, such as 16G.",
    ),
    _json("--entrypoint-resources", "resources", help="The same for other resources, by name."),
    _json("--entrypoint-label-selector", "labels", help="Run it on a node with these labels."),
    options.hosts(help="Run it on one of these: names or ranges, with commas."),
    options.number("--nodes", help="Run it once on each of this many nodes, all at the same time."),
)
_ray_job = options.combined(
    click.option("--runtime-env", metavar="FILE", help="Ray's runtime environment, as YAML."),
    _json("--runtime-env-json", help="The same, as JSON."),
)
_job = partial(click.option, metavar="JOB", multiple=True)
_fetch_to = click.option(
    "--to", default="sshcluster-jobs", show_default=True, metavar="DIR", help="Fetch into DIR/JOB."
)


@commands.command(
    cls=WithArguments, epilog="Example: sshcluster submit lab.yaml sweep.py --fetch -- --epochs 3"
)
@options.words("[FILE] SCRIPT [-- ARGS] | [FILE] -- COMMAND...")
@click.option(
    "--working-dir",
    metavar="DIR",
    type=click.Path(exists=True, file_okay=False),
    help="Ship this folder, in place of the project.",
)
@flag(
    "-d", "--detach", "--no-wait", "--tmux", "--screen", help="Print the job's id, and do not wait."
)
@click.option("--name", help="Call the job this, in place of its script's name.")
@_needing
@_job("--after", help="Hold it until this job has succeeded; may be repeated.")
@flag("--fetch", help="Fetch its outputs when it ends.")
@_fetch_to
@options.filtering
@options.number(
    "--retries", default=0, help="Run it again this often, if the cluster is lost under it."
)
@flag("--retry-failed", help="With --retries, do so when the script itself fails, too.")
@options.variables
@_ray_job
@options.forwarding
@options.start_stop
@click.option("--args", hidden=True, help="Ray's older way to give ARGS, as one string.")
@options.ray_screen
def submit(call: Invocation, words: Words, arguments: Words, args: str | None, **rest: Any) -> int:
    """Ship a project, run a script or a command in it as a job, and exit with its code."""
    from sshcluster.cli.submit import is_cluster_file, submit_job

    if len(words) > 1 and not os.path.exists(words[0]) and shutil.which(words[0]):
        raise click.UsageError(f"A command goes after `--`: submit -- {quoting.join(words)}")
    if words and is_cluster_file(words[0], is_alone=len(words) == 1):
        call.file = words[0]
        words = words[1:]
    if not (words or arguments):
        raise click.UsageError("Name the SCRIPT to run, or put a COMMAND after `--`.")
    script = next(iter(words), None)
    more = list(words[1:])
    if args and (more or arguments):
        raise click.UsageError("Give the script's arguments after `--` or in --args, not both.")
    try:
        more += quoting.split(args or "")
    except ValueError as error:
        raise click.UsageError(f"--args: {error}.") from error
    return submit_job(call, script, [*more, *arguments], **rest)


@commands.command(epilog="Example: sshcluster jobs lab.yaml --follow last")
@cluster_file
@_job("--stop", "stopped", help="Stop this job, or take it out of the queue.")
@_job("--front", "hurried", help="Move it to the front of the queue.")
@_job("--rerun", "repeated", help="Run the same code again, as a new job.")
@_job("--show", "shown", help="Show its record, with its uncommitted changes.")
@_job("--follow", "followed", help="Show its output, and exit with its code.")
@_job("--fetch", "fetched", help="Fetch its outputs; Ray need not be running.")
@_job("--rm", "removed", help="Remove its folders from the nodes.")
@click.option(
    "--shell", "entered", metavar="JOB", help="Open a shell in its folder and environment."
)
@_fetch_to
@options.filtering
@options.forwarding
def jobs(**arguments: Any) -> int:
    """List the submitted jobs, or follow, stop, fetch or remove some.

    JOB is an id, the start of one, a name, or `last` for this project's newest. The flags that take
    a JOB may be repeated, but for --shell.
    """
    from sshcluster.cli.jobs import manage_jobs

    return manage_jobs(**arguments)
