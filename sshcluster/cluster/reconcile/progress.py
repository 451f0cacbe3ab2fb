"""Where a node stands in the reconcile loop."""

from dataclasses import dataclass
from enum import Enum

from sshcluster.base.errors import HostError, TransientError
from sshcluster.cluster.engine.node import Node
from sshcluster.cluster.observe.judge import Observation


class Step(Enum):
    """A node goes through these in order."""

    START = "stop what is left of its Ray, start it, and run a task there"
    EQUIP = "start its services, and let the features add theirs"
    CONFIRM = "be seen at work together with the others"


@dataclass(frozen=True)
class Setback:
    error: HostError
    resume_at: Step
    seconds: float = 0  # that the failed attempt took


def lost(seen: Observation) -> Setback:
    """For a node that had joined, and is now seen not to work. A new start may well mend that."""
    cause = seen.error
    return Setback(TransientError(cause.check, cause.message, cause.fix, cause.output), Step.START)


Proofs = dict[Node, Observation]
Setbacks = dict[Node, Setback]
