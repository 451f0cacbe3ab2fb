"""FILE and the overriding flags -> ClusterSpec."""

import os
from collections.abc import Iterable
from typing import Any

import click

from sshcluster.cli.tables import host_list
from sshcluster.config import hosts
from sshcluster.config.cluster_file import Overrides, load
from sshcluster.model import ClusterSpec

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
    return load(find_file(file), Overrides(**overrides))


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
                raise click.UsageError(f"{name!r} is not a host in the file (those are: {known}).")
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
    if all_nodes:
        return tuple(node.name for node in spec.nodes)
    return named_nodes(spec, entries) or (spec.head.name,)
