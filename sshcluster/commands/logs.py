"""`logs`: a node's Ray logs, or all of them in one archive for a bug report."""

import contextlib
import fnmatch
import io
import json
import pprint
import re
import tarfile
import threading
import time
from collections.abc import Iterator, Sequence
from dataclasses import asdict, replace
from typing import BinaryIO

from sshcluster.base import quoting, script_output
from sshcluster.base.errors import AbortError, HostError
from sshcluster.base.scripts import Scripts
from sshcluster.base.secrets import SECRET_NAME, without_secrets
from sshcluster.cluster.engine.node import Node
from sshcluster.cluster.engine.parallel import on_each
from sshcluster.cluster.observe.rehearse import find_temp_dir, likely_address, read_environment
from sshcluster.cluster.run import Run
from sshcluster.commands.verify import verify
from sshcluster.features.jobs.dispatcher.rank import VARIABLES
from sshcluster.features.jobs.project.request import is_worth_hiding
from sshcluster.features.jobs.records import JOBS_FOLDER
from sshcluster.remote.command import StreamedCommand

_SCRIPTS = Scripts(__file__)
DEFAULT_PATTERNS = ("raylet.*", "gcs_server.*")
ARCHIVED_FILES = 120
ARCHIVED_BYTES = 250_000  # of each file


def _folder(run: Run, node: Node) -> str:
    return f"{find_temp_dir(run.observer, node)}/session_latest/logs"


def tail(
    run: Run, node: Node, patterns: Sequence[str], lines: int, follow: bool
) -> StreamedCommand:
    shell = node.ray_shell()
    folder = _folder(run, node)
    listing = shell.run(f"ls -p {quoting.quote(folder)}/ 2>/dev/null").lines
    if not listing:
        raise HostError("logs", f"there are no logs in {folder}", "Ray has not run here.")
    files = [name for name in listing if not name.endswith("/")]
    names = [name for each in patterns or DEFAULT_PATTERNS for name in fnmatch.filter(files, each)]
    if not names:
        named = [name for name in files if not re.search(r"[0-9a-f]{8}", name)]
        fix = f"There are: {', '.join(named)}, and those of the workers."
        raise HostError("logs", f"no log is named {' or '.join(patterns)}", fix)
    words = ["tail", f"--lines={lines}", *(["-F"] if follow else []), "--", *names]
    return StreamedCommand(shell, f"cd {quoting.quote(folder)} && exec {quoting.join(words)}")


def _jobs_variables(run: Run) -> Iterator[str]:
    """A job may have printed what it was given."""
    files = f"~/{JOBS_FOLDER}/*/{VARIABLES}/values.json"
    script = (
        f"""for file in {files}; do [ ! -s "$file" ] || printf '\\0job:%s\\0' "$(<"$file")"; done"""
    )
    shell = run.head.runtime.current()
    for _, text in script_output.records(shell.ask(script).output) if shell else ():
        with contextlib.suppress(ValueError):  # it is being written
            for value in filter(is_worth_hiding, json.loads(text).values()):
                yield from (value, json.dumps(value)[1:-1], repr(value)[1:-1])


def write_archive(run: Run, file: BinaryIO) -> None:
    """A host that fails `verify` is what the archive is for, so that only warns."""
    with contextlib.suppress(AbortError):
        verify(run)
    report = run.reporter.report(run.reporter.outcome)
    run.reporter.soften()
    known = set(run.reporter.secrets)
    for node in run.spec.nodes:
        known |= {v for k, v in node.env.items() if re.search(SECRET_NAME, k, re.I) and len(v) > 3}
    if run.head.is_reached:
        with run.head.tolerating():
            known.update(_jobs_variables(run))
    writing = threading.Lock()

    def add(name: str, text: str) -> None:
        data = without_secrets(text, known).encode(errors="replace")
        entry = tarfile.TarInfo(f"sshcluster-logs/{name}")
        entry.size = len(data)
        entry.mtime = int(time.time())
        with writing:
            archive.addfile(entry, io.BytesIO(data))

    def collect(node: Node) -> None:
        shown = {"host": asdict(node.facts)}
        with node.tolerating():
            if environment := read_environment(node, likely_address(run.head))[0]:
                shown["environment"] = asdict(replace(environment, token=None))
        add(f"{node.name}/facts.txt", pprint.pformat(shown, width=1000))
        node.say("collecting logs")
        folder = _folder(run, node)
        script = _SCRIPTS.bash("collect_logs.sh", folder, ARCHIVED_FILES, ARCHIVED_BYTES)
        name = ""
        for key, value in script_output.records(
            node.ray_shell().run(script, node.timeouts.setup).output
        ):
            if key == "file":
                name = value.replace("..", "_")
            elif key == "text":
                add(f"{node.name}/logs/{name}", value)

    with tarfile.open(fileobj=file, mode="w:gz") as archive:
        add("verify.txt", pprint.pformat(asdict(report), width=1000))
        reached = [node for node in run.source.listed if node.is_reached]
        on_each(reached, "logs", collect, optional=reached)
