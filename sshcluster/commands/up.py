"""`up`: connect, set up, check, stop, start, prove."""

import contextlib
from dataclasses import dataclass, replace

from sshcluster import quoting
from sshcluster.checks.head_address import is_own
from sshcluster.cluster import intent, roster
from sshcluster.cluster.converge import converge
from sshcluster.cluster.intent import Intent
from sshcluster.cluster.join import find_healthy
from sshcluster.cluster.lock import ClusterLock
from sshcluster.cluster.node import Node
from sshcluster.cluster.pool import fill
from sshcluster.cluster.preflight import preflight
from sshcluster.cluster.provision import Provisioning, check_sources, provision
from sshcluster.cluster.rehearse import learn_port
from sshcluster.cluster.running_jobs import confirm_losing_jobs
from sshcluster.cluster.session import ONCE, Session, sound
from sshcluster.cluster.stop import plan_stop, retire, stop_ray
from sshcluster.cluster.summary import describe_cluster, outcome
from sshcluster.cluster.tokens import share_token
from sshcluster.config import commands
from sshcluster.errors import AbortError, HostError
from sshcluster.model import Finding, Outcome


@dataclass(frozen=True)
class UpOptions:
    yes: bool = False
    no_restart: bool = False
    restart_only: bool = False
    force_setup: bool = False
    all_ray: bool = False
    dry_run: bool = False
    unattended: bool = False


def up(session: Session, options: UpOptions) -> Outcome:
    for finding in (missing := list(check_sources(session.spec))):
        session.note(finding)
    if missing:
        raise AbortError
    wanted = _connect(session)
    lock = ClusterLock(session, "watch" if options.unattended else "up")
    if not options.dry_run:
        session.on_head("lock", lock.hold)
    if options.unattended:
        wanted = _respect_intent(session, wanted)
    may_keep = options.no_restart or (session.spec.no_restart and not options.restart_only)
    head_stays = may_keep and _seems_healthy(session)
    _require_enough(session, wanted)
    _prepare(session, wanted, options, head_stays)
    if head_stays and find_healthy(session, [session.head]):
        find_healthy(session, sound(wanted[1:]))
    elif head_stays:
        _require_enough(session, wanted)
        head_stays, session.head_address = False, None
        _prepare(session, sound(wanted), replace(options, force_setup=False), head_stays)
    _require_enough(session, wanted)
    if options.dry_run:
        return _plan(session, wanted, options)
    share_token(session, sound(wanted))
    _require_enough(session, wanted)

    session.on_head("lock", lock.hold)
    to_start = [node for node in sound(wanted) if not node.is_joined]
    if not options.unattended:
        session.step("stop", sound(wanted), lambda node: intent.write(session, node, Intent()))
    _stop(session, to_start, head_stays, options.all_ray)
    converge(session, lock, [node for node in sound(to_start) if not node.is_head])
    if not options.unattended:
        fill.fill(session)
    session.on_head("prove", lambda: describe_cluster(session))
    return outcome(session)


def _connect(session: Session) -> list[Node]:
    """The head and up to max_workers workers. A spare host takes the place of one that is off."""
    count = 1 + session.spec.max_workers
    spares = session.nodes[count:]
    with session.optional(spares):
        wanted = session.connect(session.nodes)[:count]
    _require_enough(session, wanted)
    return wanted


def _seems_healthy(session: Session) -> bool:
    """The head's proof follows pre-flight, so that our driver can load meanwhile."""
    head = session.head
    learn_port(session)
    raylet = session.on_head("status", session.working_raylet)
    address = raylet and raylet.option("--node_ip_address")
    assert head.facts is not None
    # Pre-flight would hold an address that the head has lost against the workers.
    if not (address and (is_own(address, head.facts) or find_healthy(session, [head]))):
        return False
    session.head_address = address
    with contextlib.suppress(HostError):  # the proof will meet it again
        session.prover()
    return True


def _prepare(session: Session, wanted: list[Node], options: UpOptions, head_stays: bool) -> None:
    if not (options.yes or head_stays):
        confirm_losing_jobs(session, "Restart the cluster", options.dry_run)
    setup = Provisioning(options.restart_only, options.force_setup, head_stays)
    if not options.dry_run:
        provision(session, wanted, setup)
        _require_enough(session, wanted)
    preflight(session, sound(wanted), setup_has_run=not options.dry_run)
    _require_enough(session, wanted)
    fill.check_queue(session, None if options.dry_run else setup)


def _require_enough(session: Session, wanted: list[Node]) -> None:
    spec = session.spec
    to_come = spec.wanted_workers - spec.max_workers
    workers, needed = len(sound(wanted)) - 1 + to_come, spec.min_workers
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


def _respect_intent(session: Session, wanted: list[Node]) -> list[Node]:
    """A person's `up` brings everything back; one by `watch` leaves out what was taken out."""
    noted: dict[Node, Intent] = {}
    session.step("lock", wanted, lambda node: noted.setdefault(node, intent.read(session, node)))
    if session.head not in noted or any(each.down for each in noted.values()):
        raise AbortError
    return [node for node in wanted if not any(each.excludes(node) for each in noted.values())]


def _stop(session: Session, to_start: list[Node], head_stays: bool, all_ray: bool) -> None:
    """Stop what is about to be started, and every worker that is no longer wanted."""

    def stop(node: Node) -> None:
        node.say("stopping Ray")
        stop_ray(session, node, head_stays, all_ray)

    roster.connect_removed(session)
    if not head_stays:
        # The head first: an autoscaler left by `ray up` would start the workers again.
        session.drop_prover()
        session.on_head("stop", lambda: stop(session.head))
    session.step("stop", [node for node in to_start if not node.is_head], stop)
    # A node that failed a check may still be doing good work for a head that stays.
    idle = [
        node
        for node in session.nodes[1:]
        if node.facts
        and node not in to_start
        and not node.is_joined
        and not (node.failed and head_stays)
    ]
    retire(session, idle, head_stays, all_ray)
    roster.remember(session, head_stays)


def _plan(session: Session, wanted: list[Node], options: UpOptions) -> Outcome:
    def plan(node: Node) -> None:
        spec, joined = node.spec, node.is_joined
        lines = [f"copy {mount.source} to {mount.target}" for mount in session.spec.mounts]
        setup = () if options.restart_only else (*spec.initialization, *spec.setup)
        lines += [f"unless done already: {entry}" for entry in setup]
        node.update(plan=tuple(map(quoting.without_tokens, lines)))
        if not joined:
            plan_stop(session, node, options.all_ray)
        starts = [] if joined else commands.start_commands(spec, node.added_flags)
        lines = [f"run: {quoting.without_tokens(command)}" for command in starts]
        node.update(plan=(*node.report.plan, *(lines or ["keep it as it is"])))

    session.step("plan", sound(wanted), plan, ONCE)
    complete = len(sound(wanted)) > session.spec.max_workers
    return Outcome.OK if complete else Outcome.PARTIAL
