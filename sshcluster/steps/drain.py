"""Lets a worker's tasks finish before it is stopped."""

import contextlib
import time

from sshcluster.engine.node import Node
from sshcluster.errors import TransientError
from sshcluster.observe.observer import Depth, Observer
from sshcluster.threads import Deadline


def drain(observer: Observer, node: Node) -> None:
    """A draining raylet takes no new work, and leaves once it is idle."""
    if (listed := observer.observe(node, Depth.LISTING).verdict.listed) is None:
        return
    node.say("draining")
    # With no answer from Ray, or a Ray that cannot drain, there is nothing to wait for.
    with contextlib.suppress(TransientError):
        prover, deadline = observer.prover(), Deadline(node.timeouts.drain)
        if not prover.drain(listed.node_id):
            return
        while any(each.alive and each.node_id == listed.node_id for each in prover.nodes()):
            if deadline.passed:
                message = f"its work was ended after {deadline.seconds:g} s of draining"
                node.warn("drain", message, "Raise provider.sshcluster.timeouts.drain.")
                return
            time.sleep(0.3)
