"""FILE and the overriding flags -> ClusterSpec."""

import os
from collections.abc import Iterable
from typing import Any

import click

from sshcluster.cli import ray_flags
from sshcluster.cli.tables import host_list
from sshcluster.config import hosts
from sshcluster.config.cluster_file import Overrides, load
from sshcluster.errors import ConfigError
from sshcluster.model import ClusterSpec, Finding

_DEFAULT_FILE = "cluster.yaml"


def default_file() -> str | None:
    here = _DEFAULT_FILE if os.path.exists(_DEFAULT_FILE) else None
    return os.environ.get("SSHCLUSTER_CONFIG") or here


def find_file(file: str | None) -> str:
    if found := file or default_file():
        return found
    raise click.UsageError(
        "Give FILE, set SSHCLUSTER_CONFIG, or write ./cluster.yaml with `sshcluster init`."
    )


def load_spec(file: str | None, **overrides: Any) -> ClusterSpec:
    no_usage_stats = bool(ray_flags.given("--disable-usage-stats"))
    try:
        return load(find_file(file), Overrides(**overrides, no_usage_stats=no_usage_stats))
    except ConfigError as error:
        if not file or file.endswith((".yaml", ".yml")) or not default_file():
            raise
        message = f"{file!r} was taken as FILE, in place of {default_file()}"
        fix = "If it was meant as a host, a job or a path, --help shows where that goes."
        hint = Finding("usage", "error", (), message, fix)
        raise ConfigError([*error.findings, hint]) from error


def named_nodes(spec: ClusterSpec, entries: Iterable[str]) -> tuple[str, ...]:
    """Names, ranges and comma lists -> the nodes that they mean."""
    found: list[str] = []
    for entry in entries:
        try:
            names = hosts.expand_list(entry)
        except ValueError as error:
            raise click.UsageError(f"{error}.") from error
        for name in names:
            meant = [n.name for n in spec.nodes if name in (n.name, n.login.host, str(n.login))]
            if not meant and name != spec.head_name:
                known = host_list([node.name for node in spec.nodes])
                message = f"{name!r} is not a host in the file (those are: {known})."
                if spec.pool:
                    message += " The workers from the queue cannot be named."
                raise click.UsageError(message)
            found += meant or [spec.head.name]
    return tuple(dict.fromkeys(found))


def named_workers(spec: ClusterSpec, entries: Iterable[str]) -> tuple[str, ...]:
    if spec.head.name in (names := named_nodes(spec, entries)):
        fix = "use `up` or `down` for the whole cluster"
        raise click.UsageError(f"{spec.head.name} is the head: {fix}.")
    return names


def chosen_nodes(spec: ClusterSpec, all_nodes: bool, entries: Iterable[str]) -> tuple[str, ...]:
    """What --all-nodes and --hosts mean; with neither, the head."""
    if all_nodes and entries:
        raise click.UsageError("Choose one of --all-nodes and --hosts.")
    if all_nodes and spec.pool:
        click.echo("warning: --all-nodes leaves out the workers from the queue.", err=True)
    if all_nodes:
        return tuple(node.name for node in spec.nodes)
    return named_nodes(spec, entries) or (spec.head.name,)
