"""`dashboard`, `rsync-up`, `rsync-down`, `get-head-ip` and `get-worker-ips`."""

import os
import tempfile
from collections.abc import Sequence
from typing import NoReturn

import click

from sshcluster import quoting
from sshcluster.cli import render
from sshcluster.cli.loading import chosen_nodes, load_spec
from sshcluster.cli.run import quietly, watched
from sshcluster.cluster import supply
from sshcluster.cluster.provision import check_sources
from sshcluster.cluster.session import ONCE, Session
from sshcluster.errors import ConfigError
from sshcluster.model import Mount, Outcome
from sshcluster.remote.tunnel import LOOPBACK
from sshcluster.work import files
from sshcluster.work.addresses import running_addresses
from sshcluster.work.dashboard import open_dashboard


def keep_dashboard_open(
    file: str | None,
    cluster_name: str | None,
    as_json: bool,
    verbose: int,
    port: int | None,
    remote_port: int | None,
) -> int:
    is_shown = False

    def work(session: Session) -> NoReturn:
        nonlocal is_shown
        session.only([session.head.name])
        tunnel, token = session.on_head(
            "dashboard", lambda: open_dashboard(session, port, remote_port), ONCE
        )
        url = f"http://{LOOPBACK}:{tunnel.port}"
        variables, lines = {"RAY_ADDRESS": url}, [f"The dashboard is at {url}, until Ctrl-C."]
        with tempfile.NamedTemporaryFile("w", prefix="sshcluster-", suffix=".token") as kept:
            if token:
                kept.write(token)
                kept.flush()
                variables |= {"RAY_AUTH_MODE": "token", "RAY_AUTH_TOKEN_PATH": kept.name}
                lines.append(f"Log in with the token that this prints:\n  cat {kept.name}")
            exports = quoting.join(f"{name}={value}" for name, value in variables.items())
            if as_json:
                render.show_json(session.report(Outcome.OK), url=url, variables=variables)
            else:
                click.echo("\n".join([*lines, f"For `ray job`:\n  export {exports}"]))
            is_shown = True
            tunnel.keep_open(lambda text: click.echo(f"{session.head.name}: {text}", err=True))

    report, _ = watched(
        "dashboard", work, load_spec(file, cluster_name=cluster_name), verbose, True
    )
    if not is_shown:
        render.show_outcome(report, as_json)
    return report.outcome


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
    if is_upload and not pair and (missing := list(check_sources(spec))):
        raise ConfigError(missing)

    def work(session: Session) -> Outcome:
        nodes = session.only(names)
        if is_upload:
            files.upload(session, nodes, pair)
        else:
            files.download(session, nodes, pair, by_host=all_nodes or len(nodes) > 1)
        return Outcome.FAILED if any(node.failed for node in nodes) else Outcome.OK

    report, _ = watched(name, work, spec, verbose)
    render.show_outcome(report, as_json)
    return report.outcome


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
