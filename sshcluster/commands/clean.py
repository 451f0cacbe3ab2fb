"""`clean`: keep this cluster's Ray logs on each node within a budget, and drop old environments."""

import re
from collections import defaultdict
from collections.abc import Collection, Sequence
from dataclasses import dataclass

from sshcluster.base import paths
from sshcluster.base.amounts import counted, size
from sshcluster.base.model import EnvironmentSpec, Outcome
from sshcluster.cluster.engine.node import Node
from sshcluster.cluster.engine.parallel import ONCE, connect, on_each
from sshcluster.cluster.facts.session_files import (
    LogFile,
    SessionFolder,
    list_sessions,
    remove_logs,
)
from sshcluster.cluster.observe.observer import Observer
from sshcluster.cluster.observe.rehearse import find_temp_dir
from sshcluster.cluster.run import Run
from sshcluster.commands import jobs
from sshcluster.features.environment.lock import pinned_name
from sshcluster.features.environment.stored import remove_unused
from sshcluster.features.jobs.records import JOBS_FOLDER

# In a running session: a log that is named after a process, or one that Ray has moved on from.
_OF_A_PROCESS = re.compile(
    r"(?:.*/)?(?:worker-|python-core-|io-worker-|event_CORE_WORKER).*?[-_](\d+)(?:\.\d+)?\.\w+(?:\.\d+)?"
)
_SUPERSEDED = re.compile(r"old/.*|.*\.\d+|.*\.\d+\.(?:out|err|log)")
_SETTLED_SECONDS = 5


@dataclass(frozen=True)
class Tidied:
    files: int
    freed: int
    left: int

    def describe(self, verb: str) -> str:
        files = counted(self.files, "log file")
        return f"{verb} {files} ({size(self.freed)}), leaving {size(self.left)}"


def clean(run: Run, budget: int, dry_run: bool) -> Outcome:
    def work(node: Node) -> None:
        result = tidy(run.observer, node, budget, dry_run)
        done[node].append(result.describe(verb))
        node.record(plan=tuple(done[node]))

    verb = "would remove" if dry_run else "removed"
    done = defaultdict[Node, list[str]](list)
    reached = connect(run.source.listed, ONCE)
    on_each(reached, "clean", work, ONCE)
    if spec := run.spec.environment:
        for node, (names, freed) in _remove_environments(run, spec, reached, dry_run).items():
            if names or freed:
                done[node].append(
                    f"{verb} {counted(len(names), 'old environment')} ({size(freed)})"
                )
                node.record(plan=tuple(done[node]))
    held = on_each({run.head} & {*reached}, "clean", lambda _: jobs.folder_sizes(run), ONCE)
    if sizes := held.get(run.head):
        total = size(sum(sizes.values()))
        hold = f"{counted(len(sizes), 'finished job')} left {total} in ~/{JOBS_FOLDER}"
        how = f"`sshcluster jobs --rm {max(sizes, key=sizes.__getitem__)}` removes the largest"
        run.head.record(plan=(*done[run.head], f"{hold}; {how}"))
    return run.reporter.outcome


def _remove_environments(
    run: Run, spec: EnvironmentSpec, nodes: Sequence[Node], dry_run: bool
) -> dict[Node, tuple[list[str], int]]:
    """A host may share its folder with one whose Ray it cannot see, so all are asked first."""
    if run.head not in nodes:
        return {}
    run.lock("clean", dry_run)
    seen = on_each(nodes, "clean", run.observer.processes, ONCE)
    if run.head not in seen:
        return {}
    kept = set(filter(None, [pinned_name(spec), *(each.environment for each in seen.values())]))
    hosts = [*seen, *run.source.home_hosts()]

    def remove(node: Node) -> tuple[list[str], int]:
        return remove_unused(node.host, spec, kept, dry_run, node.timeouts.setup)

    # The head goes first: on a shared home, the workers then find nothing left to remove.
    return on_each(hosts[:1], "clean", remove, ONCE) | on_each(hosts[1:], "clean", remove, ONCE)


def tidy(observer: Observer, node: Node, budget: int, dry_run: bool = False) -> Tidied:
    if (shell := node.runtime.current()) is None:
        return Tidied(0, 0, 0)
    found = list_sessions(shell, {find_temp_dir(observer, node), paths.RAY_TEMP})
    folders = [folder for folder in found if folder.owner == node.cluster.identity]
    pids = {process.pid for process in observer.processes(node).snapshot.processes}
    doomed = over_budget(folders, pids, budget)
    for folder in folders if not dry_run else ():
        if names := [log.name for path, log in doomed if path == folder.path]:
            remove_logs(shell, folder, names)
    freed = sum(log.size for _, log in doomed)
    return Tidied(len(doomed), freed, sum(log.size for f in folders for log in f.logs) - freed)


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
