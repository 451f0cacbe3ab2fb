"""`get-head-ip` and `get-worker-ips`."""

import click

from sshcluster.cli.loading import load_spec
from sshcluster.cli.runner import quietly
from sshcluster.cluster.pool import supply
from sshcluster.cluster.session import Session
from sshcluster.work.addresses import running_addresses


def show_addresses(
    name: str, file: str | None, cluster_name: str | None, as_json: bool, verbose: int
) -> int:
    spec = load_spec(file, cluster_name=cluster_name)
    wanted = [spec.head] if name == "get-head-ip" else spec.workers

    def work(session: Session) -> None:
        nodes = list(session.only([node.name for node in wanted]))
        nodes += supply.enter(session) if name == "get-worker-ips" else []
        addresses = running_addresses(session, nodes)
        for address in () if as_json else addresses:
            click.echo(address)

    return quietly(name, work, spec, verbose, as_json)
