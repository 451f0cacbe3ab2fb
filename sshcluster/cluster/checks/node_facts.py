"""One node as the checks see it: what was measured there, and what Ray will be told."""

from collections.abc import Mapping
from dataclasses import dataclass, field

from sshcluster.base.model import STORE_RESOURCE, Finding
from sshcluster.cluster.facts.host import HostFacts
from sshcluster.cluster.facts.ray_environment import Environment, Machine


@dataclass(frozen=True)
class NodeFacts:
    name: str
    is_head: bool
    host: HostFacts
    environment: Environment
    added_flags: Mapping[str, str] = field(default_factory=dict)
    resources: Mapping[str, float] = field(default_factory=dict)  # these overrule the flags
    ray_threads: int = 0  # of this cluster's running Ray, which a restart frees
    other_threads: int = 0  # of this user
    engine: str | None = None  # docker or podman, where Ray runs in a container
    auth_mode: str | None = None  # as the cluster file has it

    @property
    def machine(self) -> Machine:
        return self.environment.machine

    @property
    def flags(self) -> dict[str, str]:
        flags = {**self.environment.flags, **self.added_flags}
        if STORE_RESOURCE in self.resources:
            flags["--object-store-memory"] = str(int(self.resources[STORE_RESOURCE]))
        return flags

    def number(self, flag: str) -> int | None:
        value = self.flags.get(flag, "")
        return int(value) if value.isdecimal() else None

    def switch(self, flag: str) -> bool | None:
        value = self.flags.get(flag)
        return None if value is None else is_true(value)

    def stated(self, resource: str) -> int | None:
        """How many CPUs or GPUs Ray is told that it has; None if it is left to look."""
        if resource in self.resources:
            return int(self.resources[resource])
        return self.number(f"--num-{resource.lower()}s")

    @property
    def cpus(self) -> int:
        stated = self.stated("CPU")
        return self.machine.cores if stated is None else stated

    def error(self, check: str, message: str, fix: str) -> Finding:
        return Finding(check, "error", (self.name,), message, fix)

    def warning(self, check: str, message: str, fix: str) -> Finding:
        return Finding(check, "warning", (self.name,), message, fix)


def is_true(text: str) -> bool:
    return text.lower() in ("1", "true", "t", "yes", "y", "on")
