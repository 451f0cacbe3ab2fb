"""`dashboard`."""

import tempfile
from typing import NoReturn

import click

from sshcluster import quoting
from sshcluster.cli import render
from sshcluster.cli.loading import load_spec
from sshcluster.cli.runner import watched
from sshcluster.commands.context import Run
from sshcluster.commands.dashboard import open_dashboard
from sshcluster.engine.parallel import ONCE, on_one
from sshcluster.model import Outcome
from sshcluster.remote.tunnel import LOOPBACK


def keep_dashboard_open(
    file: str | None,
    cluster_name: str | None,
    as_json: bool,
    verbose: int,
    port: int | None,
    remote_port: int | None,
) -> int:
    is_shown = False

    def work(run: Run) -> NoReturn:
        nonlocal is_shown
        run.source.only([run.head.name])
        tunnel, token = on_one(
            run.head, "dashboard", lambda: open_dashboard(run, port, remote_port), ONCE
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
                render.show_json(run.reporter.report(Outcome.OK), url=url, variables=variables)
            else:
                click.echo("\n".join([*lines, f"For `ray job`:\n  export {exports}"]))
            is_shown = True
            tunnel.keep_open(lambda text: click.echo(f"{run.head.name}: {text}", err=True))

    report, _ = watched(
        "dashboard", work, load_spec(file, cluster_name=cluster_name), verbose, True
    )
    if not is_shown:
        render.show_outcome(report, as_json)
    return report.outcome
