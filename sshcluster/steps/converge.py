"""Starting the head and the workers, until one look finds them all at work together."""

import contextlib
import threading
from collections.abc import Sequence
from concurrent.futures import Future, wait

from sshcluster import threads
from sshcluster.cluster.join import check_still_running
from sshcluster.cluster.lock import ClusterLock
from sshcluster.cluster.node import Node
from sshcluster.cluster.session import ONCE, Session
from sshcluster.cluster.start import attempt, clear_failed
from sshcluster.cluster.stop import stop_ray
from sshcluster.errors import (
    AbortError,
    HostError,
    LinkLostError,
    UnreachableError,
    containing_bugs,
)
from sshcluster.model import State

_LOOK_SECONDS = 2


def converge(session: Session, lock: ClusterLock, workers: Sequence[Node]) -> None:
    """A head that is joined already is never restarted from here: it may have jobs."""
    head = session.head
    if head.is_joined:
        crew = _Crew(session)
        crew.start(workers)
        session.on_head("prove", crew.see_through, ONCE)
    elif not session.step("start", [head], lambda _: _start_all(session, lock, workers)):
        # Without the lock, what runs there now is someone else's.
        clear_failed(session, [head] if lock.is_held else [])
        raise AbortError


def _start_all(session: Session, lock: ClusterLock, workers: Sequence[Node]) -> None:
    """One attempt of the head. Workers cannot outlive it, so their failures go with it."""
    lock.hold()
    before, crew = session.mark(), _Crew(session)

    def release_crew() -> None:
        for raylet in session.raylets(session.head)[:1]:
            session.head_address = raylet.option("--node_ip_address")
            crew.start(workers)

    try:
        with containing_bugs():  # the crew must not outlast this attempt, however it ends
            attempt(session, session.head, release_crew)
            if not crew.is_started:  # the head's commands returned before its raylet ran
                release_crew()
            crew.see_through()
    except HostError:
        if crew.is_started:
            crew.dismiss(workers)
            session.rewind(before, workers)
            crew.stop(workers if lock.is_held else [])
        raise


class _Crew:
    """The workers' attempts, which run beside the head's own."""

    def __init__(self, session: Session) -> None:
        self._session = session
        self._dismissed = threading.Event()
        self._working: Future[None] | None = None

    @property
    def is_started(self) -> bool:
        return self._working is not None

    def start(self, workers: Sequence[Node]) -> None:
        def work() -> None:
            self._session.step("start", workers, self._attempt)
            clear_failed(self._session, list(workers))

        self._working = threads.background(work)

    def see_through(self) -> None:
        """Raises if the head is lost. A worker lost after its proof gets another attempt."""
        session = self._session
        for tries_left in range(session.spec.retry.attempts - 1, -1, -1):
            while self._working and not wait([self._working], _LOOK_SECONDS).done:
                with contextlib.suppress(LinkLostError, UnreachableError):
                    check_still_running(session, session.head)
            if self._working:
                self._working.result()
            if not (lost := self._last_look()):
                return
            for node, error in lost.items():
                if tries_left:
                    node.say(f"{error.message}; trying again")
                    node.update(attempts=node.report.attempts + 1)
                else:
                    session.fail(node, error)
            self.start(list(lost) if tries_left else [])

    def dismiss(self, workers: Sequence[Node]) -> None:
        """`ray start` would wait for the lost head for minutes."""
        self._dismissed.set()
        while self._working and not wait([self._working], 0.5).done:
            self.stop(workers)

    def stop(self, workers: Sequence[Node]) -> None:
        def stop(node: Node) -> None:
            node.update(state=State.UNKNOWN)
            with contextlib.suppress(HostError):
                stop_ray(self._session, node, head_stays=False)

        threads.each(workers, stop)

    def _attempt(self, node: Node) -> None:
        try:
            if not self._dismissed.is_set():
                attempt(self._session, node)
        except HostError:
            if not self._dismissed.is_set():
                raise

    def _last_look(self) -> dict[Node, HostError]:
        """Ray goes on listing a killed raylet for a while, so the hosts are asked as well."""
        session, lost = self._session, {}
        joined = [node for node in session.nodes if node.is_joined]
        attempts = {node: node.report.attempts for node in joined}

        def look(node: Node) -> None:
            try:
                check_still_running(session, node, in_ray=True)
            except (LinkLostError, UnreachableError):
                raise
            except HostError as error:
                lost[node] = error

        session.head.say("taking a last look")
        session.step("prove", joined, look)
        if session.head.failed:
            raise AbortError
        if error := lost.get(session.head):
            raise error
        # While one was being waited for, what was seen of the others has grown old.
        if not lost and any(
            node.report.attempts > attempts[node] for node in joined if not node.failed
        ):
            return self._last_look()
        session.head.say("joined")
        return lost
