"""What Ray would find where the start commands run it."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace

from sshcluster import quoting
from sshcluster.probes import source


@dataclass(frozen=True)
class Environment:
    python: str
    python_version: str
    ray_version: str | None
    is_rays: bool = True
    knows_tokens: bool = False
    token: str | None = field(default=None, repr=False)
    flags: Mapping[str, str] = field(default_factory=dict)  # of `ray start`, expanded
    resolved: Mapping[str, list[str]] = field(default_factory=dict)  # the names in those flags
    variables: Mapping[str, str] = field(default_factory=dict)

    def without_ray(self) -> "Environment":
        """For a login shell's Python, which need not be the one that a wrapper script gives Ray."""
        return replace(self, is_rays=False, ray_version=None)

    @property
    def address(self) -> str | None:
        """Where a worker would look for the head."""
        return self.flags.get("--address", self.variables.get("RAY_ADDRESS"))

    @property
    def picks_own_token(self) -> bool:
        return any(name in self.variables for name in ("RAY_AUTH_TOKEN", "RAY_AUTH_TOKEN_PATH"))

    @property
    def temp_dir(self) -> str:
        base = self.variables.get("RAY_TMPDIR") or self.variables.get("TMPDIR") or "/tmp"
        return self.flags.get("--temp-dir") or f"{base}/ray"


def probe_command() -> str:
    """A command that takes the `ray` program and the arguments of `ray start`."""
    script = source.text("find_python.sh") + source.python("environment.py", '"$python"', '"$@"')
    return quoting.armoured(script)


def parse_environment(lines: list[str]) -> Environment | None:
    answer = source.answer(lines)
    return Environment(**answer) if answer else None
