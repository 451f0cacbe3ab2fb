"""`rsync-up` and `rsync-down`. As with rsync, a slash at a folder's end means its contents."""

import os
import posixpath
from collections.abc import Sequence
from dataclasses import replace

from sshcluster.base import quoting
from sshcluster.base.errors import HostError
from sshcluster.base.model import Mount, Outcome
from sshcluster.cluster.engine.node import Node
from sshcluster.cluster.engine.parallel import on_each
from sshcluster.cluster.reconcile.provision import send_mounts, transfer_to
from sshcluster.cluster.run import Run
from sshcluster.remote.file_filter import FileFilter
from sshcluster.remote.transfer import Transfer


def _inside(source: str, target: str) -> str:
    name = posixpath.basename(source)
    return target if name in ("", ".", "..", "~") else posixpath.join(target, name)


def _transfer(node: Node, only: FileFilter) -> Transfer:
    """The file's own excludes hold too."""
    transfer = transfer_to(node, node.ray_shell())
    excludes = [*transfer.filter.excludes, *only.excludes]
    return replace(
        transfer, filter=replace(transfer.filter, excludes=excludes, includes=only.includes)
    )


def upload(run: Run, names: Sequence[str], paths: Mount | None, only: FileFilter) -> Outcome:
    """With no paths, the file's mounts."""

    def send(node: Node) -> None:
        node.connect()
        if paths is None:
            send_mounts(node)
        else:
            is_folder = os.path.isdir(paths.source)
            target = _inside(paths.source, paths.target) if is_folder else paths.target
            _transfer(node, only).send(paths.source, target)
        node.say("copied")

    nodes = run.source.only(names)
    # The head goes first: on a shared home, the workers then find nothing left to write.
    for is_head in (True, False):
        on_each([node for node in nodes if node.is_head is is_head], "files", send)
    return run.reporter.outcome


def download(
    run: Run, names: Sequence[str], paths: Mount | None, by_host: bool, only: FileFilter
) -> Outcome:
    """With no paths, the file's mounts, back to where they came from."""

    def fetch(node: Node) -> None:
        node.connect()
        shell = node.ray_shell()
        pairs = [(mount.target, mount.source) for mount in node.cluster.mounts]
        if paths:
            target = os.path.join(paths.target, node.name, "") if by_host else paths.target
            test = f"test -d {quoting.quote_path(paths.source)}"
            is_folder = not shell.run(test).status
            if is_folder or target.endswith("/") or os.path.isdir(target):
                target = _inside(paths.source, target)
            pairs = [(paths.source, target)]
        for source, target in pairs:
            if not _transfer(node, only).fetch(source, target, not paths):
                raise HostError("file-mount", f"there is no {source}", "Check the path.")
        node.say("copied")

    on_each(run.source.only(names), "files", fetch)
    return run.reporter.outcome
