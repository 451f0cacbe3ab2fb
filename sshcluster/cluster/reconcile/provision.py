"""Getting nodes ready for Ray, in Ray's order: initialization, files, runtime, setup."""

import contextlib
import hashlib
import os
import tempfile
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from sshcluster.base import quoting
from sshcluster.base.digest import digest
from sshcluster.base.errors import AbortError, HostError, LinkLostError
from sshcluster.base.events import ignore
from sshcluster.base.model import ClusterSpec, Finding, Mount
from sshcluster.cluster.engine.node import Node
from sshcluster.cluster.engine.parallel import on_each, on_one
from sshcluster.cluster.launch import Installation
from sshcluster.cluster.notes.setup import SetupProgress
from sshcluster.config import commands
from sshcluster.remote.file_filter import FileFilter
from sshcluster.remote.login_shell import in_login_shell
from sshcluster.remote.shell import CommandTimeoutError, Result, Shell
from sshcluster.remote.transfer import Transfer

_HASHED_BYTES = 4_000_000  # a larger file counts as changed when its size or time does


@dataclass(frozen=True)
class Provisioning:
    skip_setup: bool = False
    force_setup: bool = False
    keep_runtime: bool = False


def missing_sources(spec: ClusterSpec) -> list[Finding]:
    missing = (mount for mount in spec.mounts if not os.path.exists(mount.source))
    messages = (f"{m.source}, to be copied to {m.target}, is not on this machine" for m in missing)
    return [Finding("file-mount", "error", (), text, "Correct file_mounts.") for text in messages]


def provision(
    head: Node,
    nodes: Sequence[Node],
    how: Provisioning,
    head_address: str,
    installed: Installation,
    before_mounts: Callable[[Sequence[Node], Installation], object] = ignore,
) -> list[Node]:
    """Returns the nodes that are set up, or none at all if the head's setup fails."""
    spec = head.cluster
    passed = list(nodes)
    files = _files_digest(spec)
    synced: list[Mount] = []

    def step(name: str, work: Callable[[Node], object], among: Sequence[Node] = nodes) -> None:
        asked = [node for node in passed if node in among]
        failed = set(asked) - set(on_each(asked, name, work))
        passed[:] = [] if head in failed else [node for node in passed if node not in failed]

    def run_once(node: Node, shell: Shell, kind: str, entries: Sequence[str]) -> None:
        if not (entries := commands.final_commands(entries)):
            return
        variables = {"RAY_HEAD_IP": head_address}
        prelude = ""
        inputs = files
        if installed.activation and kind == "setup":
            variables |= installed.variables
            prelude = f"{installed.activation} || exit"
            inputs = files + "".join(installed.variables.values())

        def run(entry: str, timeout: float) -> Result:
            script = in_login_shell(entry, {**variables, **node.spec.env}, prelude)
            node.log(f"$ {quoting.without_tokens(entry)}")
            result = shell.run(script, timeout, node.log)
            node.log(f"[exit {result.status}]")
            return result

        progress = SetupProgress(node, shell, kind, entries, inputs)
        _run_once(node, kind, entries, progress, how.force_setup, run)

    def set_up(node: Node) -> None:
        node.runtime.prepare(spec.mounts, not how.keep_runtime, node.say)
        shell = node.upcoming_shell()
        for mount in synced:
            transfer_to(node, shell).send(mount.source, mount.target)
        # A new runtime is empty, so it is set up even under --restart-only, as in Ray.
        if not how.skip_setup or shell is not node.runtime.current():
            run_once(node, shell, "setup", node.spec.setup)

    if not how.skip_setup:
        name = "initialization"
        step(name, lambda node: run_once(node, node.host, name, node.spec.initialization))
    before_mounts(passed, installed)
    # The head goes first: on a shared home, the workers then find nothing left to write.
    workers = [node for node in nodes if node is not head]
    step("files", send_mounts, [head])
    step("files", send_mounts, workers)
    if not spec.synced_files:
        step("setup", set_up)
        return passed
    step("setup", set_up, [head])
    with tempfile.TemporaryDirectory(prefix="sshcluster-") as folder:
        if passed:
            synced += on_one(head, "files", lambda: _fetch_synced(head, folder))
        step("setup", set_up, workers)
    return passed


def _filter(spec: ClusterSpec) -> FileFilter:
    return FileFilter(spec.rsync_exclude, spec.rsync_filter)


def transfer_to(node: Node, shell: Shell) -> Transfer:
    copied = 0

    def on_file(name: str) -> None:
        nonlocal copied
        copied += 1
        node.log(f"copied {name}")
        if copied & (copied - 1) == 0:  # 1, 2, 4, 8...: a large tree stays a few lines in a pipe
            node.say(f"copying files ({copied} so far)")

    return Transfer(shell, _filter(node.cluster), node.timeouts.setup, on_file)


def send_mounts(node: Node) -> None:
    transfer = transfer_to(node, node.host)
    for mount in node.cluster.mounts:
        landing = node.runtime.landing_path(mount)
        # A single file that is bound into the runtime has to keep its inode.
        in_place = landing != mount.target and os.path.isfile(mount.source)
        transfer.send(mount.source, landing, in_place)


def _fetch_synced(head: Node, folder: str) -> list[Mount]:
    here = tempfile.mkdtemp(dir=folder)
    transfer = transfer_to(head, head.upcoming_shell())
    copies = (Mount(f"{here}/{n}", path) for n, path in enumerate(head.cluster.synced_files))
    return [copy for copy in copies if transfer.fetch(copy.target, copy.source)]


def _files_digest(spec: ClusterSpec) -> str:
    parts = []
    if not any(node.setup or node.initialization for node in spec.nodes):
        return ""
    try:
        for mount in spec.mounts:
            names = _filter(spec).walk(mount.source) if os.path.isdir(mount.source) else [""]
            for name in names:
                path = os.path.join(mount.source, name) if name else os.path.realpath(mount.source)
                with contextlib.suppress(FileNotFoundError):  # gone since it was listed
                    parts += [mount.target, name, _fingerprint(path)]
    except OSError as error:
        message = f"{error.filename} cannot be read: {error.strerror}"
        fix = "Make it readable, or exclude it."
        raise AbortError(Finding("file-mount", "error", (), message, fix)) from error
    return digest(*parts)


def _fingerprint(path: str) -> str:
    if os.path.islink(path):
        return os.readlink(path)
    if not os.path.isfile(path):
        return ""
    about = os.stat(path)
    if about.st_size > _HASHED_BYTES:
        return f"{about.st_size} {about.st_mtime_ns}"
    with open(path, "rb") as file:
        return hashlib.sha256(file.read()).hexdigest()


def _run_once(
    node: Node,
    kind: str,
    entries: Sequence[str],
    progress: SetupProgress,
    force: bool,
    run: Callable[[str, float], Result],
) -> None:
    first = 0 if force else progress.first_to_run()
    if first < len(entries):
        progress.note(first)
    for number, entry in enumerate(entries[first:], first + 1):
        which = f"{kind} command {number} of {len(entries)}"
        node.say(which)
        try:
            result = run(entry, node.timeouts.setup)
            if result.status == 0:
                progress.note(number)
        except (LinkLostError, CommandTimeoutError) as error:
            # Nobody knows how far it got, so only the user may decide to run it again.
            raise HostError(kind, f"{which}: {error.message}", error.fix, error.output) from error
        if result.status:
            message = f"{which} exited with {result.status}: {entry.strip()}"
            fix = "Correct it; the next `up` goes on from there."
            raise HostError(kind, message, fix, result.lines[-8:])
