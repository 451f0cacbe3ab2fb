"""`init`: find an environment that has the same Ray on every host."""

import re
from collections.abc import Iterable

from sshcluster.base import quoting, script_output
from sshcluster.base.scripts import Scripts
from sshcluster.cluster.engine.node import Node
from sshcluster.cluster.engine.parallel import connect, on_each
from sshcluster.cluster.run import Run
from sshcluster.remote.login_shell import in_login_shell

_SCRIPTS = Scripts(__file__)
Versions = tuple[str, str]  # of Ray and of Python


def discover(run: Run, ray: str | None) -> dict[str, str]:
    """Each host's command that activates it, which is "" where Ray is on the PATH already.

    It takes the newest that all hosts have, or the one that is asked for. Empty if there is none.
    """
    found = on_each(connect(run.source.listed), "search", _search)
    common = [v for v in found.get(run.head, ()) if all(v in each for each in found.values())]
    common.sort(key=_numbers, reverse=True)
    chosen = next((v for v in common if not ray or f"{v[0]}.".startswith(f"{ray}.")), None)
    if chosen is None:
        return {}
    if others := [each for each in common if each != chosen]:
        message = f"{_named([chosen])} was chosen; every host also has {_named(others)}"
        run.head.warn("ray-version", message, f"To take another: --ray {others[0][0]}")
    return {node.spec.login.host: options[chosen] for node, options in found.items()}


def _search(node: Node) -> dict[Versions, str]:
    node.say("looking for Ray")
    result = node.host.run(in_login_shell(_SCRIPTS.text("find_ray.sh"), {}))
    found: dict[Versions, str] = {}
    for key, value in script_output.records(result.output):
        if key == "ray":
            ray, python, how, folder = value.split(" ", 3)
            found.setdefault((ray, python), _activation(how, folder))
    return found


def _numbers(versions: Versions) -> list[list[int]]:
    return [[int(number) for number in re.findall(r"\d+", each)] for each in versions]


def _named(versions: Iterable[Versions]) -> str:
    return "; ".join(f"Ray {ray} on Python {python}" for ray, python in versions)


def _activation(how: str, folder: str) -> str:
    if how == "path":
        return ""
    if how == "venv":
        return f"source {quoting.quote_path(f'{folder}/bin/activate')}"
    if how == "conda":
        base, _, prefix = folder.partition("\t")
        hook = quoting.quote_path(f"{base}/etc/profile.d/conda.sh")
        return f"source {hook} && conda activate {quoting.quote_path(prefix)}"
    return f'export PATH={quoting.quote_path(f"{folder}/bin")}:"$PATH"'
