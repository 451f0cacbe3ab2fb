"""`submit`: ship a project, say what will matter, and hand the job to Ray."""

import contextlib
import json
import secrets
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

from sshcluster.base import quoting, script_output
from sshcluster.base.amounts import counted, size
from sshcluster.base.errors import HostError
from sshcluster.cluster.engine.parallel import ONCE, on_one
from sshcluster.cluster.facts.raylet import python_of
from sshcluster.cluster.run import Run
from sshcluster.commands.dashboard import find_dashboard
from sshcluster.commands.jobs import has_running_keeper, job_book, keeper_of
from sshcluster.config.environment import ENVIRONMENT_VARIABLE
from sshcluster.features.environment.inputs import read_inputs
from sshcluster.features.environment.ship import environment_drift
from sshcluster.features.jobs.advice import advice
from sshcluster.features.jobs.dashboard import Dashboard
from sshcluster.features.jobs.last import note_last
from sshcluster.features.jobs.privacy import keep_private
from sshcluster.features.jobs.project.request import Request
from sshcluster.features.jobs.records import JOBS_FOLDER, SENT, folder_of
from sshcluster.features.jobs.room import Room, read_room
from sshcluster.features.keep_alive.folder import keeper_folder
from sshcluster.remote.file_filter import FileFilter
from sshcluster.remote.transfer import Transfer

_SYNC = "{ sync -f . 2>/dev/null || sync; }"  # coreutils before 8.24 has no -f
_TELL_KEEPER = r"""printf '\0keeper:%s\0' "$(cat {} 2>/dev/null)" """


def new_id(request: Request) -> str:
    return f"{request.name}-{time.strftime('%m%d-%H%M%S')}-{secrets.token_hex(2)}"


def prepare(run: Run, job: str, request: Request, tell: Callable[[str], object]) -> None:
    """Checks the job and ships its project. `start` then submits it."""
    head = run.head
    project = request.project
    run.reporter.secrets.update(filter(is_worth_hiding, request.settings.variables.values()))
    dashboard = on_one(head, "submit", lambda: _check(run, request), ONCE)
    on_one(head, "ship", lambda: _ship(run, dashboard, job, request), ONCE)
    files = counted(len(project.files), "file")
    tell(f"Shipped {files} ({size(project.size)}) from {project.folder}.")
    on_one(head, "ship", lambda: keep_private(run), ONCE)
    for line in advice(run, job, request):
        tell(line)


def start(run: Run, job: str, request: Request) -> None:
    on_one(run.head, "submit", lambda: _start(run, job, request), ONCE)


def is_worth_hiding(value: str) -> bool:
    """Blanking each `1` or `true` would leave no log to read."""
    return len(value) > 5


def _check(run: Run, request: Request) -> Dashboard:
    settings = request.settings
    if settings.retries and not has_running_keeper(run):
        fix = "Set `keep_alive: true` under provider.sshcluster, and run `up --no-restart`."
        raise HostError("keep-alive", "it has no keeper, which is what runs a job again", fix)
    if "disk-space" not in run.head.waived:
        _check_room(read_room(run.head.ray_shell()), request)
    dashboard = find_dashboard(run)
    if settings.entrypoint and not run.spec.pool:  # or the job would wait for ever
        offers = dashboard.ask("offers")
        if not any(settings.fits(*offer) for offer in offers):
            asked = settings.resources | settings.entrypoint.get("label_selector", {})
            said = ", ".join(f"{name}: {value}".removesuffix(".0") for name, value in asked.items())
            fix = "Ask for less. A host's `resources` and `labels` are set in the cluster file."
            raise HostError("resources", f"no node has what the entry point asks for ({said})", fix)
    return dashboard


def _check_room(room: Room, request: Request) -> None:
    copies = 2 if request.settings.retries else 1
    needed = copies * request.project.size + room.spare
    needed_inodes = copies * len(request.project.files) + room.spare_inodes
    if room.size and room.free < needed:
        lack = f"{size(room.free)} free, and this job needs {size(needed)}"
    elif room.inodes and room.free_inodes < needed_inodes:
        lack = f"{room.free_inodes} inodes free, and this job needs {needed_inodes:.0f}"
    else:
        return
    fix = (
        "Make room there. `sshcluster clean` says how much finished jobs hold, and "
        "`sshcluster jobs --fetch JOB --rm JOB` moves one here."
    )
    raise HostError("disk-space", f"the disk under ~/{JOBS_FOLDER} has {lack}", fix)


def _ship(run: Run, dashboard: Dashboard, job: str, request: Request) -> None:
    head = run.head
    folder = quoting.quote_path(folder_of(job))
    logins = []
    if environment := run.spec.environment:
        running = run.observer.processes(head).variables.get(ENVIRONMENT_VARIABLE)
        head.check(environment_drift(head, running))
        with contextlib.suppress(HostError):  # that warning has told of it
            logins = read_inputs(environment).logins
    transfer = Transfer(dashboard.shell, FileFilter(), head.timeouts.setup, head.log)
    with tempfile.TemporaryDirectory(prefix="sshcluster-") as copy:
        request.pack(Path(copy), job, python_of(dashboard.raylet), logins)
        dashboard.shell.ask(f"mkdir -p {folder} && chmod 700 {folder}")
        transfer.send(copy, folder_of(job))


def _start(run: Run, job: str, request: Request) -> None:
    settings = request.settings
    # The request's time is where --fetch takes the job to begin, by the head's clock.
    steps = [f"cd {quoting.quote_path(folder_of(job))}", "touch .sshcluster-request"]
    steps += [f"cp -a work {SENT}", _SYNC] if settings.retries else []
    since = quoting.quote_path(f"{keeper_folder(keeper_of(run))}/since")
    script = " && ".join([*steps, _TELL_KEEPER.format(since)])
    made = run.head.ray_shell().run(script, run.spec.timeouts.setup)
    if made.status:
        raise HostError("job", "its folder cannot be written", "Make room there.", made.lines[-2:])
    about = {"cluster": run.spec.identity, "command": request.as_typed, "retries": settings.retries}
    about |= {"retries_failures": settings.retry_failed, **dict(script_output.records(made.output))}
    book = job_book(run)
    book.note(job, "made", json.dumps(about))
    with run.head.tolerating():
        note_last(run, job, request.project.folder)
    try:
        book.submit(job)
    except HostError as error:
        if not error.is_unknown:
            book.note(job, "refused", json.dumps(error.message))
        raise
