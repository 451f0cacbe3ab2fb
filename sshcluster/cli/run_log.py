"""A full log of each run, one file for each host."""

import contextlib
import os
import shutil
import tempfile
import time
from collections.abc import Iterable

from sshcluster.events import Event, Output, Progress
from sshcluster.model import Finding

KEPT_RUNS = 100


class RunLog:
    def __init__(self, command: str) -> None:
        state = os.environ.get("XDG_STATE_HOME") or os.path.expanduser("~/.local/state")
        runs = os.path.join(state, "sshcluster", "logs")
        self.folder: str | None = None
        # A read-only or full home is no reason to refuse `down`.
        with contextlib.suppress(OSError):
            os.makedirs(runs, exist_ok=True)
            self.folder = tempfile.mkdtemp(
                prefix=f"{time.strftime('%Y%m%d-%H%M%S')}-{command}-", dir=runs
            )
            for old in sorted(os.listdir(runs))[:-KEPT_RUNS]:
                shutil.rmtree(os.path.join(runs, old))

    def write(self, event: Event) -> None:
        if self.folder:
            kind = "== " if isinstance(event, Progress) else ""
            # Opened for each line, so that hundreds of hosts do not hold hundreds of files.
            path = os.path.join(self.folder, f"{event.host}.log")
            with (
                contextlib.suppress(OSError),
                open(path, "a", encoding="utf-8", errors="replace") as file,
            ):
                file.write(f"{time.strftime('%H:%M:%S')} {kind}{event.text}\n")

    def write_findings(self, findings: Iterable[Finding]) -> None:
        for finding in findings:
            text = "\n".join(
                [f"{finding.severity}: {finding.message}", *finding.output, f"fix: {finding.fix}"]
            )
            for host in finding.hosts:
                self.write(Output(host, text))
