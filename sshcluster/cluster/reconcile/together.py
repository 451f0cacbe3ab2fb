"""Proves that the nodes work together: objects pass between them, and one look finds them all."""

import contextlib
import time
from collections.abc import Sequence

from sshcluster.base import threads
from sshcluster.base.errors import HostError, TransientError, as_host_error
from sshcluster.cluster.checks import network
from sshcluster.cluster.control import Control
from sshcluster.cluster.engine.node import Node
from sshcluster.cluster.feature import NodeTest
from sshcluster.cluster.observe.blocked_ports import blocked_ports
from sshcluster.cluster.observe.judge import REPAIR, SEE_LOGS, Health, Observation, since_proof
from sshcluster.cluster.observe.observer import Depth
from sshcluster.cluster.reconcile.progress import Proofs, Setback, Setbacks, Step, lost

_SUSPICIOUS_SECONDS = 4
_CHECK = "between-workers"


def prove_together(control: Control, proofs: Proofs) -> Setbacks:
    """What keeps these nodes from passing. A lost node comes first: it explains other failures."""
    head = control.head
    trial = _Trial(control, proofs)
    while True:
        began = time.monotonic()
        failed: dict[Node, HostError] = {}
        try:
            with as_host_error():
                failed = trial.exchange()
        except HostError as error:
            failed = {head: error}
        if setbacks := _last_look(control, proofs):
            return setbacks
        failed = failed or trial.explain_silence()
        if head in failed:
            failed = {head: failed[head]}  # the workers' tests may depend on the head
        if failed or trial.is_complete:
            seconds = time.monotonic() - began
            return {node: Setback(error, Step.CONFIRM, seconds) for node, error in failed.items()}


def _last_look(control: Control, proofs: Proofs) -> Setbacks:
    """The one place that asks whether a node has been lost since its proof.

    Ray goes on listing a killed raylet for a while, so the hosts are asked as well.
    """
    head = control.head
    setbacks: Setbacks = {}

    def look(node: Node, heads: Observation | None) -> Observation:
        node.begin("prove")
        began = time.monotonic()
        now = since_proof(proofs[node], control.observer.observe(node, Depth.LISTING, heads))
        if now.health is Health.UNKNOWN:
            setbacks[node] = Setback(now.error, Step.CONFIRM, time.monotonic() - began)
        elif now.health.needs_start:
            setbacks[node] = lost(now)
        elif stopped := control.stopped_services(now):
            error = TransientError(stopped[0].name, f"{stopped[0].title} is not running", REPAIR)
            setbacks[node] = Setback(error, Step.EQUIP)
        return now

    head.say("taking a last look")
    heads = look(head, None)
    if heads.verdict.is_proven:
        threads.each((node for node in proofs if node is not head), lambda node: look(node, heads))
        head.say("joined")
    return setbacks


class _Trial:
    """The transfers between workers, and the features' tests, that have yet to pass."""

    def __init__(self, control: Control, proofs: Proofs) -> None:
        self._observer = control.observer
        listed = {node: seen.verdict.listed for node, seen in proofs.items()}
        self._ids = {node: entry.node_id for node, entry in listed.items() if entry}
        # Each worker's own proof has shown the way from it to the head.
        workers = [node for node in proofs if not (node.is_head or _CHECK in node.waived)]
        self._pairs = list(network.pairs_to_try(workers))
        heads = proofs[control.head]
        self._tests = [test for feature in control.features for test in feature.node_tests(heads)]
        self._untested = [node for node in proofs if self._tests_for(node)]
        self._deadline = threads.Deadline(control.head.timeouts.join)

    @property
    def is_complete(self) -> bool:
        return not (self._pairs or self._untested)

    def exchange(self) -> dict[Node, HostError]:
        """Tries all that is left for a few seconds. Returns the nodes whose test has failed."""
        if self.is_complete:
            return {}
        ids = self._ids
        asked = [ids[node] for node in {*self._untested, *(n for p in self._pairs for n in p)}]
        wanted = [(ids[taker], ids[giver]) for taker, giver in self._pairs]
        sources = [test.source for test in self._tests]
        prover = self._observer.prover()
        passed, problems = prover.exchange(asked, wanted, sources, _SUSPICIOUS_SECONDS)
        failed = {}
        for node in (node for node in self._untested if ids[node] in problems):
            for test, problem in zip(self._tests, problems[ids[node]], strict=True):
                if problem and test.check not in node.waived:
                    failed[node] = test.explain(node, problem)
        self._untested = [node for node in self._untested if ids[node] not in problems]
        self._pairs = [pair for pair in self._pairs if (ids[pair[0]], ids[pair[1]]) not in passed]
        return failed

    def explain_silence(self) -> dict[Node, HostError]:
        """A blocked port is blamed at once, and mere slowness at the end of timeouts.join."""
        failed: dict[Node, HostError] = {}
        for taker, giver in self._pairs:
            if not failed.keys() & {taker, giver}:
                failed |= self._explain_pair(taker, giver)
        if self._deadline.passed:
            late = "its task had not run by the end of timeouts.join"
            for node in self._untested:
                failed.setdefault(node, self._tests_for(node)[0].explain(node, late))
        return failed

    def _explain_pair(self, taker: Node, giver: Node) -> dict[Node, HostError]:
        with contextlib.suppress(HostError):  # the next look tells of a host that does not answer
            if blocked := blocked_ports(taker, giver, self._observer.processes):
                return dict([blocked])
        message = f"an object from {giver.name} had not arrived by the end of timeouts.join"
        fix = f"Check that large packets pass between the two: their MTUs may differ. {SEE_LOGS}"
        return {taker: HostError(_CHECK, message, fix)} if self._deadline.passed else {}

    def _tests_for(self, node: Node) -> Sequence[NodeTest]:
        return [test for test in self._tests if test.check not in node.waived]
