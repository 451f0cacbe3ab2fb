"""The head's dashboard: where it listens, its Jobs API, and a tunnel to it."""

import contextlib
import http.client
from dataclasses import dataclass
from typing import Any

from sshcluster import quoting
from sshcluster.commands.context import Run
from sshcluster.config.hosts import join_address
from sshcluster.errors import HostError, not_running
from sshcluster.notes.token import running_token
from sshcluster.probes import source
from sshcluster.probes.processes import Process
from sshcluster.probes.prover import python_of
from sshcluster.remote.command import Sink, StreamedCommand
from sshcluster.remote.shell import Shell, clean_lines
from sshcluster.remote.tunnel import LOOPBACK, Tunnel

DEFAULT_PORT = 8265
_WILDCARDS = {"0.0.0.0": LOOPBACK, "::": "localhost"}


@dataclass(frozen=True)
class Dashboard:
    shell: Shell
    raylet: Process
    host: str
    port: int

    def ask(self, what: str, *arguments: object, stdout: Sink = len) -> Any:
        """Run job_client.py in the raylet's own environment."""
        words = quoting.join([f"http://{join_address(self.host, self.port)}", what, *arguments])
        script = source.bash("raylet_env.sh", self.raylet.pid)
        script += source.python("job_client.py", quoting.quote(python_of(self.raylet)), words)
        said = bytearray()
        StreamedCommand(self.shell, script).run(stdout, said.extend)
        lines = clean_lines(bytes(said))
        if "value" in (answer := source.answer(lines)):
            return answer["value"]
        message, *rest = answer.get("error", "Ray's Jobs API cannot be asked").splitlines()
        fix = "`sshcluster logs --file dashboard.log` shows what Ray says."
        if message.startswith("Ray knows no job"):
            fix = "`sshcluster jobs` lists them; --fetch also knows those from before a restart."
        raise HostError("job", message, fix, (rest if answer else lines)[-6:])


def find_dashboard(run: Run) -> Dashboard:
    seen = run.observer.processes(run.head)
    if not (raylets := seen.raylets):
        raise not_running()
    for process in seen.ours:
        is_dashboard = any(word.endswith("/dashboard/dashboard.py") for word in process.argv[:3])
        if is_dashboard and not {"--disable-frontend", "--minimal"}.intersection(process.argv):
            # It takes the next free port when its own is held.
            wanted = int(process.option("--port") or DEFAULT_PORT)
            listeners = seen.snapshot.listeners_of([process])
            near = [each for each in listeners if 0 <= each.port - wanted <= 50]
            for listener in sorted(near, key=lambda each: (each.port, ":" in each.address)):
                host = _WILDCARDS.get(listener.address, listener.address)
                return Dashboard(run.head.ray_shell(), raylets[0], host, listener.port)
    message = "Ray is running without its dashboard, which also takes the jobs"
    fix = "Install 'ray[default]', drop --include-dashboard=false, and run `sshcluster up`."
    raise HostError("dashboard", message, fix)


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
