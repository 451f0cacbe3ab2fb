"""Which job a word means: an id, the start of one, a name, or `last`."""

import contextlib
import os
import secrets
from collections.abc import Callable, Sequence
from pathlib import Path

from sshcluster.base.errors import HostError
from sshcluster.cluster.engine.parallel import ONCE, on_one
from sshcluster.cluster.notes.record import Record
from sshcluster.cluster.run import Run
from sshcluster.features.jobs.book import JobBook
from sshcluster.features.jobs.history import JobRecord
from sshcluster.features.jobs.project.files import project_folder

LAST = "last"


def note_last(run: Run, job: str, project: Path) -> None:
    """Notes it for its project, and for the current one, as in `submit elsewhere/train.py`."""
    for folder in {project, project_folder(Path.cwd())}:
        _note(run, folder).write([job])


def resolve(run: Run, book: Callable[[Run], JobBook], job: str, may_change: bool = False) -> str:
    """A job's id. Where it `may_change`, nothing is guessed. An unknown word may be Ray's id."""

    def look_up() -> str:
        if not run.head.runtime.current() or "/" in job or book(run).records(job):
            return job
        return match(job, book(run).records(), may_change)

    def read_last() -> str:
        """The newest job of this project. Several people may share a cluster's login."""
        project = project_folder(Path.cwd())
        if noted := _note(run, project).read():
            return noted[0]
        # Earlier releases kept one note for all projects.
        if not may_change and (noted := Record(run.head.host, "job", run.spec.identity).read()):
            return noted[0]
        message = f"no job is known to have been submitted from {project}"
        fix = "Run this in the job's project, or give its id, which `sshcluster jobs` lists."
        raise HostError("job", message, fix)

    return on_one(run.head, "jobs", read_last if job == LAST else look_up, ONCE)


def match(word: str, records: Sequence[JobRecord], may_change: bool) -> str:
    """Of several jobs with that name, the one that has not ended, or else the newest."""
    by_age = sorted(records, key=lambda each: (each.started, abs(each.order)))
    named = [each for each in by_age if each.details.get("name") == word]
    named = [each for each in named if each.pid or each.is_waiting] or named
    if named and not may_change:
        return named[-1].id
    found = [each.id for each in named or by_age if named or each.id.startswith(word)]
    if len(found) > 1:
        message = f"{word} could mean any of {len(found)} jobs"
        raise HostError("job", message, "Give more of its id.", found[-8:])
    return found[0] if found else word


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
