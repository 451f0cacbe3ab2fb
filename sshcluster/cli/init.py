"""`init`: write a commented cluster file for the Ray that the hosts have, or for one to send."""

import json
import os
import re
import tempfile
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path

import click

from sshcluster.base import quoting
from sshcluster.base.model import Outcome
from sshcluster.cli import render
from sshcluster.cli.invocation import Invocation
from sshcluster.cluster.run import Run
from sshcluster.commands.discover import discover
from sshcluster.commands.verify import verify
from sshcluster.config import hosts
from sshcluster.config.cluster_file import load

_TEMPLATE = """\
# `sshcluster up {file}` starts this cluster; `sshcluster config {file}` shows how it is read.
cluster_name: {name}

provider:
  type: local
  head_ip: {head}
  # Each is [user@]host[:port], or a range such as "gpu[01-16]".
  worker_ips: {workers}
{settings}
# What is left out here comes from your ssh settings and agent.
auth: {auth}

# Ray lets in only those who have the cluster's token. That needs Ray 2.52 or later.
auth_mode: token

# Uncomment to go on when some workers are off.
# min_workers: 1
{start}"""
_START = """
# Each entry runs in a login shell of its own. sshcluster stops the old Ray itself.
head_start_ray_commands:
  - {head_start}
worker_start_ray_commands:
  - {worker_start}
"""
_PER_HOST = "    # Ray's environment differs from host to host.\n    hosts:\n"
_PROJECT_FILES = (
    ("project", "pyproject.toml"),
    ("conda", "environment.yml"),
    ("conda", "environment.yaml"),
    ("requirements", "requirements.txt"),
)
_PROJECT = re.compile(rb"\[(project|tool\.poetry)[\].]")
_ENVIRONMENT = """\
    # `up` puts Python, Ray and these on every host. The forms are `requirements: FILE`,
    # `project: FOLDER`, `conda: FILE` and `packages: [NAME, ...]`.
    environment:
{forms}      # python: "3.12"
"""
_scalar = partial(json.dumps, ensure_ascii=False)  # JSON is YAML, and needs no guess at quotes


def write_cluster_file(
    call: Invocation,
    head: str,
    workers: Sequence[str],
    output: str,
    key: str | None,
    ssh_config: str | None,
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
    template = partial(
        _TEMPLATE.format,
        file=quoting.quote(" ".join(os.path.basename(output).split())),
        name=_scalar(name),
        head=_scalar(head),
        workers=_scalar(list(workers)),
        auth=_scalar({k: v for k, v in auth.items() if v}),
    )

    def text(settings: str, start: str) -> str:
        if ssh_config:
            settings = f"    ssh_config: {_scalar(os.path.abspath(ssh_config))}\n{settings}"
        return template(settings=settings and f"  sshcluster:\n{settings}", start=start)

    with tempfile.TemporaryDirectory() as folder:
        _write(draft := os.path.join(folder, "arguments"), text(**_activating({})))
        call.spec = load(draft)
    found: dict[str, str] = {}

    def search(run: Run) -> Outcome:
        found.update(discover(run, ray))
        return run.reporter.outcome

    report = call.run(search)
    if report.outcome is Outcome.OK:
        if not found:
            render.tell(
                f"The hosts have no Ray{f' {ray}' if ray else ''} in common, so `up` will send one."
            )
        _write(output, text(**(_activating(found) if found else _shipping(output, ray))))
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
    common = next(iter(activations.values()), "")
    per_host = ""
    if set(activations.values()) - {common}:
        common = ""
        per_host = _PER_HOST + "".join(
            f"      {_scalar(host)}: {{activate: {_scalar(command)}}}\n"
            for host, command in activations.items()
            if command
        )
    prefix = f"{common} && " if common else ""
    start = _START.format(
        head_start=_scalar(f"{prefix}ray start --head --port=6379"),
        worker_start=_scalar(f"{prefix}ray start --address=$RAY_HEAD_IP:6379"),
    )
    return {"settings": per_host, "start": start}


def _shipping(output: str, ray: str | None) -> dict[str, str]:
    """The template's fields for an environment from the project in the current folder."""
    forms: dict[str, object] = {}
    for key, name in _PROJECT_FILES:
        # A pyproject.toml may hold only a linter's settings.
        if Path(name).is_file() and (key != "project" or _PROJECT.search(Path(name).read_bytes())):
            path = "." if key == "project" else name
            forms[key] = os.path.relpath(path, os.path.dirname(os.path.abspath(output)))
            break
    if ray or not forms:
        forms["packages"] = [f"ray[default]=={ray}.*" if ray else "ray[default]"]
    lines = "".join(f"      {key}: {_scalar(value)}\n" for key, value in forms.items())
    return {"settings": _ENVIRONMENT.format(forms=lines), "start": ""}
