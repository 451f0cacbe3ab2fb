"""`verify`: pre-flight alone."""

from sshcluster.checks import auth
from sshcluster.cluster.pool.fill import check_queue
from sshcluster.cluster.preflight import preflight
from sshcluster.cluster.provision import check_sources
from sshcluster.cluster.session import ONCE, Session
from sshcluster.model import Outcome, State


def verify(session: Session) -> Outcome:
    missing_files = list(check_sources(session.spec))
    for finding in missing_files:
        session.note(finding)
    wanted = session.nodes[: 1 + session.spec.max_workers]
    for node in session.nodes[len(wanted) :]:
        node.update(state=State.SPARE)
    preflight(session, session.connect(wanted, ONCE), setup_has_run=False, retry=ONCE)
    head = session.head.environment
    if head and head.ray_version and not head.knows_tokens and session.spec.auth_mode != "disabled":
        session.check(session.head, [auth.open_cluster(session.head.name, head.ray_version)])
    check_queue(session)
    return Outcome.FAILED if missing_files or any(node.failed for node in wanted) else Outcome.OK
