"""What a pyproject.toml, and the lock that uv or Poetry keeps beside it, ask for."""

import json
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from sshcluster.features.environment.files import bad_file, read_text, read_toml

_SETS_DEPENDENCIES = ("pyproject.toml", "setup.py", "setup.cfg", "requirements.txt")


@dataclass(frozen=True)
class ProjectNeeds:
    python: str = ""  # the versions that it allows
    extras: Sequence[str] = ()
    has_uv_lock: bool = False
    pins: Sequence[str] = ()  # from a poetry.lock
    texts: Sequence[str] = ()  # all that decides its dependencies


def read_project(folder: Path, extras: Sequence[str]) -> ProjectNeeds:
    data = read_toml(file := folder / "pyproject.toml")
    project = data.get("project", {})
    tools = data.get("tool", {})
    optional = [project.get("optional-dependencies", {}).get(name) for name in extras]
    texts = [
        json.dumps([project.get("dependencies"), tools.get("uv"), extras, optional], default=str)
    ]
    if "dependencies" not in project:  # the build backend knows them
        if tools.get("poetry", {}).get("package-mode") is False:
            fix = (
                "Run `poetry export -o requirements.txt`, and name that file under `requirements:`."
            )
            raise bad_file(file, "has its dependencies where only Poetry reads them", fix)
        found = (folder / name for name in _SETS_DEPENDENCIES if (folder / name).is_file())
        texts += map(read_text, found)
    python = str(project.get("requires-python", "")).replace(" ", "")
    if (chosen := folder / ".python-version").is_file():
        version = re.search(r"^(?:cpython[@-])?(3\.\d+(?:\.\d+)?)\b", read_text(chosen), re.M)
        python = f"{version[1]}.*" if version else python
    locks = [top / "uv.lock" for top in _tops(folder) if (top / "uv.lock").is_file()][:1]
    pins = [] if locks else _poetrys_pins(folder / "poetry.lock")
    return ProjectNeeds(python, extras, bool(locks), pins, [*texts, *map(read_text, locks), *pins])


def _tops(folder: Path) -> Iterator[Path]:
    """The project, and the uv workspace that it may be part of."""
    yield folder
    for file in (parent / "pyproject.toml" for parent in folder.parents):
        if file.is_file() and "[tool.uv.workspace]" in read_text(file):
            yield file.parent


def _poetrys_pins(lock: Path) -> list[str]:
    """A package that is there twice has a version for each Python, and uv chooses again."""
    packages = read_toml(lock).get("package", ()) if lock.is_file() else ()
    counts = Counter(each["name"] for each in packages)
    return [f"{each['name']}=={each['version']}" for each in packages if counts[each["name"]] == 1]
