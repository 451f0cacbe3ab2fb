"""`get-head-ip` and `get-worker-ips`."""

from collections.abc import Sequence

from sshcluster.cluster.node import Node
from sshcluster.cluster.session import ONCE, Session
from sshcluster.errors import not_running


def running_addresses(session: Session, nodes: Sequence[Node]) -> list[str]:
    """The address of each of these nodes' raylets, in the file's order."""

    def look(node: Node) -> None:
        session.greet(node)
        for raylet in session.raylets(node):
            node.update(address=raylet.option("--node_ip_address"))
        if node.is_head and not node.report.address:
            raise not_running()
        if node.is_head and node.spec.login.host != session.spec.head_name:
            node.update(address=node.spec.login.host)  # external_head_ip, as in Ray

    session.step("status", nodes, look, ONCE)
    return [node.report.address for node in nodes if node.report.address]
