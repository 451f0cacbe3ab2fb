"""`status`: the file against what Ray and the hosts say."""

import contextlib

from sshcluster.checks import auth
from sshcluster.cluster import intent, supply
from sshcluster.cluster.intent import Intent
from sshcluster.cluster.join import NotRunningError, prove
from sshcluster.cluster.node import Node
from sshcluster.cluster.rehearse import read_environment
from sshcluster.cluster.session import ONCE, Session
from sshcluster.cluster.usage import measure_usage, start_sampling
from sshcluster.config.hosts import split_address
from sshcluster.errors import HostError, TransientError
from sshcluster.model import Finding, Outcome, State
from sshcluster.probes.prover import Driver, NoAnswerError, RayNode, python_of

_REPAIR = "`sshcluster up --no-restart` starts what is missing."


def status(session: Session) -> Outcome:
    reached = session.connect(session.nodes, ONCE)
    learn_port(session)
    reached += supply.enter(session) if session.head in reached else []
    samples = start_sampling(session, reached)
    errors: dict[Node, HostError] = {}
    noted: list[Intent] = []
    session.step(
        "status",
        [node for node in reached if node.is_head],
        lambda node: noted.append(intent.read(session, node)),
        ONCE,
    )

    def look(node: Node) -> None:
        node.say("looking")
        try:
            if not node.is_head and not session.head.is_joined:
                raise _without_head(session, node)
            prove(session, node, settled=True)
        except NotRunningError:
            if leftovers := session.processes(node):
                message = "its raylet is gone, but other Ray processes are left"
                raise HostError("join", message, _REPAIR, [*map(str, leftovers)][:6]) from None
            node.update(state=State.STOPPED)
            node.say("stopped")
            taken_out = any(node.name in each.out for each in noted)
            fix = f"`sshcluster restart {node.name}` brings it back." if taken_out else _REPAIR
            errors[node] = HostError(
                "not-running", "it was taken out" if taken_out else "Ray is not running", fix
            )

    session.step("status", [node for node in reached if node.is_head], look, ONCE)
    session.step("status", [node for node in reached if not node.is_head], look, ONCE)
    complete = len(joined_workers(session)) >= session.spec.wanted_workers
    for node, error in errors.items():
        if complete and not node.is_head and session.head.is_joined:
            node.update(state=State.SPARE)
        else:
            session.note(error.finding(node.name, "status"))
    listing: list[RayNode] = []
    drivers: list[Driver] = []

    def ask_ray(_: Node) -> None:
        describe_cluster(session)
        listing.extend(session.prover().nodes(with_use=True))
        drivers.extend(session.prover().jobs())
        session.describe(jobs=tuple(driver.description for driver in drivers))

    session.step("status", [session.head] * (session.head.is_joined), ask_ray, ONCE)
    for node in reached:
        own = [each for each in listing if node.facts and each.address in node.facts.addresses]
        if own and not any(each.alive for each in own) and not node.spec.shares_host:
            node.update(
                death_reason=max(own, key=lambda each: each.generation).death_reason
                or "Ray gives no reason"
            )
    measure_usage(session, samples, listing, drivers)
    return outcome(session)


def _without_head(session: Session, node: Node) -> TransientError:
    if session.raylets(node):
        message = "its raylet runs, but there is no working head to vouch for it"
        return NoAnswerError("ray", message, "Mend the head first.")
    return NotRunningError("join", "", "")


def learn_port(session: Session) -> None:
    """A port that a variable sets is needed to know a Ray that we did not start."""
    if session.ray_port is None and session.head.facts:
        with contextlib.suppress(HostError):
            read_environment(session, session.head, setup_has_run=True)
        if session.ray_port is None:
            message = "the variable in --port cannot be read, so a Ray started by hand is not seen"
            session.note(
                Finding(
                    "head-port",
                    "warning",
                    (session.head.name,),
                    message,
                    "`sshcluster verify` says why.",
                )
            )


def joined_workers(session: Session) -> list[Node]:
    return [node for node in session.workers if node.is_joined]


def outcome(session: Session) -> Outcome:
    count = len(joined_workers(session))
    if not session.head.is_joined or count < session.spec.min_workers:
        return Outcome.FAILED
    return Outcome.OK if count >= session.spec.wanted_workers else Outcome.PARTIAL


def describe_cluster(session: Session) -> None:
    """A last look at Ray's list, and what the user needs in order to connect."""
    head, prover = session.head, session.prover()
    alive = {listed.node_id: listed for listed in prover.nodes() if listed.alive}
    for node in session.nodes:
        if node.is_joined and not alive.pop(node.report.node_id or "", None):
            session.fail(node, HostError("join", "it joined, but Ray has since lost it", _REPAIR))
    known = {a for node in session.nodes if node.facts for a in node.facts.addresses}
    strangers = sorted({listed.address for listed in alive.values()} - known)
    if strangers and all(node.facts for node in session.workers):
        message = "Ray has this node, but the file does not"
        fix = "Add it to worker_ips, or run `ray stop` on it."
        session.note(Finding("unlisted-node", "warning", tuple(strangers), message, fix))
    version, checks_tokens = prover.about()
    if not checks_tokens and session.spec.auth_mode != "disabled":
        session.check(head, [auth.open_cluster(head.name, version)])
    for raylet in session.raylets(head)[:1]:
        address = raylet.option("--gcs-address") or ""
        session.ray_port = split_address(address)[1]
        session.describe(address=address, python=python_of(raylet), ray_version=version)
