"""`dashboard`, and the tunnels to the head that it shares with `notebook` and `connect`."""

import contextlib
import http.client

from sshcluster.base.errors import HostError, not_running
from sshcluster.cluster.notes.token import running_token
from sshcluster.cluster.run import Run
from sshcluster.features.jobs.dashboard import DEFAULT_PORT, Dashboard, dashboard_in
from sshcluster.remote.tunnel import LOOPBACK, Tunnel


def find_dashboard(run: Run) -> Dashboard:
    if not (seen := run.observer.processes(run.head)).raylets:
        raise not_running()
    return dashboard_in(seen, run.head.ray_shell())


def open_dashboard(
    run: Run, port: int | None, remote_port: int | None
) -> tuple[Tunnel, str | None]:
    """A tunnel through which the dashboard has answered, and the token if it wants one."""
    dashboard = find_dashboard(run)
    tunnel = open_tunnel(run, port, DEFAULT_PORT, (dashboard.host, remote_port or dashboard.port))
    wants_token = http_status(run, tunnel, "/api/version") in (401, 403)
    return tunnel, running_token(run.head, dashboard.raylet) if wants_token else None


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
