"""Tunnels from the operator's machine to a server on the head. They end with the command."""

import contextlib
import http.client

from sshcluster.base.errors import HostError
from sshcluster.cluster.run import Run
from sshcluster.remote.tunnel import LOOPBACK, Tunnel


def open_tunnel(run: Run, port: int | None, usual_port: int, target: tuple[str, int]) -> Tunnel:
    """From `port`; without one, from the usual port or else from any."""
    try:
        tunnel = Tunnel(run.head.host, port or usual_port, target)
    except HostError:
        if port:
            raise
        tunnel = Tunnel(run.head.host, 0, target)
    run.cleanup.callback(tunnel.close)
    return tunnel


def http_status(run: Run, tunnel: Tunnel, path: str) -> int:
    connection = http.client.HTTPConnection(LOOPBACK, tunnel.port, timeout=run.spec.timeouts.probe)
    try:
        with contextlib.closing(connection):
            connection.request("GET", path)
            return connection.getresponse().status
    except (OSError, http.client.HTTPException) as error:
        raise tunnel.leads_nowhere() from error
