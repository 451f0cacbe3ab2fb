"""The project as a Python package: where it imports from, its programs, and what it needs."""

import contextlib
import re
import subprocess
import sys
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from packaging.requirements import InvalidRequirement, Requirement
from packaging.utils import canonicalize_name

from sshcluster.base import quoting
from sshcluster.base.digest import digest
from sshcluster.base.errors import HostError
from sshcluster.features.environment.backend import ask_version
from sshcluster.features.environment.cache import cache_folder
from sshcluster.features.environment.files import read_text, read_toml
from sshcluster.features.environment.requirements import read_lines
from sshcluster.features.jobs.project.files import Project

FOLDER = ".sshcluster-package"  # what an install would have added
_IMPORTS_SRC = re.compile(rb"^\s*(from|import) src\b", re.M)
_MAY_HOLD_VERSION = re.compile(r"__(init|about)__\.py|setup\.(py|cfg)|.*version.*", re.I)
_PROGRAM = """\
import pkgutil, sys
sys.argv[:1], sys.path[:1] = [], []
sys.exit(pkgutil.resolve_name({target!r})())
"""


@dataclass(frozen=True)
class Package:
    imports: Sequence[str]  # folders of the project, for PYTHONPATH
    files: Mapping[str, str]  # to add to it, by path
    requirements: Sequence[Requirement]
    lacks_version: bool  # its build backend has failed to tell it


def read_package(project: Project) -> Package:
    """A list that cannot be read is no reason to refuse a job, which may not need it."""
    data: dict[str, Any] = {}
    lines: list[object] = []
    with contextlib.suppress(HostError):
        if Path("pyproject.toml") in project.files:
            data = read_toml(project.folder / "pyproject.toml")
    with contextlib.suppress(HostError):
        if Path("requirements.txt") in project.files:
            listed = read_lines(project.folder / "requirements.txt")
            lines += (line.text for line in listed if not line.is_constraint)
    lines += _at(data, "project.dependencies", list)
    lines += [name for name in _at(data, "tool.poetry.dependencies", dict) if name != "python"]
    about = _at(data, "project", dict) or _at(data, "tool.poetry", dict)
    is_dynamic = "version" in _at(about, "dynamic", list)
    version = _dynamic_version(project) if is_dynamic else _at(about, "version", str)
    files = dict(_installed_files(about, version or "0"))
    imports = [*_source_folders(project, data), *([FOLDER] if files else [])]
    requirements = [each for line in lines for each in _requirement(str(line))]
    return Package(imports, files, requirements, lacks_version=is_dynamic and not version)


def lacking(
    requirements: Sequence[Requirement], installed: Mapping[str, str], python: str
) -> list[str]:
    """Those that a node with these versions of packages and of Python does not meet."""
    versions = {canonicalize_name(name): version for name, version in installed.items()}
    node = {"sys_platform": "linux", "platform_system": "Linux", "os_name": "posix"}
    node |= {"python_full_version": python, "python_version": python.rpartition(".")[0]}
    found = []
    for each in requirements:
        with contextlib.suppress(ValueError, KeyError):  # a marker or a version of no known form
            if each.marker and not each.marker.evaluate(node):
                continue
            if (version := versions.get(canonicalize_name(each.name))) is None:
                found.append(each.name)
            elif not each.specifier.contains(version, prereleases=True):
                found.append(f"{each.name}{each.specifier} (it has {version})")
    return list(dict.fromkeys(found))


def _at(data: Any, path: str, kind: type) -> Any:
    for key in path.split("."):
        data = data.get(key) if isinstance(data, dict) else None
    return data if isinstance(data, kind) else kind()


def _requirement(line: str) -> Iterator[Requirement]:
    with contextlib.suppress(InvalidRequirement):  # an option, or a path
        yield Requirement(re.sub(r"\s(--hash.*|\\)$", "", line))


def _source_folders(project: Project, data: dict[str, Any]) -> list[str]:
    named = [_at(data, "tool.setuptools.package-dir.", str)]
    named += _at(data, "tool.setuptools.packages.find.where", list)
    # Where `src` is itself the package, a src/types.py would hide Python's own.
    if Path("src/__init__.py") not in project.files and not project.mentions(_IMPORTS_SRC):
        named.append("src")
    folders = dict.fromkeys(Path(str(name)) for name in named)
    return [str(each) for each in folders if each.parts and each in project.folders]


def _dynamic_version(project: Project) -> str | None:
    """The backend takes seconds to answer, so it is asked again only if that may have changed."""
    folder = project.folder
    settings = read_text(folder / "pyproject.toml")
    named = (f for f in project.files if _MAY_HOLD_VERSION.fullmatch(f.name) or f.stem in settings)
    state = [settings]
    for file in named:
        with contextlib.suppress(OSError):
            state.append(f"{file} {(folder / file).stat().st_mtime_ns}")
    with contextlib.suppress(OSError):
        describe = ["git", "describe", "--tags", "--long", "--always", "--dirty"]
        state.append(str(subprocess.run(describe, cwd=folder, capture_output=True).stdout))
    kept = cache_folder() / "versions" / digest(str(folder))
    with contextlib.suppress(OSError, ValueError):
        known_state, version = kept.read_text().split()
        if known_state == digest(*state):
            return version
    if found := ask_version(folder, Path(sys.executable)):
        kept.parent.mkdir(exist_ok=True)
        kept.write_text(f"{digest(*state)} {found}")
    return found


def _installed_files(about: dict[str, Any], version: str) -> Iterator[tuple[str, str]]:
    """So that its programs run, and importlib.metadata knows its version."""
    if not re.fullmatch(r"[\w.-]+", name := _at(about, "name", str)):
        return
    info = f"{FOLDER}/{canonicalize_name(name).replace('-', '_')}.dist-info"
    yield f"{info}/METADATA", f"Metadata-Version: 2.1\nName: {name}\nVersion: {version}\n"
    for program, target in _at(about, "scripts", dict).items():
        if re.fullmatch(r"\w[\w.-]*", program) and isinstance(target, str):
            code = _PROGRAM.format(target="".join(target.partition("[")[0].split()))
            words = quoting.join(["-c", code, program])
            yield f"{FOLDER}/bin/{program}", f'#!/bin/sh\nexec "$SSHCLUSTER_PYTHON" {words} "$@"\n'
