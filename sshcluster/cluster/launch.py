"""What the steps before a start hand to it."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field

from sshcluster.base import paths
from sshcluster.base.model import ClusterSpec, Finding, NodeSpec
from sshcluster.cluster.checks.node_facts import NodeFacts
from sshcluster.cluster.engine.node import Node
from sshcluster.cluster.facts.ray_environment import Environment
from sshcluster.cluster.recipe import StartRecipe
from sshcluster.config import commands
from sshcluster.config.ray_variables import ray_variables


@dataclass(frozen=True)
class RunningHead:
    """What a worker needs in order to join a running head."""

    address: str
    token: str | None = field(repr=False)
    variables: Mapping[str, str] = field(repr=False)  # those of ours that its raylet has


@dataclass(frozen=True)
class Installation:
    """What features have put on the nodes, for the setup commands and Ray to run in."""

    nodes: Sequence[Node]  # those that have it, or can get it
    lacking: Collection[Node] = ()  # those that have yet to get it
    variables: Mapping[str, str] = field(default_factory=dict)
    activation: str = ""  # shell that enters it, given the variables
    python: str = ""  # its interpreter, as a shell word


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
    def ray_address(self) -> str | None:
        """The one that Ray will use, whether it is told to or picks it."""
        return self.address or self.added.get("SSHCLUSTER_ADDRESS")

    @property
    def environment(self) -> Environment | None:
        return self.measured.environment if self.measured else None


def make_recipe(
    cluster: ClusterSpec, node: NodeSpec, added: Mapping[str, str], head_address: str | None
) -> StartRecipe:
    """`added` has flags and variables. The user's own variables overrule ours."""
    flags = flags_in(added)
    variables = ray_variables(cluster, node, head_address)
    variables |= {name: value for name, value in added.items() if name not in flags}
    return StartRecipe(
        identity=cluster.identity,
        host=node.name,
        commands=commands.start_commands(node),
        flags=flags,
        variables={**variables, **node.env},
        hooks=node.start_hooks,
        timeout=cluster.timeouts.start,
    )


def flags_in(added: Mapping[str, str]) -> dict[str, str]:
    return {name: value for name, value in added.items() if name.startswith("--")}
