"""`status --watch`: the same report again and again, over the same connections."""

import getpass
import sys
import time
from typing import Any

import click

from sshcluster.cli import render
from sshcluster.cli.loading import load_spec
from sshcluster.cluster.session import Session
from sshcluster.cluster.status import status
from sshcluster.events import Operator
from sshcluster.model import Outcome

PAUSE_SECONDS = 1


def live_status(file: str | None, as_json: bool, verbose: int, **overrides: Any) -> Outcome:
    spec = load_spec(file, **overrides)

    ask = getpass.getpass if sys.stdin and sys.stdin.isatty() else None

    def forever(session: Session) -> Outcome:
        while True:
            report = session.report(status(session))
            if sys.stdout.isatty() and not as_json:
                click.clear()
                click.echo(f"{spec.name} at {time.strftime('%H:%M:%S')}; Ctrl-C ends this view\n")
            render.show_report("status", spec, report, None, as_json)
            session.start_afresh()
            time.sleep(PAUSE_SECONDS)

    return Session(spec, Operator(lambda event: None, None, ask)).conclude(forever).outcome
