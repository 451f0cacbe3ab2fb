"""Getting nodes ready for Ray, in Ray's order: initialization, files, container, setup."""

import contextlib
import hashlib
import os
import tempfile
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from sshcluster.cluster.node import Node
from sshcluster.cluster.records import Record
from sshcluster.cluster.session import Session
from sshcluster.config import commands
from sshcluster.digest import digest
from sshcluster.errors import AbortError, HostError, LinkLostError
from sshcluster.model import ClusterSpec, Finding, Mount
from sshcluster.remote.file_filter import FileFilter
from sshcluster.remote.shell import CommandTimeoutError, Shell
from sshcluster.remote.transfer import Transfer

_FINISHED = "finished"
_HASHED_BYTES = 4_000_000  # a larger file counts as changed when its size or time does


@dataclass(frozen=True)
class Provisioning:
    skip_setup: bool = False
    force_setup: bool = False
    keep_container: bool = False


def check_sources(spec: ClusterSpec) -> Iterator[Finding]:
    for mount in spec.mounts:
        if not os.path.exists(mount.source):
            message = f"{mount.source}, to be copied to {mount.target}, is not on this machine"
            yield Finding("file-mount", "error", (), message, "Correct file_mounts.")


def provision(session: Session, nodes: Sequence[Node], how: Provisioning) -> None:
    head = session.head
    files = _files_digest(session)
    synced: list[Mount] = []

    def viable(among: Sequence[Node]) -> list[Node]:
        return [node for node in among if not node.failed and not head.failed]

    def initialize(node: Node) -> None:
        if not how.skip_setup:
            _run_once(
                session, node, node.host, "initialization", node.spec.initialization, files, how
            )

    def set_up(node: Node) -> None:
        node.runtime.prepare(session.spec.mounts, not how.keep_container, node.say)
        shell = node.runtime.upcoming()
        assert shell is not None
        for mount in synced:
            transfer_to(session, node, shell).send(mount.source, mount.target)
        # A new container is empty, so it is set up even under --restart-only, as in Ray.
        if not how.skip_setup or shell is not node.runtime.current():
            _run_once(session, node, shell, "setup", node.spec.setup, files, how)

    workers = [node for node in nodes if node is not head]
    session.step("initialization", nodes, initialize)
    # The head goes first: on a shared home, the workers then find nothing left to write.
    for group in ([head] * (head in nodes), workers):
        session.step("files", viable(group), lambda node: send_mounts(session, node))
    if not session.spec.synced_files:
        session.step("setup", viable(nodes), set_up)
        return
    session.step("setup", viable([head] * (head in nodes)), set_up)
    with tempfile.TemporaryDirectory(prefix="sshcluster-") as folder:
        session.step(
            "files", viable([head]), lambda _: synced.extend(_fetch_synced(session, folder))
        )
        session.step("setup", viable(workers), set_up)


def _filter(spec: ClusterSpec) -> FileFilter:
    return FileFilter(spec.rsync_exclude, spec.rsync_filter)


def transfer_to(session: Session, node: Node, shell: Shell) -> Transfer:
    copied = 0

    def on_file(name: str) -> None:
        nonlocal copied
        copied += 1
        node.log(f"copied {name}")
        if copied & (copied - 1) == 0:  # 1, 2, 4, 8...: a large tree stays a few lines in a pipe
            node.say(f"copying files ({copied} so far)")

    return Transfer(shell, _filter(session.spec), node.timeouts.setup, on_file)


def send_mounts(session: Session, node: Node) -> None:
    transfer = transfer_to(session, node, node.host)
    for mount in session.spec.mounts:
        landing = node.runtime.landing_path(mount)
        # A single file that is bound into a container has to keep its inode.
        transfer.send(
            mount.source, landing, landing != mount.target and os.path.isfile(mount.source)
        )


def _fetch_synced(session: Session, folder: str) -> list[Mount]:
    head = session.head
    shell = head.runtime.upcoming()
    assert shell is not None
    here = tempfile.mkdtemp(dir=folder)
    copies = [
        Mount(f"{here}/{index}", path) for index, path in enumerate(session.spec.synced_files)
    ]
    return [
        copy for copy in copies if transfer_to(session, head, shell).fetch(copy.target, copy.source)
    ]


def _files_digest(session: Session) -> str:
    spec, parts = session.spec, []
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
        session.note(
            Finding("file-mount", "error", (), message, "Make it readable, or exclude it.")
        )
        raise AbortError from error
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


def still_to_run(marks: list[str], recorded: list[str]) -> int:
    """The index of the first command to run, given each command's mark and the node's record.

    Unfinished setup resumes after what succeeded. Finished setup is redone whole once it changes.
    """
    if recorded[-1:] == [_FINISHED]:
        return len(marks) if recorded[:-1] == marks else 0
    return sum(mark in recorded for mark in marks)  # a mark covers the commands before it too


def _run_once(
    session: Session,
    node: Node,
    shell: Shell,
    kind: str,
    entries: Sequence[str],
    files: str,
    how: Provisioning,
) -> None:
    entries = commands.final_commands(entries)
    if not entries:
        return
    assert node.facts is not None
    place = node.runtime.place if shell is not node.host else ""
    record = Record(shell, kind, session.spec.identity, node.facts.place, node.name, place)
    marks = [digest(files, *entries[: index + 1]) for index in range(len(entries))]
    first = 0 if how.force_setup else still_to_run(marks, record.read())
    if first < len(entries):
        record.write(marks[:first])
    for index in range(first, len(entries)):
        which = f"{kind} command {index + 1} of {len(entries)}"
        node.say(which)
        try:
            result = node.run_entry(
                shell,
                entries[index],
                node.timeouts.setup,
                {"RAY_HEAD_IP": session.likely_head_address},
            )
            if result.status == 0:
                record.write(marks[: index + 1] + [_FINISHED] * (index + 1 == len(entries)))
        except (LinkLostError, CommandTimeoutError) as error:
            # Nobody knows how far it got, so only the user may decide to run it again.
            raise HostError(kind, f"{which}: {error.message}", error.fix, error.output) from error
        if result.status:
            message = f"{which} exited with {result.status}: {entries[index].strip()}"
            raise HostError(
                kind, message, "Correct it; the next `up` goes on from there.", result.lines[-8:]
            )
