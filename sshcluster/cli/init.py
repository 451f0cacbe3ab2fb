"""`init`: write a commented cluster file for hosts that already have Ray."""

import json
import os
import tempfile
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial

import click

from sshcluster import quoting
from sshcluster.cli import render
from sshcluster.cli.invocation import Invocation
from sshcluster.commands.context import Run
from sshcluster.commands.discover import discover
from sshcluster.commands.verify import verify
from sshcluster.config import hosts
from sshcluster.config.cluster_file import load
from sshcluster.model import Outcome

_TEMPLATE = """\
# `sshcluster up {file}` starts this cluster; `sshcluster config {file}` shows how it is read.
cluster_name: {name}

provider:
  type: local
  head_ip: {head}
  # Each is [user@]host[:port], or a range such as "gpu[01-16]".
  worker_ips: {workers}
{per_host}
# What is left out here comes from your ssh settings and agent.
auth: {auth}

# Uncomment to go on when some workers are off.
# min_workers: 1

# Each entry runs in a login shell of its own. sshcluster stops the old Ray itself.
head_start_ray_commands:
  - {head_start}
worker_start_ray_commands:
  - {worker_start}
"""
_PER_HOST = "  sshcluster:\n    # Ray's environment differs from host to host.\n    hosts:\n"
_scalar = partial(json.dumps, ensure_ascii=False)  # JSON is YAML, and needs no guess at quotes


def write_cluster_file(
    call: Invocation,
    head: str,
    workers: Sequence[str],
    output: str,
    key: str | None,
    name: str,
    ray: str | None,
) -> Outcome:
    if os.path.lexists(output):
        raise click.UsageError(f"{output} exists. Remove it, or name another file with -o.")
    try:
        entries = (one for entry in (head, *workers) for one in hosts.expand(entry))
        logins = [hosts.parse_login(entry) for entry in entries]
    except ValueError as error:
        raise click.UsageError(f"{error}.") from error
    key = key and os.path.abspath(os.path.expanduser(key))
    auth = {"ssh_user": logins[0].user, "ssh_private_key": key}
    text = partial(
        _TEMPLATE.format,
        file=quoting.quote(" ".join(os.path.basename(output).split())),
        name=_scalar(name),
        head=_scalar(head),
        workers=_scalar(list(workers)),
        auth=_scalar({k: v for k, v in auth.items() if v}),
    )
    with tempfile.TemporaryDirectory() as folder:
        _write(draft := os.path.join(folder, "arguments"), text(**_activating({})))
        call.spec = load(draft)
    found: dict[str, str] = {}

    def search(run: Run) -> Outcome:
        found.update(discover(run, ray))
        return run.reporter.outcome

    report = call.run(search)
    if report.outcome is Outcome.OK:
        _write(output, text(**_activating(found)))
        render.tell(f"Wrote {output}")
        written = load(output)
        call.spec = replace(written, warnings=written.warnings + report.findings)
        report = call.run(verify, "verify")
    render.show_report("verify", call.spec, report, call.log_folder, call.as_json)
    return report.outcome


def _write(path: str, text: str) -> None:
    try:
        with open(path, "x", encoding="utf-8", errors="replace") as file:
            file.write(text)
    except OSError as error:
        raise click.UsageError(f"{path} cannot be written: {error.strerror}.") from error


def _activating(activations: Mapping[str, str]) -> dict[str, str]:
    """The template's fields that say how each host comes by its environment."""
    common, per_host = next(iter(activations.values()), ""), ""
    if set(activations.values()) - {common}:
        common = ""
        per_host = _PER_HOST + "".join(
            f"      {_scalar(host)}: {{activate: {_scalar(command)}}}\n"
            for host, command in activations.items()
            if command
        )
    prefix = f"{common} && " if common else ""
    return {
        "per_host": per_host,
        "head_start": _scalar(f"{prefix}ray start --head --port=6379"),
        "worker_start": _scalar(f"{prefix}ray start --address=$RAY_HEAD_IP:6379"),
    }
