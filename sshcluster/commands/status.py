"""`status`: the file against what Ray and the hosts say."""

from sshcluster.cluster import intent
from sshcluster.cluster.intent import Intent
from sshcluster.cluster.join import NotRunningError, prove
from sshcluster.cluster.node import Node
from sshcluster.cluster.pool import supply
from sshcluster.cluster.rehearse import learn_port
from sshcluster.cluster.session import ONCE, Session
from sshcluster.cluster.summary import REPAIR, describe_cluster, joined_workers, outcome
from sshcluster.cluster.usage import measure_usage, start_sampling
from sshcluster.errors import HostError, TransientError
from sshcluster.model import Finding, Outcome, State
from sshcluster.probes.prover import Driver, NoAnswerError, RayNode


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
                raise HostError("join", message, REPAIR, [*map(str, leftovers)][:6]) from None
            node.update(state=State.STOPPED)
            node.say("stopped")
            taken_out = any(node.name in each.out for each in noted)
            fix = f"`sshcluster restart {node.name}` brings it back." if taken_out else REPAIR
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
    pending = tuple(node.name for node in session.workers if node.report.state is State.PENDING)
    if session.spec.pool and session.head.is_joined and outcome(session) is Outcome.FAILED:
        message = f"fewer workers have joined than the {session.spec.min_workers} needed"
        fix = "Pending jobs join by themselves; `sshcluster watch` submits those that are missing."
        session.note(Finding("queue", "error", pending, message, fix, "status"))
    return outcome(session)


def _without_head(session: Session, node: Node) -> TransientError:
    if session.raylets(node):
        message = "its raylet runs, but there is no working head to vouch for it"
        return NoAnswerError("ray", message, "Mend the head first.")
    return NotRunningError("join", "", "")
