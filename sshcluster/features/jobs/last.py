"""What `last` means: the newest job of this project. Several people may share a cluster's login."""

import contextlib
import os
import secrets
from pathlib import Path

from sshcluster.base.errors import HostError
from sshcluster.cluster.engine.parallel import ONCE, on_one
from sshcluster.cluster.notes.record import Record
from sshcluster.cluster.run import Run
from sshcluster.features.jobs.project.files import project_folder

LAST = "last"


def note_last(run: Run, job: str, project: Path) -> None:
    """Notes it for its project, and for the current one, as in `submit elsewhere/train.py`."""
    for folder in {project, project_folder(Path.cwd())}:
        _note(run, folder).write([job])


def resolve(run: Run, job: str, may_change: bool = False) -> str:
    """A job's id. One that may be another project's is not given for stopping or removing."""

    def read_last() -> str:
        project = project_folder(Path.cwd())
        if noted := _note(run, project).read():
            return noted[0]
        # Earlier releases kept one note for all projects.
        if not may_change and (noted := Record(run.head.host, "job", run.spec.identity).read()):
            return noted[0]
        message = f"no job is known to have been submitted from {project}"
        fix = "Run this in the job's project, or give its id, which `sshcluster jobs` lists."
        raise HostError("job", message, fix)

    return on_one(run.head, "jobs", read_last, ONCE) if job == LAST else job


def _note(run: Run, project: Path) -> Record:
    return Record(run.head.host, "job", run.spec.identity, _submitter(), project.as_uri())


def _submitter() -> str:
    """Tells equal paths on two machines apart. A laptop's host name changes with its network."""
    state = os.environ.get("XDG_STATE_HOME") or os.path.expanduser("~/.local/state")
    file = Path(state, "sshcluster", "submitter")
    with contextlib.suppress(OSError):
        file.parent.mkdir(parents=True, exist_ok=True)
        with file.open("x") as new:
            new.write(secrets.token_hex(8))
    with contextlib.suppress(OSError):
        return file.read_text()
    return ""
