"""Brings what a job has written, on any node, to the operator's machine."""

import contextlib
from pathlib import Path
from posixpath import basename

from sshcluster.commands.context import Run
from sshcluster.commands.fetched import keeping_edits
from sshcluster.engine.node import Node
from sshcluster.engine.parallel import ONCE, on_each, on_one
from sshcluster.errors import HostError
from sshcluster.model import Finding
from sshcluster.observe.rehearse import find_temp_dir
from sshcluster.probes import source
from sshcluster.probes.job_records import folder_of
from sshcluster.remote.file_filter import FileFilter
from sshcluster.remote.transfer import Transfer

_OUTPUTS = FileFilter((".sshcluster-*", "__pycache__"), (".sshcluster-unchanged",), prunes=True)


def collect_outputs(run: Run, job: str, target: Path) -> bool:
    """What the driver left on the head, and what tasks, Tune and Train wrote on any node.

    Returns whether every node has given its part.
    """

    span: list[int] = []  # when it began and ended, by the head's clock

    def collect(node: Node) -> None:
        ahead = round((sum(node.connect().clock) - sum(run.head.facts.clock)) / 2)
        if not (node.is_head or node.runtime.current()):
            return  # a spare, with no container
        shell = node.ray_shell()
        own = [folder_of(job), run.spec.storage or ""] if node.is_head else ["", ""]
        times = [span[0] + ahead - 1, span[1] + ahead + 2] if span else []
        script = source.bash("job_outputs.sh", job, find_temp_dir(run.observer, node), *own, *times)
        found = source.records(shell.run(script, node.timeouts.setup).output)
        if node.is_head and "job" not in dict(found):
            raise HostError("job", f"there is no {folder_of(job)}", "Check the job's id.")
        if node.is_head:
            span[:] = map(int, dict(found).get("span", "").split())
        transfer = Transfer(shell, _OUTPUTS, node.timeouts.setup, node.log)
        for kind, folder in found:
            places = {
                "job": target,
                "results": target / "ray_results" / basename(folder),
                "tasks": target / "nodes" / node.name,
            }
            if kind in places:
                transfer.fetch(folder, str(places[kind]), keeps_newer=True)
                if kind == "tasks":
                    with contextlib.suppress(OSError):  # unless a task did write something
                        places[kind].rmdir()

    try:
        target.parent.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        message = f"{target.parent} cannot be made on this machine: {error.strerror}"
        raise HostError("job", message, "Fetch into another folder.") from error
    with keeping_edits(target, run.reporter.note):
        on_one(run.head, "fetch", lambda: collect(run.head))
        passed = on_each(run.source.workers, "fetch", collect, ONCE)
    with contextlib.suppress(OSError):
        (target / "nodes").rmdir()
    if run.spec.pool:
        message = "what tasks wrote on the queue's workers is not fetched"
        fix = "Have them write to the shared home."
        run.reporter.note(Finding("job", "warning", (), message, fix))
    return list(passed) == run.source.workers
