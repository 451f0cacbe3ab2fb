"""`status --watch`: the same report again and again, over the same connections."""

import getpass
import sys
import time

import click

from sshcluster.cli import render
from sshcluster.cli.invocation import Invocation
from sshcluster.commands.context import Run
from sshcluster.commands.status import status
from sshcluster.events import Operator
from sshcluster.model import Outcome

PAUSE_SECONDS = 1


def live_status(call: Invocation) -> Outcome:
    spec, as_json = call.spec, call.as_json
    ask = getpass.getpass if sys.stdin and sys.stdin.isatty() else None

    def forever(run: Run) -> Outcome:
        while True:
            report = run.reporter.report(status(run))
            if sys.stdout.isatty() and not as_json:
                click.clear()
                click.echo(f"{spec.name} at {time.strftime('%H:%M:%S')}; Ctrl-C ends this view\n")
            render.show_report("status", spec, report, None, as_json)
            run.reporter.reset()
            run.source.forget_supplied()
            time.sleep(PAUSE_SECONDS)

    return Run(spec, Operator(lambda event: None, None, ask)).conclude(forever).outcome
