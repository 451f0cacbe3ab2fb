"""FILE and the overriding flags -> ClusterSpec, or a printed refusal."""

import os
import re
from collections.abc import Iterable

import click

from sshcluster.cli import render
from sshcluster.config import hosts
from sshcluster.config.cluster_file import Overrides, load
from sshcluster.errors import ConfigError
from sshcluster.model import ClusterSpec, Outcome, Report

_DEFAULT_FILE = "cluster.yaml"


def find_file(file: str | None) -> str:
    file = file or os.environ.get("SSHCLUSTER_CONFIG")
    if not file and not os.path.exists(_DEFAULT_FILE):
        raise click.UsageError(
            "Give FILE, set SSHCLUSTER_CONFIG, or write ./cluster.yaml with `sshcluster init`."
        )
    return file or _DEFAULT_FILE


def load_spec(file: str | None, as_json: bool, overrides: Overrides) -> ClusterSpec | None:
    try:
        return load(find_file(file), overrides)
    except ConfigError as error:
        render.show_failure(Report(Outcome.BAD_INPUT, findings=error.findings), as_json)
        return None


def named_workers(spec: ClusterSpec, entries: Iterable[str]) -> tuple[str, ...]:
    """Names, ranges and comma lists -> the workers that they mean."""
    found: list[str] = []
    for entry in entries:
        try:
            names = [
                name for part in re.split(r",(?![^\[]*\])", entry) for name in hosts.expand(part)
            ]
        except ValueError as error:
            raise click.UsageError(f"{error}.") from error
        for name in names:
            meant = [w.name for w in spec.workers if name in (w.name, w.login.host, str(w.login))]
            if not meant and name in (spec.head.name, spec.head_name):
                raise click.UsageError(
                    f"{name} is the head: use `up` or `down` for the whole cluster."
                )
            if not meant:
                known = render.host_list([worker.name for worker in spec.workers]) or "none"
                raise click.UsageError(
                    f"{name!r} is not a worker in the file (those are: {known})."
                )
            found += meant
    return tuple(found)
