"""`up`: connect, set up, check, stop, start, prove."""

import contextlib
from collections.abc import Callable
from dataclasses import dataclass

from sshcluster import quoting
from sshcluster.cluster import roster
from sshcluster.cluster.jobs import confirm_losing_jobs
from sshcluster.cluster.join import prove
from sshcluster.cluster.lock import ClusterLock
from sshcluster.cluster.node import Node
from sshcluster.cluster.preflight import preflight
from sshcluster.cluster.provision import Provisioning, check_sources, provision
from sshcluster.cluster.session import ONCE, Session
from sshcluster.cluster.start import attempt
from sshcluster.cluster.status import describe_cluster, learn_port, outcome
from sshcluster.cluster.stop import plan_stop, stop_ray
from sshcluster.cluster.tokens import share_token
from sshcluster.config import commands
from sshcluster.errors import AbortError, HostError, LinkLostError, UnreachableError
from sshcluster.model import Finding, Outcome, State
from sshcluster.probes.prover import NoAnswerError
from sshcluster.remote import fanout


@dataclass(frozen=True)
class UpOptions:
    yes: bool = False
    no_restart: bool = False
    restart_only: bool = False
    force_setup: bool = False
    all_ray: bool = False
    dry_run: bool = False


def up(session: Session, options: UpOptions) -> Outcome:
    head = session.head
    for finding in (missing := list(check_sources(session.spec))):
        session.note(finding)
    if missing:
        raise AbortError
    wanted = _connect(session)
    lock = ClusterLock(session, "up")
    if not options.dry_run:
        _on_head(session, "lock", lock.hold)
    if options.no_restart:
        _find_healthy(session, wanted)
    head_stays = head.report.state is State.JOINED
    if not (options.yes or head_stays):
        confirm_losing_jobs(session, "Restart the cluster", options.dry_run)
    if not options.dry_run:
        provision(
            session, wanted, Provisioning(options.restart_only, options.force_setup, head_stays)
        )
        _require_enough(session, wanted)
    preflight(session, _sound(wanted), setup_has_run=not options.dry_run)
    _require_enough(session, wanted)
    if options.dry_run:
        return _plan(session, wanted, options)
    share_token(session, _sound(wanted))
    _require_enough(session, wanted)

    _on_head(session, "lock", lock.hold)
    to_start = [node for node in _sound(wanted) if node.report.state is not State.JOINED]
    _stop(session, to_start, head_stays, options.all_ray)
    if head in to_start:
        _start_head(session, lock)
    workers = [node for node in _sound(to_start) if not node.is_head]
    session.step("start", workers, lambda node: attempt(session, node))
    _clear_failed(session, workers)
    _on_head(session, "prove", lambda: describe_cluster(session))
    return outcome(session)


def _sound(nodes: list[Node]) -> list[Node]:
    return [node for node in nodes if not node.failed]


def _on_head(session: Session, step: str, work: Callable[[], object]) -> None:
    """A step without which nothing can go on."""
    if not session.step(step, [session.head], lambda _: work()):
        raise AbortError


def _start_head(session: Session, lock: ClusterLock) -> None:
    def start(head: Node) -> None:
        lock.hold()
        attempt(session, head)

    if not session.step("start", [session.head], start):
        # Without the lock, what runs there now is someone else's.
        _clear_failed(session, [session.head] if lock.is_held else [])
        raise AbortError
    session.head_address = session.head.report.address


def _connect(session: Session) -> list[Node]:
    """The head and up to max_workers workers. A spare host takes the place of one that is off."""
    count = 1 + session.spec.max_workers
    spares = session.nodes[count:]
    with session.optional(spares):
        wanted = session.connect(session.nodes)[:count]
    _require_enough(session, wanted)
    return wanted


def _require_enough(session: Session, wanted: list[Node]) -> None:
    workers, needed = len(_sound(wanted)) - 1, session.spec.min_workers
    if session.head.failed:
        message, fix = (
            "the head is not ready, so nothing was stopped",
            "Mend the above, then run `up` again.",
        )
    elif workers < needed:
        message = f"only {workers} of the {needed} workers needed are ready, so nothing was stopped"
        fix = f"Mend the above, or go on without them: --min-workers {workers}"
    else:
        return
    session.note(Finding("not-started", "error", (), message, fix))
    raise AbortError


def _find_healthy(session: Session, wanted: list[Node]) -> None:
    def look(node: Node) -> None:
        try:
            prove(session, node, settled=True)
        except (LinkLostError, UnreachableError):
            raise  # unknown is not dead
        except HostError as error:
            if isinstance(error, NoAnswerError) and not node.is_head:
                raise
            node.log(f"needs a restart: {error.message}")

    learn_port(session)
    _on_head(session, "status", lambda: look(session.head))
    if session.head.report.state is State.JOINED:
        session.head_address = session.head.report.address
        session.step("status", wanted[1:], look)


def _stop(session: Session, to_start: list[Node], head_stays: bool, all_ray: bool) -> None:
    """Stop what is about to be started, and every worker that is no longer wanted."""

    def stop(node: Node) -> None:
        node.say("stopping Ray")
        stop_ray(session, node, head_stays, all_ray)

    def retire(node: Node) -> None:
        failed = node.failed
        stop(node)
        node.runtime.shut_down()
        listed = node in session.workers
        node.update(state=State.FAILED if failed else State.SPARE if listed else State.STOPPED)

    roster.connect_removed(session)
    if not head_stays:
        # The head first: an autoscaler left by `ray up` would start the workers again.
        session.drop_prover()
        _on_head(session, "stop", lambda: stop(session.head))
    session.step("stop", [node for node in to_start if not node.is_head], stop)
    # A node that failed a check may still be doing good work for a head that stays.
    idle = [
        node
        for node in session.nodes[1:]
        if node.facts
        and node not in to_start
        and node.report.state is not State.JOINED
        and not (node.failed and head_stays)
    ]
    with session.optional(idle):
        session.step("stop", idle, retire)
    roster.remember(session, to_start, head_stays)


def _clear_failed(session: Session, nodes: list[Node]) -> None:
    """A half-joined node would be handed tasks that never finish."""

    def clear(node: Node) -> None:
        with contextlib.suppress(HostError):
            stop_ray(session, node, head_stays=not node.is_head)
        node.update(state=State.FAILED)

    fanout.each([node for node in nodes if node.report.state is State.FAILED], clear)


def _plan(session: Session, wanted: list[Node], options: UpOptions) -> Outcome:
    def plan(node: Node) -> None:
        spec, joined = node.spec, node.report.state is State.JOINED
        lines = [f"copy {mount.source} to {mount.target}" for mount in session.spec.mounts]
        setup = () if options.restart_only else (*spec.initialization, *spec.setup)
        lines += [f"unless done already: {entry}" for entry in setup]
        node.update(plan=tuple(map(quoting.without_tokens, lines)))
        if not joined:
            plan_stop(session, node, options.all_ray)
        starts = [] if joined else commands.start_commands(spec, node.added_flags)
        lines = [f"run: {quoting.without_tokens(command)}" for command in starts]
        node.update(plan=(*node.report.plan, *(lines or ["keep it as it is"])))

    session.step("plan", _sound(wanted), plan, ONCE)
    complete = len(_sound(wanted)) > session.spec.max_workers
    return Outcome.OK if complete else Outcome.PARTIAL
