"""What `up` and `status` end with: how to connect, and the outcome."""

from sshcluster.checks import auth
from sshcluster.cluster.node import Node
from sshcluster.cluster.session import Session
from sshcluster.config.hosts import split_address
from sshcluster.errors import HostError
from sshcluster.model import Finding, Outcome
from sshcluster.probes.prover import python_of

REPAIR = "`sshcluster up --no-restart` starts what is missing."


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
            session.fail(node, HostError("join", "it joined, but Ray has since lost it", REPAIR))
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
