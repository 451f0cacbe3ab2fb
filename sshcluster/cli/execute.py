"""`exec` and `attach`, and the output of a command on many nodes, which `logs` shows too."""

import os
import subprocess
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import click

from sshcluster.base.model import ClusterSpec
from sshcluster.cli.invocation import Invocation
from sshcluster.cli.render import tell
from sshcluster.cli.streams import MOST_STREAMED, HostStreams
from sshcluster.cluster.engine.parallel import ONCE, on_one
from sshcluster.cluster.run import Run
from sshcluster.commands.execute import Placement, execute, terminal_command
from sshcluster.features.jobs.project.variables import as_setting, read_variables


def _placement(
    spec: ClusterSpec, tmux: bool, screen: bool, run_env: str, ports: Sequence[int]
) -> Placement:
    if tmux and screen:
        raise click.UsageError("Choose one of --tmux and --screen.")
    if run_env == "docker" and not spec.head.container:
        raise click.UsageError("--run-env docker needs a `docker:` section in the file.")
    return Placement(run_env == "host", "tmux" if tmux else "screen" if screen else None, ports)


def stream_from_nodes(
    call: Invocation,
    run_them: Callable[[Run], dict[str, int]],
    streams: HostStreams,
    hint_on_success: str = "",
) -> int:
    call.json_fields["results"] = []

    def work(run: Run) -> int:
        codes: dict[str, int] = {}
        try:
            codes = run_them(run)
            if hint_on_success and 0 in codes.values():
                tell(hint_on_success)
        finally:
            if call.as_json:
                call.json_fields["results"] = streams.results(codes)
            else:
                streams.finish(codes)
        return max(codes.values(), default=0)

    return call.run_work(work)


def run_command(
    call: Invocation,
    text: str,
    fold: bool | None,
    env: Sequence[str],
    env_file: Sequence[str],
    **placing: Any,
) -> int:
    place = _placement(call.spec, **placing)
    names = call.chosen_nodes()
    place = replace(place, variables=read_variables(map(as_setting, env), env_file))
    if call.stop and place.multiplexer:
        raise click.UsageError(f"--stop would end the command that --{place.multiplexer} starts.")
    if place.ports and (len(names) > 1 or place.multiplexer):
        raise click.UsageError("-p leads to one host, and lasts only as long as this command does.")
    folds = len(names) > MOST_STREAMED if fold is None else fold
    streams = HostStreams(names, call.all_nodes or len(names) > 1, folds or call.as_json)
    hint = f"`sshcluster attach --{place.multiplexer}` shows it." if place.multiplexer else ""
    return stream_from_nodes(
        call, lambda run: execute(run, names, text, place, streams), streams, hint
    )


def open_terminal(call: Invocation, new: bool, **placing: Any) -> int:
    place = _placement(call.spec, **placing)
    names = call.chosen_nodes()
    if len(names) > 1:
        raise click.UsageError("Name one host.")
    if new and not place.multiplexer:
        raise click.UsageError("--new needs --tmux or --screen.")
    if not os.isatty(0):
        raise click.UsageError("`attach` needs a terminal; `exec` runs a command without one.")

    def work(run: Run) -> int:
        [node] = run.source.only(names)
        command = partial(terminal_command, run, node, place, new)
        return subprocess.call(on_one(node, "attach", command, ONCE))

    return call.run_work(work, replace(call.spec, ssh=replace(call.spec.ssh, for_terminal=True)))
