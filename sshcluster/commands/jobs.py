"""`submit` and `jobs`. A job's driver works in a folder on the head that outlives Ray."""

import contextlib
import json
import re
import secrets
import tempfile
import time
from collections.abc import Callable, Sequence
from concurrent.futures import wait
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from posixpath import basename

from sshcluster import quoting, threads
from sshcluster.commands.context import Run
from sshcluster.commands.dashboard import find_dashboard
from sshcluster.commands.fetched import keeping_edits
from sshcluster.commands.project import Project
from sshcluster.engine.node import Node
from sshcluster.engine.parallel import ONCE, on_each, on_one
from sshcluster.environment.inputs import read_inputs
from sshcluster.errors import HostError, LinkLostError
from sshcluster.model import Finding
from sshcluster.notes.record import Record
from sshcluster.observe import ownership
from sshcluster.observe.jobs import Job, JobBook
from sshcluster.observe.rehearse import find_temp_dir
from sshcluster.probes import source
from sshcluster.probes.job_records import BOOT, JOBS_FOLDER, JobRecord, folder_of
from sshcluster.probes.keeper import keeper_folder, keeper_name
from sshcluster.probes.prover import python_of
from sshcluster.probes.session_files import UNPACKED, privacy_script
from sshcluster.remote.command import Sink, StreamedCommand
from sshcluster.remote.file_filter import FileFilter
from sshcluster.remote.transfer import Transfer
from sshcluster.steps.ship import moved_on

LAST = "last"
_OUTPUTS = FileFilter((".sshcluster-*", "__pycache__"), (".sshcluster-unchanged",), prunes=True)
_TELL_KEEPER = r"""printf '\0keeper:%s\0' "$(cat {} 2>/dev/null)" """
_SENT = ".sshcluster-sent"  # the project as it was shipped, without a first attempt's outputs


@dataclass(frozen=True)
class Retries:
    count: int = 0
    of_failures: bool = False  # of the script's own, and not only of the cluster


def _keeper(run: Run) -> str:
    return keeper_name(run.head.facts.place, run.spec.identity)


def _book(run: Run) -> JobBook:
    return JobBook(
        run.head.ray_shell(), partial(find_dashboard, run), run.spec.identity, _keeper(run)
    )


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


def require_keeper(run: Run) -> None:
    if not run.observer.processes(run.head).has_keeper(_keeper(run)):
        fix = "Set `keep_alive: true` under provider.sshcluster, and run `up --no-restart`."
        raise HostError("keep-alive", "it has no keeper, which is what runs a job again", fix)


def start(run: Run, job: str, project: Project, arguments: Sequence[str], retries: Retries) -> None:
    dashboard, folder = find_dashboard(run), quoting.quote_path(folder_of(job))
    command = quoting.join([python_of(dashboard.raylet), f"./{project.script}", *arguments])
    script = f"{BOOT}set -- {folder}/ {command}\n{source.text('job.sh')}"
    as_typed = quoting.join([project.script, *arguments])
    # Python makes this absolute as each worker starts, in its own copy of the folder.
    variables = {"PYTHONPATH": str(project.script.parent)} if project.script.parent.parts else {}
    request = {
        "entrypoint": quoting.join(["bash", "-c", script]),
        "runtime_env": {"working_dir": _SENT if retries.count else "work", "env_vars": variables},
        "metadata": {"command": as_typed},
    }
    steps = [f"cd {folder}", f"printf %s {quoting.quote(json.dumps(request))} >.sshcluster-request"]
    steps += [f"cp -a work {_SENT}", "sync -f ."] if retries.count else []
    since = quoting.quote_path(f"{keeper_folder(_keeper(run))}/since")
    made = dashboard.shell.run(" && ".join([*steps, _TELL_KEEPER.format(since)]))
    if made.status:
        raise HostError("job", "its folder cannot be written", "Make room there.", made.lines[-2:])
    about = {"cluster": run.spec.identity, "command": as_typed, **dict(source.records(made.output))}
    about_retries = {"retries": retries.count, "retries_failures": retries.of_failures}
    book = _book(run)
    book.note(job, "made", json.dumps(about | about_retries))
    with run.head.tolerating():
        _last_job(run).write([job])
    try:
        book.submit(job)
    except HostError as error:
        if not error.is_unknown:
            book.note(job, "refused", json.dumps(error.message))
        raise


def errored_trials(run: Run, job: str) -> int:
    """Tune logs them at its end, and lets the script go on."""
    log = quoting.quote_path(f"{folder_of(job)}/output.log")
    found = run.head.ray_shell().ask(f"grep -aso 'Trials did not complete: \\[.*]' {log}")
    return sum(1 + line.count(",") for line in found.lines)


def recorded(run: Run) -> list[Job]:
    """Those of `submit`, whether or not Ray still knows them."""
    if not run.head.runtime.current():
        return []
    book = _book(run)
    return [book.state_of(record) for record in book.records()]


def known_to_ray(run: Run) -> list[Job]:
    return [Job(**each) for each in find_dashboard(run).ask("list_all")]


def folders_on_head(run: Run) -> list[str]:
    """The jobs whose folders are on the head, the newest first."""
    shell = run.head.runtime.current()
    return shell.ask(f"ls -t ~/{JOBS_FOLDER} 2>/dev/null").lines if shell else []


def stop(run: Run, job: str) -> Job:
    def work() -> Job:
        book = _book(run)
        for record in book.records(job):
            if (before := book.state_of(record)).is_over:
                return before
            book.note(job, "stopped")  # first, so that no keeper runs it again
            if not before.awaits_retry:
                find_dashboard(run).ask("stop", job)
            return replace(before, status="STOPPED", message="it was stopped on request")
        return Job(**find_dashboard(run).ask("stop", job))

    return on_one(run.head, "stop", work, ONCE)


def follow(run: Run, job: str, stdout: Sink, tell: Callable[[str], object]) -> Job:
    """Its output from the start, until it ends. Each lost link gets the retry policy afresh."""
    shown, told, comes_back = 0, "", False
    log = f"{folder_of(job)}/output.log"

    def show(data: bytes) -> None:
        nonlocal shown
        stdout(data)
        shown += len(data)

    def wait(reason: str) -> None:
        nonlocal told
        if reason != told:
            tell(told := reason)
        time.sleep(1)

    def follow_record(book: JobBook, record: JobRecord) -> Job | None:
        nonlocal comes_back
        comes_back = record.is_keepers and 0 < record.attempts <= record.retries
        now = book.state_of(record)
        while_it_runs = f"-f -s 0.1 --pid={record.pid}" if record.pid else ""
        tail = f"exec tail -c +{shown + 1} {while_it_runs} {quoting.quote_path(log)}"
        StreamedCommand(run.head.ray_shell(), tail).run(show, len)
        if now.awaits_retry:
            wait(f"Attempt {now.attempts} has ended ({now.message}). Waiting for the next.")
        elif now.status == "PENDING":
            time.sleep(0.2)
        return now if now.is_over else None

    def follow_in_ray() -> Job:
        """One that was submitted in another way, or by an earlier release."""
        dashboard, file = find_dashboard(run), log
        if dashboard.shell.run(f"test -d {quoting.quote_path(folder_of(job))}").status:
            file = f"{min(ownership.sessions([dashboard.raylet]))}/logs/job-driver-{job}.log"
        return Job(**dashboard.ask("follow", job, shown, file, stdout=show))

    def attempt() -> Job | None:
        try:
            book = _book(run)
            records = book.records(job)
            return follow_record(book, records[0]) if records else follow_in_ray()
        except HostError as error:
            if comes_back:
                wait("The head does not answer. The job goes on once it is back.")
            elif not isinstance(error, LinkLostError):
                raise
            return None

    while not (ended := on_one(run.head, "follow", attempt)):
        pass
    return ended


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
