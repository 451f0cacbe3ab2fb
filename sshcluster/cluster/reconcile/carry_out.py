"""Carries out a plan: stops what has to go, and hands the rest to the loop."""

from collections.abc import Mapping

from sshcluster.base import threads
from sshcluster.base.model import State
from sshcluster.cluster.control import Control
from sshcluster.cluster.engine.node import Node
from sshcluster.cluster.engine.parallel import on_each, on_one
from sshcluster.cluster.launch import Launch
from sshcluster.cluster.notes import workers as noted_workers
from sshcluster.cluster.plan.actions import Action, Place, Plan
from sshcluster.cluster.reconcile.loop import reconcile
from sshcluster.cluster.reconcile.progress import Proofs, Step
from sshcluster.cluster.reconcile.stop import Stopping, shut_down, stop_ray

_AFTER_STOP = {Place.REMOVED: State.STOPPED, Place.SPARE: State.SPARE, Place.UNFIT: State.FAILED}


def carry_out(
    control: Control, plan: Plan[Node], launches: Mapping[Node, Launch], how: Stopping
) -> Proofs:
    on_one(control.head, "lock", control.lock.hold)
    stopped = _stop(control, plan, how)
    kept = {node: plan.seen[node] for node in plan.nodes(Action.KEEP)}
    todo = dict.fromkeys(kept, Step.EQUIP) | dict.fromkeys(stopped, Step.START)
    return reconcile(control, todo, kept, launches)


def _stop(control: Control, plan: Plan[Node], how: Stopping) -> list[Node]:
    """Returns the nodes that are ready to be started."""
    head = control.head

    def stop(node: Node) -> None:
        node.say("stopping Ray")
        # An attempt begins with a look of its own, so an older one will do here.
        stop_ray(control, node, how, plan.seen[node])

    def retire(node: Node) -> None:
        shut_down(control, node, how)
        node.record(state=_AFTER_STOP[plan.places[node]])

    heads = []
    if plan.actions[head] is not Action.KEEP:
        # The head first: an autoscaler left by `ray up` would start the workers again.
        control.observer.close_prover()
        on_one(head, "stop", lambda: stop(head))
        heads = [head]
    workers = [node for node in plan.nodes(Action.START, Action.RESTART) if node is not head]
    stopping = threads.background(lambda: on_each(workers, "stop", stop))
    unwanted = plan.nodes(Action.STOP)
    retired = on_each(unwanted, "stop", retire, optional=unwanted)
    wanted = plan.nodes(Action.KEEP, Action.START, Action.RESTART)
    listed = [node.spec for node in wanted if node.spec in head.cluster.workers]
    with head.tolerating():
        noted_workers.update(head, may_run=listed, stopped={node.name for node in retired})
    return [*heads, *stopping.result()]
