"""The folder that a job is fetched into. A second fetch loses nothing that was edited there."""

import contextlib
import json
import shutil
import tempfile
from collections.abc import Callable, Iterator
from pathlib import Path

from sshcluster.base.model import Finding
from sshcluster.features.jobs.records import JOBS_FOLDER

_STAMPS = ".sshcluster-fetched"  # each file's size and time, as it was fetched


def _stamps(folder: Path) -> dict[str, list[int]]:
    files = (path for path in folder.rglob("*") if path.is_file() and path.name != _STAMPS)
    return {str(p.relative_to(folder)): [p.stat().st_size, p.stat().st_mtime_ns] for p in files}


def _as_fetched(folder: Path) -> dict[str, list[int]]:
    with contextlib.suppress(FileNotFoundError, ValueError):
        return dict(json.loads((folder / _STAMPS).read_text()))
    return {}


def has_edits(folder: Path) -> bool:
    """Whether the user has changed a fetched file, so that the job's version is not here."""
    fetched = _as_fetched(folder)
    return any(fetched.get(name, stamp) != stamp for name, stamp in _stamps(folder).items())


def hide_from_git(top: Path) -> None:
    """Only the folder that we name ourselves: one from --to may hold the user's own files."""
    if top.name == JOBS_FOLDER:
        with contextlib.suppress(OSError):  # it is there already, or the fetch will say what fails
            top.mkdir(parents=True, exist_ok=True)
            with (top / ".gitignore").open("x") as file:
                file.write("*\n")


@contextlib.contextmanager
def keeping_edits(folder: Path, note: Callable[[Finding], object]) -> Iterator[None]:
    """A fetch leaves newer files alone. But the job may have rewritten one, so edits are copied."""
    fetched = _as_fetched(folder)
    before = _stamps(folder)
    copies = {}
    for name in (name for name in before if fetched.get(name, before[name]) != before[name]):
        path = folder / name
        with tempfile.NamedTemporaryFile(
            prefix=f"{path.name}.edited-", dir=path.parent, delete=False
        ) as file:
            copies[name] = Path(shutil.copy2(path, file.name))
    try:
        yield
    finally:
        after = _stamps(folder)
        if new := {name: stamp for name, stamp in after.items() if before.get(name) != stamp}:
            own = {str(copy.relative_to(folder)) for copy in copies.values()}
            fetched |= {name: new[name] for name in new.keys() - own}
            (folder / _STAMPS).write_text(json.dumps(fetched))
    for name, copy in copies.items():
        if name in new:
            message = f"the job has rewritten {folder / name}, which you had edited"
            fix = f"Yours is {copy}."
        else:
            copy.unlink()
            message = f"{folder / name} was not fetched again, since you have edited it"
            fix = "Remove it to get the job's."
        note(Finding("edited", "warning", (), message, fix))
