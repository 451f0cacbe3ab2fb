"""`dashboard`: a tunnel to the head's."""

import contextlib
import http.client

from sshcluster.commands.context import Run
from sshcluster.errors import HostError, not_running
from sshcluster.notes.token import running_token
from sshcluster.observe.dashboard import DEFAULT_PORT, Dashboard, dashboard_in
from sshcluster.remote.tunnel import LOOPBACK, Tunnel


def find_dashboard(run: Run) -> Dashboard:
    if not (seen := run.observer.processes(run.head)).raylets:
        raise not_running()
    return dashboard_in(seen, run.head.ray_shell())


def open_dashboard(
    run: Run, port: int | None, remote_port: int | None
) -> tuple[Tunnel, str | None]:
    """A tunnel through which the dashboard has answered, and the token if it wants one."""
    dashboard, shell = find_dashboard(run), run.head.host
    target = (dashboard.host, remote_port or dashboard.port)
    try:
        tunnel = Tunnel(shell, port or DEFAULT_PORT, target)
    except HostError:
        if port:
            raise
        tunnel = Tunnel(shell, 0, target)
    run.cleanup.callback(tunnel.close)
    connection = http.client.HTTPConnection(LOOPBACK, tunnel.port, timeout=run.spec.timeouts.probe)
    try:
        with contextlib.closing(connection):
            connection.request("GET", "/api/version")
            wants_token = connection.getresponse().status in (401, 403)
    except (OSError, http.client.HTTPException) as error:
        message = f"nothing answers on its port {target[1]} through the tunnel"
        raise HostError("tunnel", message, "Its sshd needs AllowTcpForwarding yes.") from error
    return tunnel, running_token(run.head, dashboard.raylet) if wants_token else None
