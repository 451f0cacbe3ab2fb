"""What Ray would find where the start commands run it."""

import contextlib
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field

from sshcluster.base import quoting, script_output
from sshcluster.base.errors import HostError
from sshcluster.base.scripts import Scripts
from sshcluster.remote.conversation import Conversation
from sshcluster.remote.shell import Shell

_SCRIPTS = Scripts(__file__)


@dataclass(frozen=True)
class Machine:
    """Sizes are in bytes, and a limit is None where there is none."""

    cores: int
    allowed_cores: int
    memory: int
    free_memory: int
    shm: int
    open_files: int | None = None
    open_files_at_login: int = 0
    address_space: int | None = None
    threads: int | None = None
    cgroup_memory: int | None = None
    cpu_quota: float | None = None
    pids: Sequence[int] | None = None  # the tightest cgroup's maximum, and how many are in use
    gpus: int | None = None  # NVIDIA's cards; None without nvidia-smi
    mig_devices: int = 0  # where MIG splits a card: its slices, and the cards that are whole
    gpu_error: str | None = None
    amd_gpus: int = 0


@dataclass(frozen=True)
class Environment:
    python: str
    python_version: str
    ray_version: str | None
    machine: Machine
    is_rays_python: bool = True  # False if a wrapper script hid Ray's Python, and we probed another
    knows_tokens: bool = False
    has_dashboard: bool = True
    token: str | None = field(default=None, repr=False)
    flags: Mapping[str, str] = field(default_factory=dict)  # of `ray start`, expanded
    known_flags: Sequence[str] | None = field(default=None, repr=False)
    resolved: Mapping[str, list[str]] = field(default_factory=dict)  # the names in those flags
    variables: Mapping[str, str] = field(default_factory=dict)
    tls: Mapping[str, str | None] = field(default_factory=dict)  # variable -> its file's fault
    certificate_names: Sequence[str] | None = None  # None without a readable certificate
    installer: str = "pip install"  # shell that installs into this Python, less the packages
    packages: Mapping[str, str] = field(default_factory=dict)  # of SSHCLUSTER_ASKED_PACKAGES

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

    def python_probe(self, name: str, *arguments: object) -> str:
        """Shell that runs a probe with this Python, without the cost of another login shell."""
        libraries = {
            k: v for k, v in self.variables.items() if k in ("LD_LIBRARY_PATH", "PYTHONHOME")
        }
        run = _SCRIPTS.python(name, f"{quoting.quote(self.python)} -S", quoting.join(arguments))
        return f"unset PYTHONHOME\n{quoting.exports(libraries)}{run}"


def probe_command() -> str:
    """A command that takes the `ray` program and the arguments of `ray start`."""
    machine = _SCRIPTS.python("machine.py", '"$python" -S')
    environment = _SCRIPTS.python("inspect_ray.py", '"$python"', '"$@"')
    return quoting.armoured(f"{_SCRIPTS.text('find_python.sh')}({machine}) &&\n{environment}")


@script_output.reading("Ray's environment")
def parse_environment(lines: list[str]) -> Environment | None:
    answer = script_output.answer(lines)
    if not answer or "python" not in answer:
        return None
    return Environment(**{**answer, "machine": Machine(**answer["machine"])})


@dataclass(frozen=True)
class Disk:
    """The state of Ray's temp dir."""

    folder: str
    free: int
    size: int
    free_inodes: int | None
    kind: str
    inode: str  # equal, under one kernel, for the very same folder
    blocked: str | None  # what we would need to write, and may not
    blocked_by: str | None


@script_output.reading("its disk")
def read_disk(shell: Shell, environment: Environment, folder: str) -> Disk | None:
    answer = script_output.answer(shell.ask(environment.python_probe("disk.py", folder)).lines)
    return Disk(**answer) if answer else None


@dataclass(frozen=True)
class Listening:
    ports: Mapping[int, int]  # asked for -> got; they differ for 0, and one that is taken is absent
    address: str | None  # from which this node reaches the peer


@contextlib.contextmanager
def listening(
    shell: Shell, environment: Environment, ports: Iterable[int], greeting: str, peer: str
) -> Iterator[Listening]:
    """Short-lived listeners, in the places where Ray would listen."""
    said: list[str] = []
    script = environment.python_probe("listen.py", greeting, peer, *ports)
    with contextlib.closing(Conversation(shell, script, said.append)) as listener:
        listener.wait_for(lambda: script_output.answer(said), shell.patience)
        if listener.lost:
            raise listener.lost
        answer = script_output.answer(said) or {"ports": [], "address": None}
        yield Listening(dict(answer["ports"]), answer["address"])
        # Ray may want these ports next.
        with contextlib.suppress(HostError):
            listener.send("done")
        listener.ended.wait(shell.silence)
