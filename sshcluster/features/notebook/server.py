"""`notebook`: JupyterLab on the head, beside its Ray and ended with it, and a tunnel to it."""

import secrets
import time

from sshcluster.base import quoting
from sshcluster.base.errors import HostError, UnknownError, not_running
from sshcluster.base.scripts import Scripts
from sshcluster.base.threads import Deadline
from sshcluster.cluster.facts.processes import NOTEBOOK_NAME, Process
from sshcluster.cluster.facts.raylet import (
    list_packages,
    python_of,
    take_environment,
)
from sshcluster.cluster.observe.judge import Observation
from sshcluster.cluster.observe.rehearse import likely_address, read_environment
from sshcluster.cluster.run import Run
from sshcluster.commands.dashboard import http_status, open_tunnel
from sshcluster.config.ray_variables import CLUSTER_VARIABLE
from sshcluster.remote.tunnel import LOOPBACK, Tunnel

_SCRIPTS = Scripts(__file__)
DEFAULT_PORT = 8888
_TOKEN = "SSHCLUSTER_NOTEBOOK_TOKEN"
_LOG = "~/.local/state/sshcluster/notebook.log"
_START = """\
cd && mkdir -p .local/state/sshcluster && (umask 077 && : >{log}) || exit
[[ -z $SSHCLUSTER_STORAGE ]] || export RAY_STORAGE=${{RAY_STORAGE:-$SSHCLUSTER_STORAGE}}
set -m
({server}) </dev/null >>{log} 2>&1 &
disown
"""


def open_notebook(run: Run, port: int | None) -> tuple[Tunnel, str, bool]:
    """A tunnel through which Jupyter has asked for its token, that token, and whether it is new."""
    head = run.head
    if not (seen := run.observer.processes(head)).raylets:
        raise not_running()
    if is_new := not _servers(seen):
        _start(run, seen.raylets[0])
    server, remote_port = _wait_for_it(run)
    told = head.ray_shell().ask(f"grep -z ^{_TOKEN}= /proc/{server.pid}/environ").output
    if not (token := told.decode(errors="replace").strip("\0").partition(f"{_TOKEN}=")[2]):
        raise UnknownError("notebook", "Jupyter's token cannot be read", "Run this again.")
    run.reporter.secrets.add(token)
    tunnel = open_tunnel(run, port, DEFAULT_PORT, (LOOPBACK, remote_port))
    if http_status(run, tunnel, "/api/kernels") not in (401, 403):
        head.ray_shell().ask(f"kill {server.pid}")
        fix = "Remove the identity provider from your Jupyter settings on the head."
        raise HostError("notebook", "Jupyter let us in without its token, so it was ended", fix)
    return tunnel, token, is_new


def _servers(seen: Observation) -> list[Process]:
    return [process for process in seen.ours if process.argv[3:4] == (NOTEBOOK_NAME,)]


def _start(run: Run, raylet: Process) -> None:
    head = run.head
    shell = run.head.ray_shell()
    installed = list_packages(shell, raylet)
    if "jupyterlab" not in installed.get("packages", ["jupyterlab"]):
        raise HostError("notebook", "Ray's environment has no JupyterLab", _how_to_add(run, raylet))
    head.say("starting JupyterLab")
    variables = {_TOKEN: secrets.token_hex(24), "RAY_ADDRESS": raylet.option("--gcs-address") or ""}
    variables[CLUSTER_VARIABLE] = run.spec.identity  # a Ray that was started by hand has none
    server = _SCRIPTS.python("notebook.py", quoting.quote(python_of(raylet)), NOTEBOOK_NAME)
    script = take_environment(raylet) + quoting.exports(variables)
    if (result := shell.run(script + _START.format(server=server, log=_LOG))).status:
        fix = "Make room in the home folder, and check its permissions."
        raise HostError("notebook", f"{_LOG} cannot be written", fix, result.lines[-3:])


def _how_to_add(run: Run, raylet: Process) -> str:
    if run.spec.environment:
        where = "provider.sshcluster.environment"
        return f"Add `packages: [jupyterlab]` under {where}, and run `sshcluster up`."
    found = read_environment(run.head, likely_address(run.head))[0]
    pip = found.installer if found else f"{quoting.quote(python_of(raylet))} -m pip install"
    return f"sshcluster exec {quoting.quote(f'{pip} jupyterlab')}"


def _wait_for_it(run: Run) -> tuple[Process, int]:
    """The server, and its port. It takes the next free one when its own is held."""
    deadline = Deadline(run.spec.timeouts.start)
    settling = Deadline(2)
    while not deadline.passed:
        seen = run.observer.processes(run.head)
        for server in (servers := _servers(seen)):
            for listener in seen.snapshot.listeners_of([server]):
                return server, listener.port
        if settling.passed and not servers:
            break
        time.sleep(0.3)
    said = run.head.ray_shell().ask(f"tail -n 6 {_LOG}").lines
    raise HostError("notebook", "JupyterLab does not start", f"Read {_LOG} on the head.", said)
