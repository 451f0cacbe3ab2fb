"""Keeps what a job is given from the other users of its nodes."""

from sshcluster import quoting
from sshcluster.commands.context import Run
from sshcluster.engine.node import Node
from sshcluster.engine.parallel import on_each
from sshcluster.errors import HostError
from sshcluster.observe import ownership
from sshcluster.probes.session_files import UNPACKED, privacy_script


def keep_private(run: Run) -> None:
    """`up` closes the folders that Ray unpacks a job in. A Ray started otherwise has them open."""

    def sessions(node: Node) -> set[str]:
        return ownership.sessions(run.observer.processes(node).raylets)

    def close(node: Node) -> None:
        if (found := sessions(node)) and (
            result := node.ray_shell().ask(privacy_script(found))
        ).status:
            fix = "Check that Ray's temp dir is this user's."
            raise HostError("project", "others may read the job's files", fix, result.lines[-2:])

    folders = [f"{session}/{name}" for session in sessions(run.head) for name in UNPACKED]
    if folders and set(run.head.ray_shell().ask(f"stat -c %a {quoting.join(folders)}").lines) != {
        "700"
    }:
        on_each(run.source.listed, "ship", close, optional=run.source.listed)
