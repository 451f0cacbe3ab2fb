"""The state of Ray's temp dir on a node."""

from dataclasses import dataclass

from sshcluster.probes import source
from sshcluster.probes.ray_environment import Environment
from sshcluster.remote.shell import Shell


@dataclass(frozen=True)
class Disk:
    folder: str
    free: int
    size: int
    free_inodes: int | None
    kind: str
    inode: str  # equal, under one kernel, for the very same folder
    blocked: str | None  # what we would need to write, and may not
    blocked_by: str | None


def read_disk(shell: Shell, environment: Environment, folder: str) -> Disk | None:
    answer = source.answer(shell.ask(environment.python_probe("disk.py", folder)).lines)
    return Disk(**answer) if answer else None
