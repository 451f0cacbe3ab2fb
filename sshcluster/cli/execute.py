"""`exec` and `attach`."""

import os
import subprocess
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import click

from sshcluster.cli.loading import chosen_nodes, load_spec, named_nodes
from sshcluster.cli.runner import quietly
from sshcluster.cli.start_stop import around
from sshcluster.cli.streams import MOST_STREAMED, HostStreams
from sshcluster.commands import execute
from sshcluster.commands.context import Run
from sshcluster.engine.node import Node
from sshcluster.engine.parallel import ONCE, on_one
from sshcluster.model import ClusterSpec

OnNodes = Callable[[Run, list[Node], HostStreams], dict[str, int]]


def _where(
    spec: ClusterSpec, tmux: bool, screen: bool, run_env: str, ports: Sequence[int]
) -> execute.Where:
    if tmux and screen:
        raise click.UsageError("Choose one of --tmux and --screen.")
    if run_env == "docker" and not spec.head.container:
        raise click.UsageError("--run-env docker needs a `docker:` section in the file.")
    return execute.Where(run_env == "host", "tmux" if tmux else "screen" if screen else None, ports)


def streamed(
    name: str,
    work: OnNodes,
    spec: ClusterSpec,
    names: Sequence[str],
    streams: HostStreams,
    verbose: int,
    as_json: bool,
) -> int:
    results: list[dict[str, Any]] = []

    def command(run: Run) -> int:
        codes: dict[str, int] = {}
        try:
            codes = work(run, run.source.only(names), streams)
        finally:
            for host in names if as_json else ():
                texts = {"stdout": streams.text(host, False), "stderr": streams.text(host, True)}
                results.append({"host": host, "exit_code": codes.get(host), **texts})
            if not as_json:
                streams.finish(codes)
        return max(codes.values(), default=0)

    return quietly(name, command, spec, verbose, as_json, {"results": results})


def run_command(
    file: str | None,
    text: str,
    cluster_name: str | None,
    as_json: bool,
    verbose: int,
    all_nodes: bool,
    hosts: Sequence[str],
    fold: bool | None,
    start: bool,
    stop: bool,
    yes: bool,
    **placing: Any,
) -> int:
    spec = load_spec(file, cluster_name=cluster_name)
    where, names = _where(spec, **placing), chosen_nodes(spec, all_nodes, hosts)
    if stop and where.multiplexer:
        raise click.UsageError(f"--stop would end the command that --{where.multiplexer} starts.")
    if where.ports and (len(names) > 1 or where.multiplexer):
        raise click.UsageError("-p leads to one host, and lasts only as long as this command does.")
    folds = len(names) > MOST_STREAMED if fold is None else fold
    streams = HostStreams(names, all_nodes or len(names) > 1, folds or as_json)

    def work(run: Run, nodes: list[Node], streams: HostStreams) -> dict[str, int]:
        codes = execute.execute(run, nodes, text, where, streams)
        if where.multiplexer and 0 in codes.values():
            click.echo(f"`sshcluster attach --{where.multiplexer}` shows it.", err=True)
        return codes

    run = partial(streamed, "exec", work, spec, names, streams, verbose, as_json)
    return around(run, spec, verbose, as_json, start, stop, yes)


def open_terminal(
    file: str | None,
    cluster_name: str | None,
    verbose: int,
    host: str | None,
    new: bool,
    start: bool,
    **placing: Any,
) -> int:
    spec = load_spec(file, cluster_name=cluster_name)
    where, names = _where(spec, **placing), named_nodes(spec, [host or spec.head.name])
    if len(names) > 1:
        raise click.UsageError("Name one host.")
    if new and not where.multiplexer:
        raise click.UsageError("--new needs --tmux or --screen.")
    if not os.isatty(0):
        raise click.UsageError("`attach` needs a terminal; `exec` runs a command without one.")

    def work(run: Run) -> int:
        [node] = run.source.only(names)
        command = partial(execute.terminal_command, run, node, where, new)
        return subprocess.call(on_one(node, "attach", command, ONCE))

    with_terminal = replace(spec, ssh=replace(spec.ssh, for_terminal=True))
    return around(
        partial(quietly, "attach", work, with_terminal, verbose), spec, verbose, False, start
    )
