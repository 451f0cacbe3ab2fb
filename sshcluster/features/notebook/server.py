"""`notebook`: JupyterLab on the head, beside its Ray and ended with it, and a tunnel to it."""

import secrets
from functools import partial

from sshcluster.base import quoting
from sshcluster.base.errors import HostError, UnknownError
from sshcluster.base.scripts import Scripts
from sshcluster.cluster.facts.processes import Process
from sshcluster.cluster.facts.raylet import (
    list_packages,
    python_of,
)
from sshcluster.cluster.observe.rehearse import likely_address, read_environment
from sshcluster.cluster.run import Run
from sshcluster.cluster.services import Service
from sshcluster.cluster.tunnels import http_status, open_tunnel
from sshcluster.config.ray_variables import CLUSTER_VARIABLE
from sshcluster.remote.tunnel import LOOPBACK, Tunnel

_SCRIPTS = Scripts(__file__)
DEFAULT_PORT = 8888
_TOKEN = "SSHCLUSTER_NOTEBOOK_TOKEN"
_PRELUDE = """cd || exit
[[ -z $SSHCLUSTER_STORAGE ]] || export RAY_STORAGE=${RAY_STORAGE:-$SSHCLUSTER_STORAGE}
"""


def open_notebook(run: Run, port: int | None) -> tuple[Tunnel, str, bool]:
    """A tunnel through which Jupyter has asked for its token, that token, and whether it is new."""
    head = run.head
    seen = run.running_head()
    service = _jupyter(run, seen.raylets[0])
    if is_new := not service.is_running(seen):
        _require_jupyter(run, seen.raylets[0])
        head.say("starting JupyterLab")
    look = partial(run.observer.processes, head)
    server, remote_port = service.ensure(head.ray_shell(), seen, look, run.spec.timeouts.start)
    if not (token := server.env.get(_TOKEN)):
        raise UnknownError("notebook", "Jupyter's token cannot be read", "Run this again.")
    run.reporter.secrets.add(token)
    tunnel = open_tunnel(run, port, DEFAULT_PORT, (LOOPBACK, remote_port))
    if http_status(run, tunnel, "/api/kernels") not in (401, 403):
        head.ray_shell().ask(f"kill {server.pid}")
        fix = "Remove the identity provider from your Jupyter settings on the head."
        raise HostError("notebook", "Jupyter let us in without its token, so it was ended", fix)
    return tunnel, token, is_new


def _jupyter(run: Run, raylet: Process) -> Service:
    variables = {
        _TOKEN: secrets.token_hex(24),
        "RAY_ADDRESS": raylet.option("--gcs-address") or "",
        CLUSTER_VARIABLE: run.spec.identity,  # a Ray that was started by hand has none
    }
    prelude = _PRELUDE + quoting.exports(variables)
    return Service("notebook", "JupyterLab", _SCRIPTS.text("notebook.py"), prelude=prelude)


def _require_jupyter(run: Run, raylet: Process) -> None:
    installed = list_packages(run.head.ray_shell(), raylet)
    if "jupyterlab" not in installed.get("packages", ["jupyterlab"]):
        raise HostError("notebook", "Ray's environment has no JupyterLab", _how_to_add(run, raylet))


def _how_to_add(run: Run, raylet: Process) -> str:
    if run.spec.environment:
        where = "provider.sshcluster.environment"
        return f"Add `packages: [jupyterlab]` under {where}, and run `sshcluster up`."
    found = read_environment(run.head, likely_address(run.head))[0]
    pip = found.installer if found else f"{quoting.quote(python_of(raylet))} -m pip install"
    return f"sshcluster exec {quoting.quote(f'{pip} jupyterlab')}"
