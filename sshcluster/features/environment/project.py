"""What a project's folder asks for: its pyproject.toml or setup.py, and the lock beside it."""

import json
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from sshcluster.features.environment.files import bad_file, read_text, read_toml
from sshcluster.features.environment.poetry import PoetryNeeds, read_poetry
from sshcluster.features.environment.requirements import Line, listed_in

_SETUP_FILES = ("setup.py", "setup.cfg")
_SETS_DEPENDENCIES = ("pyproject.toml", *_SETUP_FILES, "requirements.txt")
_BUILDS_AN_EXTENSION = re.compile(r"ext[_-]modules|scikit_build_core|mesonpy")


@dataclass(frozen=True)
class ProjectNeeds:
    python: str = ""  # the versions that it allows
    extras: Sequence[str] = ()
    files: Sequence[Path] = ()  # for uv to read
    has_uv_lock: bool = False
    poetry: PoetryNeeds | None = None  # in place of the files
    texts: Sequence[str] = ()  # all that decides its dependencies
    lines: Sequence[Line] = ()  # where it names them, for messages
    has_extension: bool = False


def read_project(folder: Path, extras: Sequence[str]) -> ProjectNeeds:
    file = folder / "pyproject.toml"
    setup_files = [folder / name for name in _SETUP_FILES if _describes_a_package(folder / name)]
    data = read_toml(file) if file.exists() or not setup_files else {}
    project = data.get("project", {})
    tools = data.get("tool", {})
    if not (project or setup_files or "build-system" in data or {"poetry", "uv"} & tools.keys()):
        fix = "Name the file that lists them, such as `requirements: requirements.txt`."
        raise bad_file(file, "lists no dependencies, only the settings of tools", fix)

    optional = [project.get("optional-dependencies", {}).get(name) for name in extras]
    texts = [
        json.dumps([project.get("dependencies"), tools.get("uv"), extras, optional], default=str)
    ]
    if "dependencies" not in project:  # the build backend knows them
        found = (folder / name for name in _SETS_DEPENDENCIES if (folder / name).is_file())
        texts += map(read_text, found)
    python = str(project.get("requires-python", "")).replace(" ", "")
    locks = [top / "uv.lock" for top in _tops(folder) if (top / "uv.lock").is_file()][:1]
    texts += map(read_text, locks)

    files = [file] if data else setup_files[:1]
    poetry = None
    if not locks and _is_poetrys(folder, data):
        files = []
        poetry = read_poetry(file, extras)
        python = python or poetry.python
        texts += [*poetry.pins, *poetry.urls, *sorted(poetry.bound), *poetry.commits.values()]
        texts += (each for each in poetry.requirements if " @ git+" in each)
    if (chosen := folder / ".python-version").is_file():
        version = re.search(r"^(?:cpython[@-])?(3\.\d+(?:\.\d+)?)\b", read_text(chosen), re.M)
        python = f"{version[1]}.*" if version else python
    named = [*project.get("dependencies", ()), *tools.get("poetry", {}).get("dependencies", ())]
    lines = listed_in(file, map(str, named)) if named else []
    builds = "".join(map(read_text, [*setup_files, *([file] if data else [])]))
    has_extension = bool(_BUILDS_AN_EXTENSION.search(builds))
    return ProjectNeeds(python, extras, files, bool(locks), poetry, texts, lines, has_extension)


def _describes_a_package(file: Path) -> bool:
    """A setup.cfg, too, may hold only the settings of tools."""
    return file.is_file() and (file.suffix == ".py" or "[options]" in read_text(file))


def _is_poetrys(folder: Path, data: Mapping[str, Any]) -> bool:
    own = data.get("tool", {}).get("poetry", {})
    is_used = "source" in own or (folder / "poetry.lock").is_file()
    return "dependencies" in own or (is_used and "dependencies" in data.get("project", {}))


def _tops(folder: Path) -> Iterator[Path]:
    """The project, and the uv workspace that it may be part of."""
    yield folder
    for file in (parent / "pyproject.toml" for parent in folder.parents):
        if file.is_file() and "[tool.uv.workspace]" in read_text(file):
            yield file.parent
