"""How much room the head has for jobs' folders."""

import re
from dataclasses import dataclass

from sshcluster.base import script_output
from sshcluster.features.jobs.records import JOBS_FOLDER
from sshcluster.remote.shell import Shell

# What is kept free for running jobs, their records and Ray: this much, or a small disk's share.
_SPARE_BYTES = 1e9
_SPARE_INODES = 10_000
_SPARE_SHARE = 0.05
# POSIX df, since a container's image need not have GNU stat.
_SCRIPT = rf"""cd ~/{JOBS_FOLDER} 2>/dev/null || cd
printf '\0kilobytes:%s\0inodes:%s\0' "$(df -Pk .)" "$(df -Pi .)"
"""
_TOTAL_AND_FREE = re.compile(r"\s(\d+)\s+\d+\s+(\d+)\s+(?:\d+%|-)\s")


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
    size, free = _total_and_free(found["kilobytes"])
    return Room(1024 * size, 1024 * free, *_total_and_free(found["inodes"]))


def _total_and_free(table: str) -> tuple[int, int]:
    numbers = _TOTAL_AND_FREE.search(table)
    return (int(numbers[1]), int(numbers[2])) if numbers else (0, 0)
