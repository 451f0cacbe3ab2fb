"""`submit`: ship a project, say what will matter, and put the job in the head's queue."""

import contextlib
import secrets
import time
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

from sshcluster.base.amounts import counted, size
from sshcluster.base.errors import HostError
from sshcluster.cluster.engine.parallel import ONCE, on_one
from sshcluster.cluster.observe.judge import Observation
from sshcluster.cluster.run import Run
from sshcluster.commands.jobs import ensure_dispatcher, has_running_keeper, job_book, no_such_job
from sshcluster.config.environment import ENVIRONMENT_VARIABLE
from sshcluster.features.data.for_jobs import JobSupply
from sshcluster.features.data.links import JobData
from sshcluster.features.data.versions import versions_in
from sshcluster.features.environment.inputs import read_inputs
from sshcluster.features.environment.ship import environment_drift
from sshcluster.features.jobs.advice import advice
from sshcluster.features.jobs.dispatcher.order import Needs
from sshcluster.features.jobs.history import JobRecord
from sshcluster.features.jobs.names import note_last, resolve
from sshcluster.features.jobs.offers import require_possible, with_addresses
from sshcluster.features.jobs.privacy import keep_private
from sshcluster.features.jobs.project.files import project_folder
from sshcluster.features.jobs.project.request import Request
from sshcluster.features.jobs.records import JOBS_FOLDER
from sshcluster.features.jobs.room import Room, read_room
from sshcluster.features.jobs.shipping import copy_job, ship_job


def new_id(name: str) -> str:
    return f"{name}-{time.strftime('%m%d-%H%M%S')}-{secrets.token_hex(2)}"


def prepare(run: Run, job: str, request: Request, tell: Callable[[str], object]) -> Request:
    """Checks the job and ships its project. `start` then takes the request that this returns."""
    head = run.head
    project = request.project
    run.reporter.secrets.update(request.settings.secrets)
    supply = JobSupply(run) if run.spec.data.entries else None
    after = [resolve(run, job_book, each) for each in request.settings.after]
    seen, needs = on_one(head, "submit", lambda: _check(run, request, after), ONCE)
    request = replace(request, settings=replace(request.settings, needs=needs, after=after))
    if supply:
        versions = supply.send_changes(tell)
        request = replace(request, data=JobData(project.folder, run.spec.data.entries, versions))
        for line in request.data.surprises(needs.hosts):
            tell(line)
    on_one(head, "ship", lambda: ship_job(head, seen, job, request, _logins(run, seen)), ONCE)
    files = counted(len(project.files), "file")
    tell(f"Shipped {files} ({size(project.size)}) from {project.folder}.")
    on_one(head, "ship", lambda: keep_private(run, seen), ONCE)
    for line in advice(run, job, request):
        tell(line)
    return request


def start(run: Run, job: str, request: Request) -> None:
    settings = request.settings
    record = JobRecord(
        job,
        command=request.as_typed,
        details=request.details,
        retries=settings.retries,
        retries_failures=settings.retry_failed,
    )
    on_one(run.head, "submit", lambda: _enqueue(run, record, request.project.folder), ONCE)


def rerun(run: Run, earlier: str) -> str:
    """Queues the same code, command and settings as a new job. Returns its id."""

    def work() -> str:
        if not (records := job_book(run).records(earlier)):
            raise no_such_job(earlier)
        if not records[0].details:
            message = f"the code of {earlier} was not kept"
            raise HostError("job", message, "Submit it again from its project.")
        record = replace(records[0], id=new_id(records[0].details["name"]))
        require_possible(run, run.running_head(), Needs(**record.details["needs"]))
        if versions := versions_in(record.details.get("data", ())):
            JobSupply(run).send_earlier(versions)
        copy_job(run.head, earlier, record.id)
        details = {**record.details, "after": [], "rerun_of": earlier}
        _enqueue(run, replace(record, details=details), project_folder(Path.cwd()))
        return record.id

    return on_one(run.head, "submit", work, ONCE)


def _check(run: Run, request: Request, after: list[str]) -> tuple[Observation, Needs]:
    settings = request.settings
    if "disk-space" not in run.head.waived:
        _check_room(read_room(run.head.ray_shell()), request)
    seen = run.running_head()
    if settings.retries and not has_running_keeper(run, seen, knows_queue=True):
        fix = "Set `keep_alive: true` under provider.sshcluster, and run `up --no-restart`."
        raise HostError("keep-alive", "it has no keeper, which is what runs a job again", fix)
    if obstacle := job_book(run).obstacle_among(after):
        raise HostError("job", obstacle, "Name another job for --after.")
    needs = with_addresses(run, settings.needs)
    require_possible(run, seen, needs)
    return seen, needs


def _check_room(room: Room, request: Request) -> None:
    """One copy of the project stays as it was sent, and the job works in another."""
    needed = 2 * request.project.size + room.spare
    needed_inodes = 2 * len(request.project.files) + room.spare_inodes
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


def _logins(run: Run, seen: Observation) -> list[str]:
    """The URLs of package indexes that have passwords. It also warns of a changed environment."""
    if not (environment := run.spec.environment):
        return []
    run.head.check(environment_drift(run.head, seen.variables.get(ENVIRONMENT_VARIABLE)))
    with contextlib.suppress(HostError):  # that warning has told of it
        return read_inputs(environment).logins
    return []


def _enqueue(run: Run, record: JobRecord, project: Path) -> None:
    ensure_dispatcher(run)
    job_book(run).enqueue(record)
    with run.head.tolerating():
        note_last(run, record.id, project)
