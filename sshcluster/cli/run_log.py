"""Runs a command with a full log, one file for each host."""

import contextlib
import os
import shutil
import tempfile
import time
from dataclasses import replace

from sshcluster.base.events import Event, Operator, Progress
from sshcluster.base.model import ClusterSpec, Report
from sshcluster.cluster.run import Command, MakeSource, Run
from sshcluster.commands.features import FEATURES

KEPT_RUNS = 100


def run_logged(
    name: str,
    spec: ClusterSpec,
    command: Command,
    operator: Operator,
    source: MakeSource | None = None,
) -> tuple[Report, str | None]:
    """The command's report, and the folder with its logs."""
    folder = _new_folder(name)

    def write(host: str, text: str) -> None:
        if folder:
            # Opened for each line, so that hundreds of hosts do not hold hundreds of files.
            with (
                contextlib.suppress(OSError),
                open(f"{folder}/{host}.log", "a", encoding="utf-8", errors="replace") as file,
            ):
                file.write(f"{time.strftime('%H:%M:%S')} {text}\n")

    def emit(event: Event) -> None:
        write(event.host, f"== {event.text}" if isinstance(event, Progress) else event.text)
        operator.emit(event)

    report = Run(spec, replace(operator, emit=emit), FEATURES, source).conclude(command)
    for finding in report.findings:
        lines = [f"{finding.severity}: {finding.message}", *finding.output, f"fix: {finding.fix}"]
        for host in finding.hosts:
            write(host, "\n".join(lines))
    return report, folder


def _new_folder(name: str) -> str | None:
    state = os.environ.get("XDG_STATE_HOME") or os.path.expanduser("~/.local/state")
    runs = os.path.join(state, "sshcluster", "logs")
    folder = None
    # A read-only or full home is no reason to refuse `down`.
    with contextlib.suppress(OSError):
        os.makedirs(runs, exist_ok=True)
        folder = tempfile.mkdtemp(prefix=f"{time.strftime('%Y%m%d-%H%M%S')}-{name}-", dir=runs)
        for old in sorted(os.listdir(runs))[:-KEPT_RUNS]:
            shutil.rmtree(os.path.join(runs, old))
    return folder
