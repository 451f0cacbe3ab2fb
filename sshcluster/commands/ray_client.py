"""`Cluster.connect`: this Python as a driver, by Ray Client through a tunnel."""

import contextlib
import os
import platform
import tempfile
import time
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from importlib import metadata, util
from pathlib import Path
from typing import Any

from sshcluster.base.certificates import issue
from sshcluster.base.errors import AbortError, HostError
from sshcluster.base.threads import Deadline
from sshcluster.cluster.checks.installation import release
from sshcluster.cluster.engine.node import Node
from sshcluster.cluster.notes.token import running_token
from sshcluster.cluster.observe.judge import Observation
from sshcluster.cluster.run import Run
from sshcluster.cluster.tunnels import open_tunnel
from sshcluster.features.tls import variables as tls
from sshcluster.features.tls.authority import cluster_secret, files_of
from sshcluster.remote.tunnel import LOOPBACK

_SERVER = "ray.util.client.server"
_ATTEMPTS = 4


@dataclass(frozen=True)
class Access:
    address: str
    token: str | None = field(repr=False)
    variables: Mapping[str, str]  # for TLS


def open_access(run: Run) -> Access:
    head = run.head
    seen = run.running_head()
    prover = run.observer.prover()
    (ray, python) = prover.versions().split()
    checks_tokens = prover.about()[1]
    run.observer.close_prover()
    check_versions(ray, python, _own_ray(), platform.python_version())
    variables = _own_certificate(run) if tls.FOR_RAY in seen.variables else {}
    is_users = not variables and seen.raylets[0].env.get("RAY_USE_TLS", "0") != "0"
    if is_users and "RAY_USE_TLS" not in os.environ:
        fix = "Set RAY_USE_TLS and the three RAY_TLS_* files here too, or use `submit`."
        raise HostError("tls", "its Ray uses TLS, and this Python does not", fix)
    tunnel = open_tunnel(run, None, 0, target := _server(run, seen))
    try:
        head.host.link().dial(*target).close()
    except OSError as error:
        raise tunnel.leads_nowhere() from error
    token = running_token(head, seen.raylets[0]) if checks_tokens else None
    return Access(f"ray://{LOOPBACK}:{tunnel.port}", token, variables)


def _own_certificate(run: Run) -> dict[str, str]:
    """Ray reads it from files, which last as long as the connection."""
    folder = run.cleanup.enter_context(tempfile.TemporaryDirectory(prefix="sshcluster-"))
    for name, text in files_of(issue(cluster_secret(run.head), "operator")).items():
        Path(folder, name).write_text(text)
    return tls.for_ray(folder)


def check_versions(ray: str, python: str, own_ray: str | None, own_python: str) -> None:
    install = f"pip install 'ray[client]=={ray}'"
    if release(python) != release(own_python):
        message = f"its Python is {python}, and this one is {own_python}"
        fix = (
            "If `up` sends the packages, set `environment.python` to your version. "
            f"Or use Python {python.rpartition('.')[0]} here, with: {install}"
        )
        raise HostError("python-version", message, fix)
    if own_ray != ray:
        has = f"Ray {own_ray}" if own_ray else "no `ray[client]`"
        raise HostError("ray-version", f"its Ray is {ray}, and this Python has {has}", install)


@contextlib.contextmanager
def connected(head: Node, access: Access, options: dict[str, Any]) -> Iterator[Any]:
    import ray

    variables = {"RAY_AUTH_MODE": "token" if access.token else "disabled", **access.variables}
    with _ray_variables(variables | ({"RAY_AUTH_TOKEN": access.token} if access.token else {})):
        context = _init(head, access.address, options)
        try:
            yield context
        finally:
            ray.shutdown()


def _init(head: Node, address: str, options: dict[str, Any]) -> Any:
    """Ray forks a server for each client, and now and then that dies at once."""
    import ray

    for _ in range(_ATTEMPTS):
        try:
            return ray.init(address, **options)
        except ConnectionError as error:
            ray.shutdown()
            said = str(error).splitlines()
    fix = "Read ray_client_server*.err in the head's /tmp/ray/session_latest/logs."
    head.fail(HostError("ray-client", "Ray Client could not connect", fix, said))
    raise AbortError


def _own_ray() -> str | None:
    with contextlib.suppress(metadata.PackageNotFoundError):
        return metadata.version("ray") if util.find_spec("grpc") else None
    return None


def _server(run: Run, seen: Observation) -> tuple[str, int]:
    """`ray start` does not wait for it to listen."""
    deadline = Deadline(run.spec.timeouts.join)
    while servers := [p for p in seen.ours if _SERVER in p.argv and "--mode=proxy" in p.argv]:
        host = servers[0].option("--host")
        port = int(servers[0].option("--port") or 0)
        if deadline.passed or any(
            each.port == port for each in seen.snapshot.listeners_of(servers)
        ):
            return host if host and host != "0.0.0.0" else LOOPBACK, port
        time.sleep(0.2)
        seen = run.observer.processes(run.head)
    fix = "Install 'ray[default]' on it, see that its port 10001 is free, and run `sshcluster up`."
    raise HostError("ray-client", "its Ray runs without the server for Ray Client", fix)


@contextlib.contextmanager
def _ray_variables(variables: dict[str, str]) -> Iterator[None]:
    """Ray reads these once, and the caller may have imported it already."""
    from ray import _raylet

    def reload() -> None:
        if loader := getattr(_raylet, "AuthenticationTokenLoader", None):
            _raylet.Config.initialize("")
            loader.instance().reset_cache()

    before = {name: os.environ[name] for name in variables if name in os.environ}
    os.environ.update(variables)
    try:
        reload()
        yield
    finally:
        for name in variables:
            os.environ.pop(name, None)
        os.environ.update(before)
        reload()
