"""`get-head-ip` and `get-worker-ips`."""

import click

from sshcluster.cli.loading import load_spec
from sshcluster.cli.runner import quietly
from sshcluster.commands.addresses import running_addresses
from sshcluster.commands.context import Run


def show_addresses(
    name: str, file: str | None, cluster_name: str | None, as_json: bool, verbose: int
) -> int:
    def work(run: Run) -> None:
        addresses = running_addresses(run, of_workers=name == "get-worker-ips")
        for address in () if as_json else addresses:
            click.echo(address)

    return quietly(name, work, load_spec(file, cluster_name=cluster_name), verbose, as_json)
