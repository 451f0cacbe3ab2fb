"""One attempt at each node's work. Workers start beside their head, and depend on its attempt."""

import contextlib
import threading
import time
from collections.abc import Mapping
from concurrent.futures import Future, wait
from functools import partial

from sshcluster.base import threads
from sshcluster.base.errors import HostError, TransientError, as_host_error
from sshcluster.cluster.control import Control
from sshcluster.cluster.engine.node import Node
from sshcluster.cluster.feature import Joined
from sshcluster.cluster.launch import Launch, make_recipe
from sshcluster.cluster.observe.judge import Observation
from sshcluster.cluster.observe.observer import Depth
from sshcluster.cluster.recipe import StartRecipe
from sshcluster.cluster.reconcile.progress import Proofs, Setback, Setbacks, Step, lost
from sshcluster.cluster.reconcile.start import Starter
from sshcluster.cluster.reconcile.stop import Stopping, stop_ray

_LOOK_SECONDS = 2
_STARTS_PER_CORE = 2
_STARTS_ON_UNMEASURED_MACHINE = 8
_SLOW_HEAD_SECONDS = 20  # a worker's `ray start` gives up on it after about 40


class Round:
    def __init__(
        self,
        control: Control,
        starters: Mapping[Node, Starter],
        launches: Mapping[Node, Launch],
        proofs: Proofs,
    ) -> None:
        self._control = control
        self._observer = control.observer
        self._head = control.head
        self._starters = starters
        self._launches = launches
        self._proofs = dict(proofs)
        self._setbacks: Setbacks = {}
        self._todo: Mapping[Node, Step] = {}
        self._workers: Future[None] | None = None
        self._head_address: str | None = None
        # The workers wait for these two. Both are also set when the head is lost.
        self._head_has_started = threading.Event()
        self._head_is_proven = threading.Event()
        self._head_is_due = threads.Deadline(_SLOW_HEAD_SECONDS)
        self._head_was_slow = False

    def run(self, todo: Mapping[Node, Step]) -> tuple[Proofs, Setbacks]:
        """If the head is lost, it alone has a setback: the workers' failures follow from it."""
        self._todo = {node: step for node, step in todo.items() if step is not Step.CONFIRM}
        head = self._head
        if self._todo.get(head) is not Step.START:
            self._release_workers(self._proofs[head])
        if head in self._todo:
            self._work_on(head, contextlib.nullcontext())
        while not self._is_head_lost and not self._have_workers_ended(_LOOK_SECONDS):
            self._look_at_head()
        if self._setbacks and not self._is_head_lost:
            self._look_at_head()
        if self._is_head_lost:
            self._cancel_workers()
            return self._proofs, {head: self._setbacks[head]}
        return self._proofs, self._setbacks

    def _work_on(self, node: Node, turn: contextlib.AbstractContextManager[object]) -> None:
        step = self._todo[node]
        began = time.monotonic()
        try:
            with as_host_error():
                if step is Step.START:
                    node.begin("start")
                    with turn:
                        began = time.monotonic()
                        self._proofs[node] = self._start(node)
                if node.is_head:
                    self._release_workers(self._proofs[node])
                self._wait_for(self._head_is_proven)
                step = Step.EQUIP
                began = time.monotonic()
                self._equip(node)
        except HostError as error:
            self._setbacks[node] = Setback(error, step, time.monotonic() - began)

    def _start(self, node: Node) -> Observation:
        return self._start_head() if node.is_head else self._start_worker(node)

    def _start_head(self) -> Observation:
        address = self._launches[self._head].address

        def on_listening() -> None:
            """Most of the head's start is its dashboard, and a worker needs only its GCS."""
            self._begin_workers(address)

        def on_started() -> None:
            # The head's commands may return before its raylet runs.
            if not self._workers and (found := self._observer.processes(self._head).address):
                self._begin_workers(found)
            if self._workers:
                self._note_head_started()

        self._control.lock.hold()
        recipe = self._recipe(self._head, address)
        return self._starters[self._head].attempt(recipe, on_started, on_listening)

    def _start_worker(self, node: Node) -> Observation:
        def attempt() -> Observation:
            self._raise_if_head_is_lost()
            recipe = self._recipe(node, self._head_address)
            return self._starters[node].attempt(
                recipe, on_started=lambda: self._wait_for(self._head_has_started)
            )

        is_early = not self._head_has_started.is_set()
        try:
            return attempt()
        except TransientError as error:
            self._wait_for(self._head_has_started)
            if not (is_early and self._head_was_slow):
                raise
            node.retry(error)  # it was the head's fault, so this costs the worker no attempt
            return attempt()

    def _equip(self, node: Node) -> None:
        proof = self._proofs[node]
        services = self._control.services(proof)
        for service in services:
            node.begin(service.name)
            seen = self._observer.processes(node)
            if seen.raylets:  # otherwise the last look will tell that its Ray is lost
                look = partial(self._observer.processes, node)
                service.ensure(node.ray_shell(), seen, look, node.timeouts.start)
        if node in self._launches:
            heads = self._proofs[self._head]
            recipe = self._recipe(node, heads.address)
            joined = Joined(node, proof, heads, recipe, services, self._launches)
            for feature in self._control.features:
                feature.after_join(joined)

    def _recipe(self, node: Node, head_address: str | None) -> StartRecipe:
        return make_recipe(node.cluster, node.spec, self._launches[node].added, head_address)

    def _begin_workers(self, head_address: str | None) -> None:
        if self._workers is None:
            self._head_address = head_address
            turns = self._turns()
            self._workers = threads.background(
                lambda: threads.each(turns, lambda node: self._work_on(node, turns[node]))
            )

    def _turns(self) -> dict[Node, threading.Semaphore]:
        """A raylet gives its agents 15 s to load, which nodes on one crowded machine would miss."""
        machines: dict[str, threading.Semaphore] = {}
        turns = {}
        for node in (node for node in self._todo if not node.is_head):
            measured = self._launches[node].measured if node in self._launches else None
            cores = measured.machine.cores if measured else 0
            room = threading.Semaphore(_STARTS_PER_CORE * cores or _STARTS_ON_UNMEASURED_MACHINE)
            turns[node] = machines.setdefault(node.facts.boot or node.name, room)
        return turns

    def _note_head_started(self) -> None:
        if not self._head_has_started.is_set():
            self._head_was_slow = self._head_is_due.passed
            self._head_has_started.set()

    def _release_workers(self, heads_proof: Observation) -> None:
        self._note_head_started()
        self._head_is_proven.set()
        self._begin_workers(heads_proof.address)

    def _wait_for(self, event: threading.Event) -> None:
        event.wait()
        self._raise_if_head_is_lost()

    @property
    def _is_head_lost(self) -> bool:
        setback = self._setbacks.get(self._head)
        return setback is not None and setback.resume_at is Step.START

    def _raise_if_head_is_lost(self) -> None:
        if self._is_head_lost:
            raise HostError("start", "the head was lost", "")

    def _look_at_head(self) -> None:
        if (seen := self._observer.observe(self._head, Depth.PROCESSES)).health.needs_start:
            self._setbacks[self._head] = lost(seen)

    def _have_workers_ended(self, seconds: float) -> bool:
        if self._workers is None:
            return True
        if has_ended := bool(wait([self._workers], seconds).done):
            self._workers.result()
        return has_ended

    def _cancel_workers(self) -> None:
        def stop(node: Node) -> None:
            with contextlib.suppress(HostError), as_host_error():
                stop_ray(self._control, node, Stopping(head_stays=False))

        self._head_has_started.set()
        self._head_is_proven.set()
        starting = [n for n, step in self._todo.items() if step is Step.START and not n.is_head]
        # `ray start` would wait for the lost head for minutes.
        while not self._have_workers_ended(0.5):
            threads.each(starting, stop)
