"""`init`: find an environment that has the same Ray on every host."""

from collections import Counter

from sshcluster import quoting
from sshcluster.cluster.node import Node
from sshcluster.cluster.session import ONCE, Session
from sshcluster.errors import HostError
from sshcluster.model import Outcome, State
from sshcluster.probes import source
from sshcluster.remote.login_shell import in_login_shell

Versions = tuple[str, str]  # of Ray and of Python


def discover(session: Session, activations: dict[str, str]) -> Outcome:
    """Fills `activations` with each host's command; "" where Ray is on the PATH already."""
    found: dict[str, dict[Versions, str]] = {}

    def search(node: Node) -> None:
        node.say("looking for Ray")
        result = node.host.run(in_login_shell(source.text("find_ray.sh"), {}), node.timeouts.probe)
        found[node.name] = {}
        for key, value in source.records(result.output):
            if key == "ray":
                ray, python, how, folder = value.split(" ", 3)
                found[node.name].setdefault((ray, python), _activation(how, folder))
        if not found[node.name]:
            fix = (
                "Write USER@HOST if another user has it, or install it there: "
                "python3 -m venv ~/ray-env && ~/ray-env/bin/pip install 'ray[default]'"
            )
            raise HostError("ray-missing", "no environment with Ray was found", fix)

    searched = session.step("search", session.connect(session.nodes, ONCE), search, ONCE)
    if session.head not in searched:
        return Outcome.FAILED
    hosts_with = Counter(versions for options in found.values() for versions in options)
    ray, python = versions = max(
        found[session.head.name], key=lambda versions: hosts_with[versions]
    )
    for node in searched:
        if versions in found[node.name]:
            activations[node.name] = found[node.name][versions]
            node.update(state=State.READY)
        else:
            has = "; ".join(f"Ray {r} on Python {p}" for r, p in found[node.name])
            message = f"the head has Ray {ray} on Python {python}, and this host only {has}"
            session.fail(
                node, HostError("ray-version", message, "Install the head's versions here.")
            )
    return Outcome.FAILED if any(node.failed for node in session.nodes) else Outcome.OK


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
