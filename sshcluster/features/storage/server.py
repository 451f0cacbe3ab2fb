"""Starts the storage's server beside the head's Ray, with which it is also stopped."""

from sshcluster.base import quoting
from sshcluster.base.errors import TransientError
from sshcluster.base.scripts import Scripts
from sshcluster.cluster.facts.processes import STORAGE_NAME, send_signal
from sshcluster.cluster.facts.raylet import beside_raylet
from sshcluster.cluster.observe.judge import Observation
from sshcluster.config.ray_variables import STORAGE_CLIENT
from sshcluster.remote.shell import Shell

_SCRIPTS = Scripts(__file__)


def serve_storage(shell: Shell, seen: Observation) -> None:
    """It does nothing unless the head should have a server, and has none that works."""
    if not seen.lacks_storage_server:
        return
    send_signal(shell, "KILL", seen.storage_servers, 5)
    words = f"{STORAGE_NAME} {quoting.quote_path(f'~/{STORAGE_CLIENT}')}"
    if (
        result := shell.run(beside_raylet(seen.raylets[0], _SCRIPTS, "storage_server.py", words))
    ).status:
        fix = "Check that its folder is there and its port is free, and run `sshcluster up`."
        raise TransientError(
            "storage", "the storage's server does not start", fix, result.lines[-4:]
        )
