"""Where a user's command runs: in the container and environment that the start commands use."""

from dataclasses import dataclass
from posixpath import dirname

from sshcluster import quoting
from sshcluster.cluster import launch
from sshcluster.cluster.node import Node
from sshcluster.cluster.rehearse import read_environment
from sshcluster.cluster.session import Session
from sshcluster.config import commands
from sshcluster.config.rehearsal import rehearsal
from sshcluster.errors import HostError
from sshcluster.observe import ownership
from sshcluster.probes import source
from sshcluster.remote.login_shell import in_login_shell
from sshcluster.remote.shell import Shell


@dataclass(frozen=True)
class Entrance:
    shell: Shell
    script: str  # takes on the environment, or fails


def ray_shell(node: Node) -> Shell:
    if shell := node.runtime.current():
        return shell
    raise HostError("container", "its container is not running", "`sshcluster up` starts it.")


def entrance(session: Session, node: Node, on_host: bool) -> Entrance:
    """`on_host` asks for a plain login shell: no container, and no activation."""
    dump = source.text("dump_environment.sh")
    probe = quoting.armoured(dump + source.text("tell_environment.sh"))
    variables = launch.variables(session.spec, node.spec, session.likely_head_address)
    tries = [probe]
    if not on_host:
        tries = [*filter(None, [rehearsal(node.spec.start, probe)]), probe]
        tries = [commands.activated(node.spec, each) for each in tries]
    logins = [in_login_shell(each, variables | dict(node.spec.env)) for each in tries]
    marker = "" if on_host else f"{ownership.CLUSTER_VARIABLE}={session.spec.identity}"
    enter = quoting.join(["enter", node.timeouts.probe, marker or "-", *logins])
    script = "".join([dump, source.text("terminal.sh"), source.text("enter.sh"), enter])
    return Entrance(node.host if on_host else ray_shell(node), script)


def not_entered(output: list[str]) -> HostError:
    fix = "Repair it with `exec --run-env host`, which activates nothing."
    return HostError("environment", "the environment does not activate", fix, output[-6:])


def temp_dir(session: Session, node: Node) -> str:
    """Ray's, whether or not it is running."""
    for folder in ownership.sessions(session.processes(node)):
        return dirname(folder)
    read_environment(session, node, setup_has_run=True)
    if node.is_head or (node.environment and "--temp-dir" in node.environment.flags):
        return node.environment.temp_dir if node.environment else "/tmp/ray"
    session.greet(session.head)
    return temp_dir(session, session.head)
