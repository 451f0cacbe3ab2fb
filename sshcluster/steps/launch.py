"""What the steps before a start hand to it."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field

from sshcluster.checks.subject import Subject
from sshcluster.config.ray_variables import ENVIRONMENT_VARIABLE
from sshcluster.engine.node import Node
from sshcluster.model import Finding
from sshcluster.observe.rehearse import DEFAULT_TEMP_DIR
from sshcluster.probes.ray_environment import Environment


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

    subject: Subject | None  # None where its environment could not be seen
    added: Mapping[str, str]  # flags and variables
    address: str | None  # that Ray is told to use, by us or by the start command
    own_ports: Collection[int]  # of this cluster's running Ray
    taken_ports: Collection[int]  # by anyone
    temp_dir: str = DEFAULT_TEMP_DIR
    warnings: Sequence[Finding] = ()

    @property
    def environment(self) -> Environment | None:
        return self.subject.environment if self.subject else None


def flags_in(added: Mapping[str, str]) -> dict[str, str]:
    return {name: value for name, value in added.items() if name.startswith("--")}
