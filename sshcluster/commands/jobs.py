"""`submit` and `jobs`. A job's driver works in a folder on the head that outlives Ray."""

import contextlib
import re
import secrets
import tempfile
import time
from collections.abc import Sequence
from concurrent.futures import wait
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from posixpath import basename

from sshcluster import quoting, threads
from sshcluster.commands.context import Run
from sshcluster.commands.dashboard import find_dashboard
from sshcluster.commands.fetched import keeping_edits
from sshcluster.commands.project import JOBS_FOLDER, Project
from sshcluster.engine.node import Node
from sshcluster.engine.parallel import ONCE, on_each, on_one
from sshcluster.environment.inputs import read_inputs
from sshcluster.errors import HostError, TransientError
from sshcluster.model import Finding
from sshcluster.notes.record import Record
from sshcluster.observe import ownership
from sshcluster.observe.rehearse import find_temp_dir
from sshcluster.probes import source
from sshcluster.probes.prover import python_of
from sshcluster.probes.session_files import UNPACKED, privacy_script
from sshcluster.remote.command import Sink
from sshcluster.remote.file_filter import FileFilter
from sshcluster.remote.transfer import Transfer
from sshcluster.steps.ship import moved_on

LAST = "last"
_OUTPUTS = FileFilter((".sshcluster-*", "__pycache__"), (".sshcluster-unchanged",), prunes=True)
# The driver runs in the shipped folder, so that what it writes is not lost in Ray's temp dir.
# A pipe to `tee` would be held open by its children, and would end before it on SIGTERM.
_ENTRYPOINT = """\
cd {folder}/work && echo $$ >../.sshcluster-begun && : >../output.log || exit
trap : TERM
[ -z "${{SSHCLUSTER_STORAGE-}}" ] || export RAY_STORAGE=${{RAY_STORAGE:-$SSHCLUSTER_STORAGE}}
tail -n +1 -s 0.1 -f --pid=$$ ../output.log &
{command} >>../output.log 2>&1
status=$?
: >../.sshcluster-ended
sleep 0.2
exit $status"""


@dataclass(frozen=True)
class Job:
    id: str
    status: str
    exit_code: int | None
    command: str
    started: float
    message: str


def folder_of(job: str) -> str:
    return f"~/{JOBS_FOLDER}/{job}"


def _last_job(run: Run) -> Record:
    return Record(run.head.host, "job", run.spec.identity)


def resolve(run: Run, job: str) -> str:
    def read_last() -> str:
        if noted := _last_job(run).read():
            return noted[0]
        raise HostError("job", "no job has been submitted", "`sshcluster submit` starts one.")

    return on_one(run.head, "jobs", lambda: read_last() if job == LAST else job, ONCE)


def ship(run: Run, project: Project) -> str:
    """Returns the new job's id."""
    stem = re.sub(r"[^A-Za-z0-9]+", "-", project.script.stem).strip("-")[:30] or "job"
    job = f"{stem}-{time.strftime('%m%d-%H%M%S')}-{secrets.token_hex(2)}"
    head = run.head
    shell, folder = find_dashboard(run).shell, quoting.quote_path(folder_of(job))
    logins = []
    if environment := run.spec.environment:
        head.check(moved_on(head, run.observer.processes(head).environment))
        with contextlib.suppress(HostError):  # that warning has told of it
            logins = read_inputs(environment).logins
    shell.ask(f"mkdir -p {folder} && chmod 700 {folder}")
    transfer = Transfer(shell, FileFilter(), head.timeouts.setup, head.log)
    with tempfile.TemporaryDirectory(prefix="sshcluster-") as copy:
        project.copy_to(Path(copy), f".sshcluster-{job}", logins)
        transfer.send(copy, f"{folder_of(job)}/work")
    return job


def keep_private(run: Run) -> None:
    """`up` closes the folder that Ray unpacks a job in. A Ray started otherwise has it open."""

    def close(node: Node) -> None:
        folders = ownership.sessions(run.observer.processes(node).raylets)
        if folders and (result := node.ray_shell().ask(privacy_script(folders))).status:
            fix = "Check that Ray's temp dir is this user's."
            raise HostError("project", "others may read the job's files", fix, result.lines[-2:])

    dashboard = find_dashboard(run)
    folder = quoting.quote(f"{min(ownership.sessions([dashboard.raylet]), default='')}/{UNPACKED}")
    if dashboard.shell.ask(f"stat -c %a {folder}").lines != ["700"]:
        on_each(run.source.listed, "ship", close, optional=run.source.listed)


def hosts_without_its_folder(run: Run, job: str) -> list[str]:
    """The workers that do not share the head's home. One that is slow to answer is left out."""

    def lacks(node: Node) -> bool:
        test = f"test -d {quoting.quote_path(folder_of(job))}"
        return bool(node.ray_shell().run(test).status)

    asked = {n.name: threads.background(partial(lacks, n)) for n in run.source.workers[:8]}
    wait(asked.values(), 3)
    return [name for name, it in asked.items() if it.done() and not it.exception() and it.result()]


def start(run: Run, job: str, project: Project, arguments: Sequence[str]) -> None:
    dashboard, folder = find_dashboard(run), folder_of(job)
    command = quoting.join([python_of(dashboard.raylet), f"./{project.script}", *arguments])
    script = _ENTRYPOINT.format(folder=quoting.quote_path(folder), command=command)
    # Python makes this absolute as each worker starts, in its own copy of the folder.
    beside_script = "" if len(project.script.parts) == 1 else project.script.parent
    with run.head.tolerating():
        _last_job(run).write([job])
    entrypoint = quoting.join(["bash", "-c", script])
    as_typed = quoting.join([project.script, *arguments])
    dashboard.ask("submit", job, f"{folder}/work", entrypoint, as_typed, beside_script)


def errored_trials(run: Run, job: str) -> int:
    """Tune logs them at its end, and lets the script go on."""
    log = quoting.quote_path(f"{folder_of(job)}/output.log")
    found = run.head.ray_shell().ask(f"grep -aso 'Trials did not complete: \\[.*]' {log}")
    return sum(1 + line.count(",") for line in found.lines)


def known_to_ray(run: Run) -> list[Job]:
    found = [Job(**each) for each in find_dashboard(run).ask("list_all")]
    return sorted(found, key=lambda job: job.started)


def folders_on_head(run: Run) -> list[str]:
    """The jobs whose folders are on the head, the newest first."""
    shell = run.head.runtime.current()
    return shell.ask(f"ls -t ~/{JOBS_FOLDER} 2>/dev/null").lines if shell else []


def stop(run: Run, job: str) -> Job:
    return Job(**on_one(run.head, "stop", lambda: find_dashboard(run).ask("stop", job), ONCE))


def follow(run: Run, job: str, stdout: Sink) -> Job:
    """Its output from the start, until it ends. Each lost link gets the retry policy afresh."""
    shown, ended = 0, []

    def show(data: bytes) -> None:
        nonlocal shown
        stdout(data)
        shown += len(data)

    def attempt() -> None:
        dashboard, log = find_dashboard(run), f"{folder_of(job)}/output.log"
        is_ours = f"test -d {quoting.quote_path(folder_of(job))}"
        if dashboard.shell.run(is_ours).status:
            log = f"{min(ownership.sessions([dashboard.raylet]))}/logs/job-driver-{job}.log"
        with contextlib.suppress(TransientError):
            ended.append(Job(**dashboard.ask("follow", job, shown, log, stdout=show)))

    while not ended:
        on_one(run.head, "follow", attempt)
    return ended[0]


def fetch(run: Run, job: str, target: Path) -> bool:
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

    with keeping_edits(target, run.reporter.note):
        on_one(run.head, "fetch", lambda: collect(run.head))
        passed = on_each(run.source.workers, "fetch", collect, optional=run.source.workers)
    with contextlib.suppress(OSError):
        (target / "nodes").rmdir()
    if run.spec.pool:
        message = "what tasks wrote on the queue's workers is not fetched"
        fix = "Have them write to the shared home."
        run.reporter.note(Finding("job", "warning", (), message, fix))
    return list(passed) == run.source.workers
