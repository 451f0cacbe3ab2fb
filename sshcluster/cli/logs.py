"""`logs`."""

import contextlib
import os
from collections.abc import Sequence
from functools import partial
from typing import Any

import click

from sshcluster.cli.execute import streamed
from sshcluster.cli.loading import chosen_nodes, load_spec
from sshcluster.cli.runner import quietly
from sshcluster.cli.streams import HostStreams
from sshcluster.commands import execute, logs
from sshcluster.commands.context import Run
from sshcluster.engine.node import Node


def show_logs(
    file: str | None,
    cluster_name: str | None,
    as_json: bool,
    verbose: int,
    all_nodes: bool,
    hosts: Sequence[str],
    patterns: Sequence[str],
    lines: int,
    follow: bool,
) -> int:
    spec = load_spec(file, cluster_name=cluster_name)
    names = chosen_nodes(spec, all_nodes, hosts)

    def work(run: Run, nodes: list[Node], streams: HostStreams) -> dict[str, int]:
        tail = partial(logs.tail, run, patterns=patterns, lines=lines, follow=follow)
        return execute.run_on_each(nodes, tail, streams)

    streams = HostStreams(names, len(names) > 1, as_json, takes_input=False)
    return streamed("logs", work, spec, names, streams, verbose, as_json)


def archive_logs(
    path: str, file: str | None, cluster_name: str | None, as_json: bool, verbose: int, **_: Any
) -> int:
    spec = load_spec(file, cluster_name=cluster_name)
    with contextlib.ExitStack() as stack:
        try:
            archive = stack.enter_context(open(path, "xb"))
        except OSError as error:
            raise click.UsageError(f"{path} cannot be written: {error.strerror}.") from error
        work = partial(logs.write_archive, file=archive)
        code = quietly("logs", work, spec, verbose, as_json, {"archive": path})
    if code:
        os.remove(path)
    else:
        note = "Tokens and what looks like a secret are blanked; look it over before you share it."
        click.echo(f"Wrote {path}. {note}", err=True)
    return code
