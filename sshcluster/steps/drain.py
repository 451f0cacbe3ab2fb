"""Lets a worker's tasks finish before it is stopped."""

import contextlib
import time

from sshcluster.cluster.join import match_listing
from sshcluster.cluster.node import Node
from sshcluster.cluster.session import Session
from sshcluster.errors import TransientError
from sshcluster.model import Finding
from sshcluster.observe import ownership
from sshcluster.threads import Deadline


def drain(session: Session, node: Node) -> None:
    """A draining raylet takes no new work, and leaves once it is idle."""
    # With no answer from Ray, or a Ray that cannot drain, there is nothing to wait for.
    with contextlib.suppress(TransientError):
        snapshot, ours = session.observe(node)
        for raylet in (each for each in ownership.raylets(ours) if not each.frozen):
            for listed in match_listing(snapshot, raylet, session.prover().nodes())[0]:
                node.say("draining")
                if session.prover().drain(listed.node_id):
                    _wait(session, node, listed.node_id)


def _wait(session: Session, node: Node, node_id: str) -> None:
    deadline = Deadline(node.timeouts.drain)
    while any(each.alive and each.node_id == node_id for each in session.prover().nodes()):
        if deadline.passed:
            message = f"it still had work after {deadline.seconds:g} s of draining, which was ended"
            fix = "Raise provider.sshcluster.timeouts.drain to wait longer."
            session.note(Finding("drain", "warning", (node.name,), message, fix, "drain"))
            return
        time.sleep(0.3)
