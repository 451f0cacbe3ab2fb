"""The head's dashboard: where it listens, and its Jobs API."""

from dataclasses import dataclass
from typing import Any

from sshcluster.base import quoting, script_output
from sshcluster.base.errors import HostError, not_running
from sshcluster.base.events import ignore
from sshcluster.base.scripts import Scripts
from sshcluster.cluster.facts.processes import Process
from sshcluster.cluster.facts.raylet import beside_raylet
from sshcluster.cluster.observe.judge import Observation
from sshcluster.config.hosts import join_address
from sshcluster.remote.command import Sink, StreamedCommand
from sshcluster.remote.shell import Shell, clean_lines

_SCRIPTS = Scripts(__file__)
DEFAULT_PORT = 8265
_WILDCARDS = {"0.0.0.0": "127.0.0.1", "::": "localhost"}


@dataclass(frozen=True)
class Dashboard:
    shell: Shell
    raylet: Process
    host: str
    port: int

    def ask(self, what: str, *arguments: object, stdout: Sink = ignore) -> Any:
        """Run job_client.py in the raylet's own environment."""
        words = quoting.join([f"http://{join_address(self.host, self.port)}", what, *arguments])
        script = beside_raylet(self.raylet, _SCRIPTS, "job_client.py", words)
        said = bytearray()
        StreamedCommand(self.shell, script).run(stdout, said.extend)
        lines = clean_lines(bytes(said))
        if "value" in (answer := script_output.answer(lines)):
            return answer["value"]
        message, *rest = answer.get("error", "Ray's Jobs API cannot be asked").splitlines()
        fix = "`sshcluster logs --file dashboard.log` shows what Ray says."
        if answer.get("kind") == "LookupError":
            fix = "`sshcluster jobs` lists them; --fetch also knows those from before a restart."
        raise HostError("job", message, fix, (rest if answer else lines)[-6:])


def dashboard_in(seen: Observation, shell: Shell) -> Dashboard:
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
                return Dashboard(shell, raylets[0], host, listener.port)
    message = "Ray is running without its dashboard"
    fix = "Install 'ray[default]', drop --include-dashboard=false, and run `sshcluster up`."
    raise HostError("dashboard", message, fix)
