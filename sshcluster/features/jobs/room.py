"""How much room the head has for jobs' folders."""

from dataclasses import dataclass

from sshcluster.base import script_output
from sshcluster.features.jobs.records import JOBS_FOLDER
from sshcluster.remote.shell import Shell

# What is kept free for running jobs, their records and Ray: this much, or a small disk's share.
_SPARE_BYTES = 1e9
_SPARE_INODES = 10_000
_SPARE_SHARE = 0.05
_SCRIPT = rf"""cd ~/{JOBS_FOLDER} 2>/dev/null || cd
stat -f --printf '\0block:%S\0blocks:%b\0free:%a\0inodes:%c\0free-inodes:%d\0' ."""


@dataclass(frozen=True)
class Room:
    """A file system that does not count bytes or inodes gives 0 for their total."""

    size: int
    free: int
    inodes: int
    free_inodes: int

    @property
    def spare(self) -> float:
        return min(_SPARE_BYTES, _SPARE_SHARE * self.size)

    @property
    def spare_inodes(self) -> float:
        return min(_SPARE_INODES, _SPARE_SHARE * self.inodes)

    def is_short(self, margin: float) -> bool:
        return self.free < margin * self.spare or self.free_inodes < margin * self.spare_inodes


@script_output.reading("the disk")
def read_room(shell: Shell) -> Room:
    found = dict(script_output.records(shell.ask(_SCRIPT).output))
    block = int(found["block"])
    return Room(
        size=block * int(found["blocks"]),
        free=block * int(found["free"]),
        inodes=int(found["inodes"]),
        free_inodes=int(found["free-inodes"]),
    )
