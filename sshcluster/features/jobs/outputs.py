"""Brings what a job has written, on any node, to the operator's machine."""

import contextlib
import json
import re
from collections.abc import Iterator, Sequence
from dataclasses import asdict, replace
from pathlib import Path, PurePosixPath

from sshcluster.base import script_output
from sshcluster.base.errors import HostError
from sshcluster.base.model import Finding
from sshcluster.base.scripts import Scripts
from sshcluster.cluster.engine.node import Node
from sshcluster.cluster.engine.parallel import ONCE, on_each, on_one
from sshcluster.cluster.observe.rehearse import find_temp_dir
from sshcluster.cluster.run import Run
from sshcluster.features.jobs.book import JobState
from sshcluster.features.jobs.fetched import keeping_edits
from sshcluster.features.jobs.records import folder_of
from sshcluster.features.jobs.results import (
    Attribution,
    Span,
    attribute,
    claimed_by,
    read_files,
    read_spans,
)
from sshcluster.remote.file_filter import FileFilter
from sshcluster.remote.transfer import Transfer

_SCRIPTS = Scripts(__file__)
_OUTPUTS = FileFilter((".sshcluster-*", "__pycache__"), (".sshcluster-unchanged",), prunes=True)


def collect_outputs(
    run: Run, job: str, target: Path, state: JobState | None, is_placed: bool, only: FileFilter
) -> bool:
    """What the command, its tasks, Tune and Train wrote on any node.

    A job that `is_placed` has its work folders under nodes/, and `work` leads to the first.
    Returns whether every node has given its part.
    """
    wanted = replace(
        _OUTPUTS, excludes=[*_OUTPUTS.excludes, *only.excludes], includes=only.includes
    )
    first = Path("nodes", state.hosts[0]) if is_placed and state and state.hosts else None
    hosts = state.hosts if state and first else ()
    gave: set[str] = set()  # the hosts whose work folders were there
    spans: dict[str, Span] = {}  # of the jobs, by the head's clock
    claimed: set[PurePosixPath] = set()  # on the head

    def collect(node: Node) -> None:
        ahead = round((sum(node.connect().clock) - sum(run.head.facts.clock)) / 2)
        if not (node.is_head or node.runtime.current()):
            return  # a spare, with no container
        shell = node.ray_shell()
        own = [folder_of(job), run.spec.storage or ""] if node.is_head else ["", ""]
        here = {name: span.on_clock(ahead) for name, span in spans.items()}
        times = [here[job].begun, here[job].ended] if job in here and not node.is_head else []
        script = _SCRIPTS.bash(
            "job_outputs.sh", job, find_temp_dir(run.observer, node), *own, *times
        )
        found = script_output.records(shell.run(script, node.timeouts.setup).output)
        if node.is_head and "job" not in dict(found):
            raise HostError("job", f"there is no {folder_of(job)}", "Check the job's id.")
        tops = read_files(found)
        claims = claimed.union(*(claimed_by(job, files) for files in tops.values()))
        if node.is_head:
            here = read_spans(found)
            spans.update(here)
            claimed.update(claims)
        gave.update(_fetch_folders(node, found, wanted, target, first, hosts))
        for top, files in tops.items():
            _fetch_results(node, top, attribute(job, here, files, claims), wanted, target)

    try:
        target.parent.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        message = f"{target.parent} cannot be made on this machine: {error.strerror}"
        raise HostError("job", message, "Fetch into another folder.") from error
    with keeping_edits(target, run.reporter.note):
        on_one(run.head, "fetch", lambda: collect(run.head))
        passed = on_each(run.source.workers, "fetch", collect, ONCE)
        if state:
            _write_record(target, state)
    if first and (target / first).exists() and not (target / "work").exists():
        (target / "work").symlink_to(first)
    with contextlib.suppress(OSError):
        (target / "nodes").rmdir()
    if pool := run.spec.pool:
        if not pool.submit_host:  # they share the head's home, and so its work folder
            gave.add(pool.template.name)
        message = "what tasks wrote to their own folders on the queue's workers is not fetched"
        fix = "Have them write to the storage, or elsewhere in the shared home."
        run.reporter.note(Finding("job", "warning", (), message, fix))
    failed = {node.name for node in run.source.workers if node not in passed}
    if missing := tuple(host for host in hosts if host not in gave | failed):
        message = f"the job ran here, but its {folder_of(job)} cannot be found"
        fix = "If the host has left the cluster file, list it again, or copy that folder by hand."
        run.reporter.note(Finding("job", "error", missing, message, fix))
    return not (failed or missing)


def _fetch_folders(
    node: Node,
    found: Sequence[tuple[str, str]],
    wanted: FileFilter,
    target: Path,
    first: Path | None,
    hosts: Sequence[str],
) -> Iterator[str]:
    """Yields those of the job's hosts whose work folders it has fetched."""

    def fetch(folder: str, to: Path, *left_out: str) -> bool:
        only = replace(wanted, excludes=[*wanted.excludes, *left_out])
        transfer = Transfer(node.ray_shell(), only, node.timeouts.setup, node.log)
        is_there = transfer.fetch(folder, str(to), keeps_newer=True)
        with contextlib.suppress(OSError):  # unless something was written there
            to.rmdir()
        return is_there

    own = target / "nodes" / node.name
    for kind, folder in found:
        if kind == "job" and first:
            fetch(folder, target, "/work/")
            # If the head had no rank, this folder is shared with the hosts that had.
            if fetch(f"{folder}/work", own if node.name in hosts else target / first):
                yield from [node.name] if node.name in hosts else hosts
        elif kind == "job":
            fetch(folder, target)
        elif kind in ("rank", "tasks"):
            fetch(folder, own)
        if kind in ("rank", "shared"):
            yield node.name


def _write_record(target: Path, state: JobState) -> None:
    record = target / "run.json"
    text = json.dumps(asdict(state), indent=2) + "\n"
    target.mkdir(exist_ok=True)
    if not (record.exists() and record.read_text(errors="replace") == text):
        record.write_text(text)


def _fetch_results(
    node: Node, top: str, results: Attribution, wanted: FileFilter, target: Path
) -> None:
    for place in results.own:
        # A run inside it is judged by itself.
        inner = [str(run.relative_to(place)) for run in results.runs if place in run.parents]
        patterns = [re.sub(r"[\[*?]", r"[\g<0>]", name) for name in inner]
        only = replace(wanted, excludes=[*wanted.excludes, *(f"/{p}/" for p in patterns)])
        # rsync does not hold the patterns against the path that it is given.
        if wanted.excludes_path(str(place)):
            continue
        if wanted.includes_path(f"{place}/"):
            only = replace(only, includes=())
        transfer = Transfer(node.ray_shell(), only, node.timeouts.setup, node.log)
        transfer.fetch(f"{top}/{place}", str(target / "ray_results" / place), keeps_newer=True)
    if results.unsure:
        names = ", ".join(f"{top}/{place}" for place in results.unsure)
        message = (
            f"not fetched, as other work ran at the same time and may have written it: {names}"
        )
        node.warn("results", message, "If it is this job's, copy it with `sshcluster rsync-down`.")
