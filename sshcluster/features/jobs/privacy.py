"""Keeps what a job is given, and what it prints, from the other users of its nodes."""

from sshcluster.base.errors import HostError
from sshcluster.cluster.engine.node import Node
from sshcluster.cluster.engine.parallel import on_each
from sshcluster.cluster.facts.session_files import is_private, privacy_script
from sshcluster.cluster.observe import ownership
from sshcluster.cluster.observe.judge import Observation
from sshcluster.cluster.run import Run


def keep_private(run: Run, head: Observation | None = None) -> None:
    """`up` closes Ray's session folders. A Ray that was started otherwise has them open."""

    def sessions(node: Node) -> set[str]:
        return ownership.sessions(run.observer.processes(node).raylets)

    def close(node: Node) -> None:
        if (found := sessions(node)) and (
            result := node.ray_shell().ask(privacy_script(run.spec.identity, found))
        ).status:
            fix = "Check that Ray's temp dir is this user's, and on a local disk, which has ACLs."
            message = "others may read the job's files and output"
            raise HostError("project", message, fix, result.lines[-2:])

    heads = ownership.sessions(head.raylets) if head else sessions(run.head)
    if not all(is_private(run.head.ray_shell(), folder) for folder in heads):
        on_each(run.source.listed, "ship", close, optional=run.source.listed)
