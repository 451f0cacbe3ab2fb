"""Carries out a plan, until one look finds all its nodes at work together.

This is the one start sequence: `up`, `restart`, `watch` and the sources all go through it.
"""

import contextlib
import threading
from collections.abc import Collection, Mapping
from concurrent.futures import Future, wait
from functools import partial

from sshcluster.base import threads
from sshcluster.base.errors import HostError, TransientError, as_host_error
from sshcluster.base.model import State
from sshcluster.cluster.engine.node import Node
from sshcluster.cluster.engine.parallel import ONCE, on_each, on_one, with_retries
from sshcluster.cluster.launch import Launch
from sshcluster.cluster.notes import workers as noted_workers
from sshcluster.cluster.notes.lock import ClusterLock
from sshcluster.cluster.observe.judge import Health, Observation, since_proof
from sshcluster.cluster.observe.observer import Depth, Observer
from sshcluster.cluster.plan.actions import Action, Place, Plan
from sshcluster.cluster.reconcile.start import Starter
from sshcluster.cluster.reconcile.stop import Stopping, shut_down, stop_ray
from sshcluster.features.storage.server import serve_storage

Proofs = dict[Node, Observation]

_LOOK_SECONDS = 2
_STARTS_PER_CORE = 2
_SLOW_HEAD_SECONDS = 20  # a worker's `ray start` gives up on it after about 40
_AFTER_STOP = {Place.REMOVED: State.STOPPED, Place.SPARE: State.SPARE, Place.UNFIT: State.FAILED}


def converge(
    observer: Observer,
    lock: ClusterLock,
    plan: Plan[Node],
    launches: Mapping[Node, Launch],
    how: Stopping,
) -> Proofs:
    head = observer.head
    on_one(head, "lock", lock.hold)
    to_start = _stop(observer, plan, how)
    if plan.actions[head] is Action.KEEP:
        kept = {node: plan.seen[node] for node in plan.nodes(Action.KEEP)}
        workers = _Workers(observer, launches, kept)
        workers.start(to_start, plan.seen[head].address)
        on_one(head, "storage", lambda: serve_storage(head.ray_shell(), plan.seen[head]))
        return on_one(head, "prove", workers.finish, ONCE)
    starter = Starter(observer, head, launches[head], launches[head].address)

    def undo(_: Node) -> None:
        if lock.is_held:  # without it, what runs there now is someone else's
            starter.stop()

    def attempt(_: Node) -> Proofs:
        """Workers cannot outlive their head, so their failures go with its attempt."""
        lock.hold()
        workers = _Workers(observer, launches, {})

        def start_early() -> None:
            """Most of the head's start is its dashboard, and a worker needs only its GCS."""
            workers.start(to_start, launches[head].address)

        def on_started() -> None:
            # The head's commands may return before its raylet runs.
            if not workers.working and (address := observer.processes(head).address):
                workers.start(to_start, address)
            if workers.working:
                workers.end_wait_for_head()

        try:
            with as_host_error():  # their attempts must not outlast this one, however it ends
                workers.proofs[head] = proof = starter.attempt(on_started, start_early)
                workers.end_wait_for_head()
                if not workers.working:
                    workers.start(to_start, proof.address)
                serve_storage(head.ray_shell(), proof)
                return workers.finish()
        except HostError:
            workers.cancel(to_start if workers.working else (), lock)
            raise

    return on_each([head], "start", attempt, undo=undo).get(head, {})


def _stop(observer: Observer, plan: Plan[Node], how: Stopping) -> list[Node]:
    """Returns the workers that are ready to be started."""
    head = observer.head

    def stop(node: Node) -> None:
        node.say("stopping Ray")
        # An attempt begins with a look of its own, so an older one will do here.
        stop_ray(observer, node, how, plan.seen[node])

    def retire(node: Node) -> None:
        shut_down(observer, node, how)
        node.record(state=_AFTER_STOP[plan.places[node]])

    if plan.actions[head] is not Action.KEEP:
        # The head first: an autoscaler left by `ray up` would start the workers again.
        observer.close_prover()
        on_one(head, "stop", lambda: stop(head))
    workers = [node for node in plan.nodes(Action.START, Action.RESTART) if node is not head]
    stopping = threads.background(lambda: on_each(workers, "stop", stop))
    unwanted = plan.nodes(Action.STOP)
    retired = on_each(unwanted, "stop", retire, optional=unwanted)
    if plan.actions[head] is Action.KEEP:
        noted_workers.update(head, {node.name for node in retired})
    else:
        noted_workers.write(head, head.cluster.workers)  # no raylet outlives its head for long
    return list(stopping.result())


class _Workers:
    """The workers' attempts, which run beside the head's own."""

    def __init__(self, observer: Observer, launches: Mapping[Node, Launch], kept: Proofs) -> None:
        self.proofs = kept
        self._observer = observer
        self._launches = launches
        self._cancelled = threading.Event()
        self.working: Future[object] | None = None
        self._has_head = threading.Event()  # whose raylet runs, so that they can be proven
        self._head_is_due = threads.Deadline(_SLOW_HEAD_SECONDS)
        self._head_was_slow = False
        if kept:
            self.end_wait_for_head()

    def start(self, nodes: Collection[Node], head_address: str | None) -> None:
        starters = {n: Starter(self._observer, n, self._launches[n], head_address) for n in nodes}

        def attempt(node: Node) -> None:
            is_early = not self._has_head.is_set()
            try:
                if not self._cancelled.is_set():
                    self.proofs[node] = starters[node].attempt(self._wait_for_head)
            except HostError as error:
                may_be_heads_fault = is_early and isinstance(error, TransientError)
                if may_be_heads_fault:
                    self._has_head.wait()
                if self._cancelled.is_set():
                    return
                if not (may_be_heads_fault and self._head_was_slow):
                    raise
                node.retry(error)
                attempt(node)  # at no cost to its own attempts

        # A half-joined node would be handed tasks that never finish, so one that fails is stopped.
        work = partial(on_each, nodes, "start", attempt, undo=lambda node: starters[node].stop())
        self.working = threads.background(partial(work, turn=self._turns(nodes).__getitem__))

    def _turns(self, nodes: Collection[Node]) -> dict[Node, threading.Semaphore]:
        """A raylet gives its agents 15 s to load, which nodes on one crowded machine would miss."""
        machines: dict[str, threading.Semaphore] = {}
        turns = {}
        for node in nodes:
            measured = self._launches[node].measured
            room = threading.Semaphore(_STARTS_PER_CORE * measured.machine.cores if measured else 8)
            turns[node] = machines.setdefault(node.facts.boot or node.name, room)
        return turns

    def end_wait_for_head(self) -> None:
        if not self._has_head.is_set():
            self._head_was_slow = self._head_is_due.passed
            self._has_head.set()

    def _wait_for_head(self) -> None:
        self._has_head.wait()
        if self._cancelled.is_set():
            raise TransientError("start", "the head was lost", "")

    def finish(self) -> Proofs:
        """Raises if the head is lost. A worker lost after its proof gets another attempt."""
        head = self._observer.head
        for tries_left in reversed(range(head.cluster.retry.attempts)):
            assert self.working is not None
            while not wait([self.working], _LOOK_SECONDS).done:
                _raise_if_lost(self._observer.observe(head, Depth.PROCESSES))
            self.working.result()
            seen = last_look(self._observer, self.proofs)
            again = []
            _raise_if_lost(seen[head])
            self.proofs = {node: each for node, each in seen.items() if each.verdict.is_proven}
            for node in (node for node in seen if node not in self.proofs):
                if tries_left and seen[node].health.needs_start and node in self._launches:
                    node.retry(seen[node].error)
                    again.append(node)
                else:
                    node.fail(seen[node].error)
            if not again:
                break
            self.start(again, seen[head].address)
        return self.proofs

    def cancel(self, nodes: Collection[Node], lock: ClusterLock) -> None:
        def stop(node: Node) -> None:
            node.record(state=State.UNKNOWN)
            with contextlib.suppress(HostError):
                stop_ray(self._observer, node, Stopping(head_stays=False))

        self._cancelled.set()
        self.end_wait_for_head()
        # `ray start` would wait for the lost head for minutes.
        while self.working and not wait([self.working], 0.5).done:
            threads.each(nodes, stop)
        threads.each(nodes if lock.is_held else (), stop)
        self._observer.head.reporter.retract(node.name for node in nodes)


def _raise_if_lost(head: Observation) -> None:
    if head.health.needs_start:
        raise TransientError(head.error.check, head.error.message, head.error.fix)


def last_look(observer: Observer, proofs: Proofs) -> Proofs:
    """Ray goes on listing a killed raylet for a while, so the hosts are asked as well.

    While a node is waited for, what was seen of the others grows old, so all are looked at again.
    """
    head = observer.head
    seen = Proofs()

    def look(node: Node) -> None:
        node.begin("prove")
        now = observer.observe(node, Depth.LISTING, seen.get(head))
        seen[node] = since_proof(proofs[node], now)

    def look_at_all() -> None:
        head.say("taking a last look")
        seen.clear()
        look(head)
        threads.each((node for node in proofs if node is not head), look)
        for each in (each for each in seen.values() if each.health is Health.UNKNOWN):
            raise each.error

    def announce(error: HostError, pause: float) -> None:
        next(node for node in seen if seen[node].verdict.error is error).retry(error, pause)

    with contextlib.suppress(HostError):
        with_retries(head.cluster.retry, look_at_all, announce)
    if seen[head].verdict.is_proven:
        head.say("joined")
    return seen
