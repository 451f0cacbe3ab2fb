"""Removes the oldest of a cluster's logs. `clean`, `watch` and a keeper all run this."""

import re
from collections.abc import Collection, Sequence
from dataclasses import dataclass

from sshcluster.base import paths
from sshcluster.base.amounts import counted, size
from sshcluster.cluster.facts.processes import take_snapshot
from sshcluster.features.logs.files import LogFile, SessionFolder, list_sessions, remove_logs
from sshcluster.remote.shell import Shell

# In a running session: a log that is named after a process, or one that Ray has moved on from.
_OF_A_PROCESS = re.compile(
    r"(?:.*/)?(?:worker-|python-core-|io-worker-|event_CORE_WORKER).*?[-_](\d+)(?:\.\d+)?\.\w+(?:\.\d+)?"
)
_SUPERSEDED = re.compile(r"old/.*|.*\.\d+|.*\.\d+\.(?:out|err|log)")
_SETTLED_SECONDS = 5


@dataclass(frozen=True)
class Trimmed:
    files: int
    freed: int
    left: int

    def describe(self, verb: str) -> str:
        files = counted(self.files, "log file")
        return f"{verb} {files} ({size(self.freed)}), leaving {size(self.left)}"


def trim_logs(
    shell: Shell, identity: str, temp_dir: str, budget: int, dry_run: bool = False
) -> Trimmed:
    found = list_sessions(shell, {temp_dir, paths.RAY_TEMP})
    folders = [folder for folder in found if folder.owner == identity]
    pids = {process.pid for process in take_snapshot(shell).processes}
    doomed = over_budget(folders, pids, budget)
    for folder in folders if not dry_run else ():
        if names := [log.name for path, log in doomed if path == folder.path]:
            remove_logs(shell, folder, names)
    freed = sum(log.size for _, log in doomed)
    return Trimmed(len(doomed), freed, sum(log.size for f in folders for log in f.logs) - freed)


def over_budget(
    folders: Sequence[SessionFolder], pids: Collection[int], budget: int
) -> list[tuple[str, LogFile]]:
    """The oldest logs that may go, as many as it takes."""
    excess = sum(log.size for folder in folders for log in folder.logs) - budget
    candidates = [(f.path, log) for f in folders for log in f.logs if _may_go(log, f.in_use, pids)]
    doomed = []
    for path, log in sorted(candidates, key=lambda pair: -pair[1].age):
        if excess <= 0:
            break
        doomed.append((path, log))
        excess -= log.size
    return doomed


def _may_go(log: LogFile, session_in_use: bool, pids: Collection[int]) -> bool:
    if log.is_open or log.name.startswith("job-driver-"):  # what a submitted job printed
        return False
    if not session_in_use:
        return True
    if log.age < _SETTLED_SECONDS:
        return False
    if process := _OF_A_PROCESS.fullmatch(log.name):
        return int(process[1]) not in pids
    return bool(_SUPERSEDED.fullmatch(log.name))
