"""`dashboard`: a tunnel to Ray's dashboard on the head."""

from sshcluster.cluster.notes.token import running_token
from sshcluster.cluster.run import Run
from sshcluster.cluster.tunnels import http_status, open_tunnel
from sshcluster.features.jobs.dashboard import DEFAULT_PORT, Dashboard, dashboard_in
from sshcluster.remote.tunnel import Tunnel


def find_dashboard(run: Run) -> Dashboard:
    return dashboard_in(run.running_head(), run.head.ray_shell())


def open_dashboard(
    run: Run, port: int | None, remote_port: int | None
) -> tuple[Tunnel, str | None]:
    """A tunnel through which the dashboard has answered, and the token if it wants one."""
    dashboard = find_dashboard(run)
    tunnel = open_tunnel(run, port, DEFAULT_PORT, (dashboard.host, remote_port or dashboard.port))
    wants_token = http_status(run, tunnel, "/api/version") in (401, 403)
    return tunnel, running_token(run.head, dashboard.raylet) if wants_token else None
