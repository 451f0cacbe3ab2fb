"""`dashboard` and `notebook`: a tunnel that stays open, and a private file with its token."""

import tempfile
from collections.abc import Callable
from typing import Any, NoReturn

import click

from sshcluster.base import quoting
from sshcluster.base.model import Outcome
from sshcluster.cli.invocation import Invocation
from sshcluster.cli.render import show_json, show_outcome, tell
from sshcluster.cluster.engine.parallel import ONCE, on_one
from sshcluster.cluster.run import Run
from sshcluster.commands.dashboard import open_dashboard
from sshcluster.features.notebook.server import open_notebook
from sshcluster.remote.tunnel import LOOPBACK, Tunnel

Opened = tuple[Tunnel, list[str], dict[str, Any]]  # with the lines to show, and the JSON's fields
_LOG_IN = "Log in with the token that this prints:\n  cat {}"


def keep_dashboard_open(call: Invocation, port: int | None, remote_port: int | None) -> int:
    def open_it(run: Run) -> Opened:
        tunnel, token = open_dashboard(run, port, remote_port)
        url = f"http://{LOOPBACK}:{tunnel.port}"
        variables = {"RAY_ADDRESS": url}
        lines = [f"The dashboard is at {url}, until Ctrl-C."]
        if token:
            file = _private_file(run, token)
            variables |= {"RAY_AUTH_MODE": "token", "RAY_AUTH_TOKEN_PATH": file}
            lines.append(_LOG_IN.format(file))
        exports = quoting.join(f"{name}={value}" for name, value in variables.items())
        lines.append(f"For `ray job`:\n  export {exports}")
        return tunnel, lines, {"url": url, "variables": variables}

    return _keep_open(call, open_it)


def keep_notebook_open(call: Invocation, port: int | None) -> int:
    def open_it(run: Run) -> Opened:
        tunnel, token, is_new = open_notebook(run, port)
        url = f"http://{LOOPBACK}:{tunnel.port}/lab"
        file = _private_file(run, token)
        how = "has started" if is_new else "was running"
        lines = [
            f"JupyterLab {how} on {run.head.name}. It is at {url}",
            _LOG_IN.format(file),
            "Ctrl-C closes the tunnel. Your kernels run on, until `sshcluster down` or `up`.",
        ]
        return tunnel, lines, {"url": url, "token_file": file}

    return _keep_open(call, open_it)


def _private_file(run: Run, token: str) -> str:
    file = tempfile.NamedTemporaryFile("w", prefix="sshcluster-", suffix=".token")  # noqa: SIM115
    run.cleanup.enter_context(file).write(token)
    file.flush()
    return file.name


def _keep_open(call: Invocation, open_it: Callable[[Run], Opened]) -> int:
    is_shown = False

    def work(run: Run) -> NoReturn:
        nonlocal is_shown
        run.source.only([run.head.name])
        tunnel, lines, fields = on_one(run.head, call.name, lambda: open_it(run), ONCE)
        if call.as_json:
            show_json(run.reporter.report(Outcome.OK), **fields)
        else:
            click.echo("\n".join(lines))
        is_shown = True
        tunnel.keep_open(lambda text: tell(f"{run.head.name}: {text}"))

    report = call.run(work, quiet=True)
    if not is_shown:
        show_outcome(report, call.as_json)
    return report.outcome
