"""`status --watch`: the same report again and again, over the same connections."""

import getpass
import sys
import time
from typing import Any

import click

from sshcluster.cli import render
from sshcluster.cli.loading import load_spec
from sshcluster.commands.context import Run
from sshcluster.commands.status import status
from sshcluster.events import Operator
from sshcluster.model import Outcome

PAUSE_SECONDS = 1


def live_status(file: str | None, as_json: bool, verbose: int, **overrides: Any) -> Outcome:
    spec = load_spec(file, **overrides)

    ask = getpass.getpass if sys.stdin and sys.stdin.isatty() else None

    def forever(run: Run) -> Outcome:
        while True:
            report = run.reporter.report(status(run))
            if sys.stdout.isatty() and not as_json:
                click.clear()
                click.echo(f"{spec.name} at {time.strftime('%H:%M:%S')}; Ctrl-C ends this view\n")
            render.show_report("status", spec, report, None, as_json)
            run.reporter.reset()
            run.source.close_unlisted()
            time.sleep(PAUSE_SECONDS)

    return Run(spec, Operator(lambda event: None, None, ask)).conclude(forever).outcome
