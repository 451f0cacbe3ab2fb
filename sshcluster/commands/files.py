"""`rsync-up` and `rsync-down`. As with rsync, a slash at a folder's end means its contents."""

import os
import posixpath
from collections.abc import Sequence

from sshcluster import quoting
from sshcluster.cluster.node import Node
from sshcluster.cluster.provision import send_mounts, transfer_to
from sshcluster.cluster.session import Session
from sshcluster.errors import HostError
from sshcluster.model import Mount
from sshcluster.work.activation import ray_shell


def _inside(source: str, target: str) -> str:
    name = posixpath.basename(source)
    return target if name in ("", ".", "..", "~") else posixpath.join(target, name)


def upload(session: Session, nodes: Sequence[Node], paths: Mount | None) -> None:
    """With no paths, the file's mounts."""

    def send(node: Node) -> None:
        session.greet(node)
        if paths is None:
            send_mounts(session, node)
        else:
            is_folder = os.path.isdir(paths.source)
            target = _inside(paths.source, paths.target) if is_folder else paths.target
            transfer_to(session, node, ray_shell(node)).send(paths.source, target)
        node.say("copied")

    # The head goes first: on a shared home, the workers then find nothing left to write.
    for is_head in (True, False):
        session.step("files", [node for node in nodes if node.is_head is is_head], send)


def download(session: Session, nodes: Sequence[Node], paths: Mount | None, by_host: bool) -> None:
    """With no paths, the file's mounts, back to where they came from."""

    def fetch(node: Node) -> None:
        session.greet(node)
        shell = ray_shell(node)
        pairs = [(mount.target, mount.source) for mount in session.spec.mounts]
        if paths:
            target = os.path.join(paths.target, node.name, "") if by_host else paths.target
            test = f"test -d {quoting.quote_path(paths.source)}"
            is_folder = not shell.run(test, node.timeouts.probe).status
            if is_folder or target.endswith("/") or os.path.isdir(target):
                target = _inside(paths.source, target)
            pairs = [(paths.source, target)]
        for source, target in pairs:
            if not transfer_to(session, node, shell).fetch(source, target, not paths):
                raise HostError("file-mount", f"there is no {source}", "Check the path.")
        node.say("copied")

    session.step("files", nodes, fetch)
