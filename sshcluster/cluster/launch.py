"""What the steps before a start hand to it."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field

from sshcluster.base import paths
from sshcluster.base.model import Finding
from sshcluster.cluster.checks.node_facts import NodeFacts
from sshcluster.cluster.engine.node import Node
from sshcluster.cluster.facts.ray_environment import RAY_DEFAULTS, Environment
from sshcluster.cluster.observe.ownership import START_TAG
from sshcluster.config import commands
from sshcluster.config.ray_variables import ENVIRONMENT_VARIABLE, ray_variables
from sshcluster.remote.login_shell import in_login_shell


@dataclass(frozen=True)
class Head:
    """What a worker needs in order to join a running head."""

    address: str
    token: str | None = field(repr=False)
    environment: str | None = None  # the name of ours that it runs in
    storage: Mapping[str, str] = field(default_factory=dict, repr=False)  # variables


@dataclass(frozen=True)
class Shipped:
    """The environment that the file asks for."""

    name: str = ""  # empty if it asks for none
    lacking: Collection[Node] = ()  # nodes that have yet to get it

    @property
    def variables(self) -> dict[str, str]:
        return {ENVIRONMENT_VARIABLE: self.name} if self.name else {}


@dataclass(frozen=True)
class Launch:
    """What pre-flight measured on a node, and what we add to its `ray start`."""

    measured: NodeFacts | None  # None where its environment could not be seen
    added: Mapping[str, str]  # flags and variables
    address: str | None  # that Ray is told to use, by us or by the start command
    own_ports: Collection[int]  # of this cluster's running Ray
    taken_ports: Collection[int]  # by anyone
    temp_dir: str = paths.RAY_TEMP
    warnings: Sequence[Finding] = ()

    @property
    def environment(self) -> Environment | None:
        return self.measured.environment if self.measured else None


def start_scripts(
    node: Node, launch: Launch, head_address: str | None, more: Mapping[str, str]
) -> list[tuple[str, str]]:
    """Each start command as the user reads it, and the script that runs it."""
    flags = flags_in(launch.added)
    added = {name: value for name, value in launch.added.items() if name not in flags}
    variables = {
        **ray_variables(node.cluster, node.spec, head_address),
        **added,
        **more,
        **node.spec.env,
    }
    tag = f"{START_TAG} {node.name} {node.cluster.identity}"
    entries = commands.start_commands(node.spec, flags)
    return [(each, in_login_shell(each, variables, RAY_DEFAULTS, tag)) for each in entries]


def flags_in(added: Mapping[str, str]) -> dict[str, str]:
    return {name: value for name, value in added.items() if name.startswith("--")}
