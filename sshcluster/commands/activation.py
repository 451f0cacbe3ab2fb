"""Where a user's command runs: in the container and environment that the start commands use."""

from dataclasses import dataclass

from sshcluster import quoting
from sshcluster.config import commands
from sshcluster.config.ray_variables import CLUSTER_VARIABLE, ray_variables
from sshcluster.config.rehearsal import rehearsal
from sshcluster.engine.node import Node
from sshcluster.errors import HostError
from sshcluster.observe.rehearse import likely_address
from sshcluster.probes import source
from sshcluster.remote.login_shell import in_login_shell
from sshcluster.remote.shell import Shell


@dataclass(frozen=True)
class Activation:
    shell: Shell
    script: str  # takes on the environment, or fails


def activation(head: Node, node: Node, on_host: bool) -> Activation:
    """`on_host` asks for a plain login shell: no container, and no activation."""
    dump = source.text("dump_environment.sh")
    probe = quoting.armoured(dump + source.text("tell_environment.sh"))
    variables = ray_variables(node.cluster, node.spec, likely_address(head))
    tries = [probe]
    if not on_host:
        tries = [*filter(None, [rehearsal(node.spec.start, probe)]), probe]
        tries = [commands.activated(node.spec, each) for each in tries]
    logins = [in_login_shell(each, variables | dict(node.spec.env)) for each in tries]
    marker = "" if on_host else f"{CLUSTER_VARIABLE}={node.cluster.identity}"
    enter = quoting.join(["enter", node.timeouts.probe, marker or "-", *logins])
    script = "".join([dump, source.text("terminal.sh"), source.text("enter.sh"), enter])
    return Activation(node.host if on_host else node.ray_shell(), script)


def not_activated(output: list[str]) -> HostError:
    fix = "Repair it with `exec --run-env host`, which activates nothing."
    return HostError("environment", "the environment does not activate", fix, output[-6:])
