"""`get-head-ip` and `get-worker-ips`."""

from sshcluster.base.errors import not_running
from sshcluster.cluster.engine.node import Node
from sshcluster.cluster.engine.parallel import ONCE, on_each
from sshcluster.cluster.run import Run


def running_addresses(run: Run, of_workers: bool) -> list[str]:
    """The address of the head's raylet, or of each worker's in the file's order."""
    wanted = run.spec.workers if of_workers else [run.spec.head]
    nodes = run.source.only([node.name for node in wanted])

    def look(node: Node) -> str | None:
        address = run.observer.processes(node).address
        if node.is_head and not address:
            raise not_running()
        if node.is_head and node.spec.login.host != run.spec.head_name:
            address = node.spec.login.host  # external_head_ip, as in Ray
        node.record(address=address)
        return address

    nodes += run.source.unlisted_workers() if of_workers else []
    return list(filter(None, on_each(nodes, "status", look, ONCE).values()))
