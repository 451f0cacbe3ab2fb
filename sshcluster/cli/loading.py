"""FILE and the overriding flags -> ClusterSpec, or a printed refusal."""

import os

import click

from sshcluster.cli import render
from sshcluster.config.cluster_file import Overrides, load
from sshcluster.errors import ConfigError
from sshcluster.model import ClusterSpec, Outcome, Report

_DEFAULT_FILE = "cluster.yaml"


def load_spec(file: str | None, as_json: bool, overrides: Overrides) -> ClusterSpec | None:
    file = file or os.environ.get("SSHCLUSTER_CONFIG")
    if not file and not os.path.exists(_DEFAULT_FILE):
        raise click.UsageError(
            "Give FILE, set SSHCLUSTER_CONFIG, or write ./cluster.yaml with `sshcluster init`."
        )
    try:
        return load(file or _DEFAULT_FILE, overrides)
    except ConfigError as error:
        render.show_failure(Report(Outcome.BAD_INPUT, findings=error.findings), as_json)
        return None
