"""`rsync-up` and `rsync-down`."""

import os
from collections.abc import Sequence

import click

from sshcluster.cli import render
from sshcluster.cli.loading import chosen_nodes, load_spec
from sshcluster.cli.runner import watched
from sshcluster.commands import files
from sshcluster.commands.context import Run
from sshcluster.errors import ConfigError
from sshcluster.model import Mount, Outcome
from sshcluster.steps.provision import missing_sources


def copy_files(
    name: str,
    file: str | None,
    paths: Sequence[str],
    cluster_name: str | None,
    as_json: bool,
    verbose: int,
    all_nodes: bool,
    hosts: Sequence[str],
) -> int:
    spec, is_upload = load_spec(file, cluster_name=cluster_name), name == "rsync-up"
    names, pair = chosen_nodes(spec, all_nodes, hosts), Mount(*paths) if paths else None
    if not all(paths) or not (pair or spec.mounts):
        raise click.UsageError("Give SOURCE and TARGET.")
    if not is_upload and not pair and len(names) > 1:
        raise click.UsageError("The file_mounts can come back from one host only.")
    if is_upload and pair and not os.path.exists(pair.source):
        raise click.UsageError(f"{pair.source} is not on this machine.")
    if is_upload and not pair and (missing := missing_sources(spec)):
        raise ConfigError(missing)

    def work(run: Run) -> Outcome:
        nodes = run.source.only(names)
        if is_upload:
            files.upload(nodes, pair)
        else:
            files.download(nodes, pair, by_host=all_nodes or len(nodes) > 1)
        return run.reporter.outcome

    report, _ = watched(name, work, spec, verbose)
    render.show_outcome(report, as_json)
    return report.outcome
