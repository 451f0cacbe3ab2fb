"""`logs`: a node's Ray logs, or all of them in one archive for a bug report."""

import fnmatch
import io
import pprint
import re
import tarfile
import threading
import time
from collections.abc import Iterable, Sequence
from dataclasses import asdict
from typing import BinaryIO

from sshcluster import quoting
from sshcluster.cluster.node import Node
from sshcluster.cluster.session import ONCE, Session
from sshcluster.cluster.verify import verify
from sshcluster.errors import HostError
from sshcluster.probes import source
from sshcluster.remote.command import StreamedCommand
from sshcluster.work.activation import ray_shell, temp_dir

DEFAULT_PATTERNS = ("raylet.*", "gcs_server.*")
ARCHIVED_FILES = 120
ARCHIVED_BYTES = 250_000  # of each file

_SECRET_WORDS = r"token|secret|passw(?:or)?d|passphrase|credential|apikey"
_SECRET_NAME = rf"(?:{_SECRET_WORDS}|[_-](?:key|pass|pwd)(?![a-z]))\w{{0,30}}"
_SECRETS = [
    rf"""({_SECRET_NAME}\\*["']?[ \t]*[=:][ \t]*)(?:\\*"[^"\n]*"|'[^'\n]*'|[^\s,;&]+)""",
    rf"""(--[\w-]{{0,40}}{_SECRET_NAME}(?: +|["'], *))\S+""",
    r"(\b(?:Bearer|Authorization: Basic) +)\S+",
    r"(://)[^/\s@]+(?=@)",
    r"(-----BEGIN [A-Z ]*PRIVATE KEY-----)[^-]*",
]


def without_secrets(text: str, known: Iterable[str]) -> str:
    for secret in known:
        text = text.replace(secret, "***")
    for pattern in _SECRETS:
        text = re.sub(pattern, r"\1***", text, flags=re.I)
    return text


def _folder(session: Session, node: Node) -> str:
    session.greet(node)
    return f"{temp_dir(session, node)}/session_latest/logs"


def tail(
    session: Session, node: Node, patterns: Sequence[str], lines: int, follow: bool
) -> StreamedCommand:
    shell, folder = ray_shell(node), _folder(session, node)
    listing = shell.run(f"ls -p {quoting.quote(folder)}/ 2>/dev/null", node.timeouts.probe).lines
    if not listing:
        raise HostError("logs", f"there are no logs in {folder}", "Ray has not run here.")
    files = [name for name in listing if not name.endswith("/")]
    names = [name for each in patterns or DEFAULT_PATTERNS for name in fnmatch.filter(files, each)]
    if not names:
        named = [name for name in files if not re.search(r"[0-9a-f]{8}", name)]
        fix = f"There are: {', '.join(named)}, and those of the workers."
        raise HostError("logs", f"no log is named {' or '.join(patterns)}", fix)
    words = ["tail", f"--lines={lines}", *["-F"] * follow, "--", *names]
    return StreamedCommand(shell, f"cd {quoting.quote(folder)} && exec {quoting.join(words)}")


def write_archive(session: Session, file: BinaryIO) -> None:
    """A host that fails `verify` is what the archive is for, so that only warns."""
    with session.optional(session.nodes):
        outcome = verify(session)
    known = set(session.secrets)
    for node in session.spec.nodes:
        known |= {v for k, v in node.env.items() if re.search(_SECRET_NAME, k, re.I) and len(v) > 3}
    writing = threading.Lock()

    def add(name: str, text: str) -> None:
        data = without_secrets(text, known).encode(errors="replace")
        entry = tarfile.TarInfo(f"sshcluster-logs/{name}")
        entry.size, entry.mtime = len(data), int(time.time())
        with writing:
            archive.addfile(entry, io.BytesIO(data))

    def collect(node: Node) -> None:
        facts = {"host": node.facts, "environment": node.environment}
        shown = {name: asdict(each) for name, each in facts.items() if each}
        shown.get("environment", {}).pop("token", None)
        add(f"{node.name}/facts.txt", pprint.pformat(shown, width=1000))
        node.say("collecting logs")
        folder = _folder(session, node)
        script = source.bash("collect_logs.sh", folder, ARCHIVED_FILES, ARCHIVED_BYTES)
        name = ""
        for key, value in source.records(ray_shell(node).run(script, node.timeouts.setup).output):
            if key == "file":
                name = value.replace("..", "_")
            elif key == "text":
                add(f"{node.name}/logs/{name}", value)

    with tarfile.open(fileobj=file, mode="w:gz") as archive:
        add("verify.txt", pprint.pformat(asdict(session.report(outcome)), width=1000))
        with session.optional(session.nodes):
            session.step("logs", [node for node in session.nodes if node.facts], collect, ONCE)
