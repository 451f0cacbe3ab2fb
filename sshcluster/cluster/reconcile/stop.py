"""Ending this cluster's Ray on one node, and seeing that it has ended."""

import contextlib
import time
from collections.abc import Sequence
from dataclasses import dataclass

from sshcluster.base.errors import TransientError
from sshcluster.base.model import State
from sshcluster.base.threads import Deadline
from sshcluster.cluster.control import Control
from sshcluster.cluster.engine.node import Node
from sshcluster.cluster.facts.processes import Process, Snapshot
from sshcluster.cluster.observe import ownership
from sshcluster.cluster.observe.judge import Health, Observation
from sshcluster.cluster.observe.observer import Depth, Observer
from sshcluster.cluster.reconcile.end_ray import end_ray


@dataclass(frozen=True)
class Stopping:
    head_stays: bool
    all_ray: bool = False  # all of this user's, not only this cluster's
    drain: bool = False
    is_pause: bool = False  # what would start Ray again stays, and has been told to wait


def stop_ray(
    control: Control, node: Node, how: Stopping, seen: Observation | None = None
) -> Snapshot:
    """Returns the snapshot in which its processes were gone and their ports free.

    `seen` is a look that has just been taken, and saves one.
    """
    observer = control.observer
    if how.drain:
        _drain(observer, node)
    seen = seen or observer.processes(node)
    for feature in () if how.is_pause else control.features:
        if feature.before_stop(node, seen, how.all_ray):
            seen = observer.processes(node)  # what it has ended may have been starting Ray

    def tell(processes: Sequence[Process]) -> None:
        node.record(state=State.UNKNOWN)
        node.log(f"ending {', '.join(map(str, processes))}")

    claim = observer.claim(node)
    shell = node.runtime.current
    snapshot = end_ray(seen.snapshot, shell, claim, how.head_stays, how.all_ray, tell)
    node.record(state=State.STOPPED, node_id=None, address=None, cpus=None, gpus=None, memory=None)
    return snapshot


def shut_down(control: Control, node: Node, how: Stopping, seen: Observation | None = None) -> None:
    """Stop Ray and what it ran in, and name what goes on running."""
    node.say("stopping Ray")
    observer = control.observer
    snapshot = stop_ray(control, node, how, seen)
    others = ownership.other_clusters(snapshot, observer.claim(node))
    for other in others:
        fix = "If it should go too, use its own file or name, or pass --all-ray."
        node.warn("other-cluster", f"another Ray cluster ({other}) is still running here", fix)
    if not others:
        node.runtime.shut_down()
        if node.is_head and any(each.port == observer.port for each in snapshot.listeners):
            message = f"port {observer.port} is held by something that is not this cluster"
            fix = "`sshcluster verify` names its holder. Another user's Ray is theirs to stop."
            node.warn("other-cluster", message, fix)
    node.say("stopped")


def _drain(observer: Observer, node: Node) -> None:
    """Lets a worker's tasks finish: a draining raylet takes no new work, and leaves once idle."""
    if (seen := observer.observe(node, Depth.LISTING)).health is Health.UNKNOWN:
        node.warn("drain", f"its tasks were not waited for: {seen.error.message}", seen.error.fix)
    if (listed := seen.verdict.listed) is None:
        return
    node.say("draining")
    # With no answer from Ray, or a Ray that cannot drain, there is nothing to wait for.
    with contextlib.suppress(TransientError):
        prover = observer.prover()
        deadline = Deadline(node.timeouts.drain)
        if not prover.drain(listed.node_id, deadline.seconds):
            return
        while any(each.alive and each.node_id == listed.node_id for each in prover.nodes()):
            if deadline.passed:
                message = f"its work was ended after {deadline.seconds:g} s of draining"
                node.warn("drain", message, "Raise provider.sshcluster.timeouts.drain.")
                return
            time.sleep(0.3)
