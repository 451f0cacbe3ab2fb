"""The one loop. It goes round until a single look finds all its nodes at work together.

Each round, every node that has work left gets one attempt at it. A round in which none fails ends
with the proof that the nodes work together. A failure, wherever it shows, says at which step that
node resumes, and counts against that node's `retry.attempts` and `retry.deadline`.
"""

import contextlib
import time
from collections import defaultdict
from collections.abc import Collection, Mapping

from sshcluster.base import threads
from sshcluster.base.errors import HostError, as_host_error
from sshcluster.base.model import RetryPolicy, State
from sshcluster.cluster.control import Control
from sshcluster.cluster.engine.node import Node
from sshcluster.cluster.engine.retries import Retries
from sshcluster.cluster.launch import Launch
from sshcluster.cluster.reconcile.progress import Proofs, Setback, Step
from sshcluster.cluster.reconcile.round import Round
from sshcluster.cluster.reconcile.start import Starter
from sshcluster.cluster.reconcile.stop import Stopping, stop_ray
from sshcluster.cluster.reconcile.together import prove_together


def reconcile(
    control: Control,
    todo: Mapping[Node, Step],
    proofs: Proofs,
    launches: Mapping[Node, Launch],
    policy: RetryPolicy | None = None,
) -> Proofs:
    """Returns the proofs of the nodes that passed: none, unless the head is among them.

    `proofs` has the nodes that already run. Only a node with a launch is ever started, and a head
    that already runs never is: that would end its jobs without a question.
    """
    head = control.head
    startable = [node for node in launches if not (node is head and head in proofs)]
    starters = {node: Starter(control, node, launches[node]) for node in startable}
    retries = defaultdict[Node, Retries](lambda: Retries(policy or head.cluster.retry))
    workers = [node for node in {**proofs, **todo} if node is not head]
    while True:
        proofs, setbacks = Round(control, starters, launches, proofs).run(todo)
        setbacks = setbacks or prove_together(control, proofs)
        if not setbacks:
            return proofs

        todo = {}
        if head in setbacks and head in starters and setbacks[head].resume_at is Step.START:
            # Workers cannot outlive their head. They start again with it, at no cost to them.
            _stop(control, workers)
            todo = dict.fromkeys(workers, Step.START)
            proofs = {}
            setbacks = {head: setbacks[head]}

        pauses = [0.0]
        given_up = {}
        for node, setback in setbacks.items():
            can_resume = setback.resume_at is not Step.START or node in starters
            pause = retries[node].pause_after(setback.error, setback.seconds)
            if can_resume and pause is not None:
                node.retry(setback.error, pause)
                todo[node] = setback.resume_at
                pauses.append(pause)
            else:
                given_up[node] = setback

        _give_up(control, given_up, starters)
        if head in given_up:
            _doubt_workers(proofs, given_up[head])
            return {}
        workers = [node for node in workers if node not in given_up]
        proofs = {
            node: proof
            for node, proof in proofs.items()
            if node not in given_up and todo.get(node) is not Step.START
        }
        time.sleep(max(pauses))


def confirm(control: Control, proofs: Proofs, policy: RetryPolicy | None = None) -> Proofs:
    """Of these proofs, the ones that hold together. No Ray is stopped or started."""
    return reconcile(control, {}, proofs, {}, policy) if control.head in proofs else {}


def _give_up(control: Control, setbacks: Mapping[Node, Setback], ours: Collection[Node]) -> None:
    """A half-joined node would be handed tasks that never finish, so it is stopped."""
    broken = [
        node
        for node, setback in setbacks.items()
        if node in ours and setback.resume_at is Step.START and not setback.error.is_unknown
    ]
    _stop(control, broken, head_stays=True)
    for node, setback in setbacks.items():
        node.fail(setback.error)


def _doubt_workers(proofs: Proofs, heads: Setback) -> None:
    """With the head lost or silent, nothing vouches for them any more."""
    if heads.resume_at is Step.START or heads.error.is_unknown:
        for node in (node for node in proofs if not node.is_head):
            node.record(state=State.UNKNOWN)


def _stop(control: Control, nodes: Collection[Node], head_stays: bool = False) -> None:
    def stop(node: Node) -> None:
        node.record(state=State.UNKNOWN)
        with contextlib.suppress(HostError), as_host_error():
            stop_ray(control, node, Stopping(head_stays and not node.is_head))

    if control.lock.is_held:  # without it, what runs there now is someone else's
        threads.each(nodes, stop)
