"""`dashboard`."""

import tempfile
from typing import NoReturn

import click

from sshcluster import quoting
from sshcluster.cli import render
from sshcluster.cli.invocation import Invocation
from sshcluster.commands.context import Run
from sshcluster.commands.dashboard import open_dashboard
from sshcluster.engine.parallel import ONCE, on_one
from sshcluster.model import Outcome
from sshcluster.remote.tunnel import LOOPBACK


def keep_dashboard_open(call: Invocation, port: int | None, remote_port: int | None) -> int:
    is_shown = False

    def work(run: Run) -> NoReturn:
        nonlocal is_shown
        run.source.only([run.head.name])
        tunnel, token = on_one(
            run.head, "dashboard", lambda: open_dashboard(run, port, remote_port), ONCE
        )
        url = f"http://{LOOPBACK}:{tunnel.port}"
        variables, lines = {"RAY_ADDRESS": url}, [f"The dashboard is at {url}, until Ctrl-C."]
        with tempfile.NamedTemporaryFile("w", prefix="sshcluster-", suffix=".token") as file:
            if token:
                file.write(token)
                file.flush()
                variables |= {"RAY_AUTH_MODE": "token", "RAY_AUTH_TOKEN_PATH": file.name}
                lines.append(f"Log in with the token that this prints:\n  cat {file.name}")
            exports = quoting.join(f"{name}={value}" for name, value in variables.items())
            if call.as_json:
                render.show_json(run.reporter.report(Outcome.OK), url=url, variables=variables)
            else:
                click.echo("\n".join([*lines, f"For `ray job`:\n  export {exports}"]))
            is_shown = True
            tunnel.keep_open(lambda text: render.tell(f"{run.head.name}: {text}"))

    report = call.run(work, quiet=True)
    if not is_shown:
        render.show_outcome(report, call.as_json)
    return report.outcome
