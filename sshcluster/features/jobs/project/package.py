"""The project as a Python package: where it imports from, its programs, and what it needs."""

import contextlib
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from packaging.requirements import InvalidRequirement, Requirement
from packaging.utils import canonicalize_name

from sshcluster.base import quoting
from sshcluster.base.errors import HostError
from sshcluster.features.environment.files import read_toml
from sshcluster.features.environment.inputs import requirement_lines
from sshcluster.features.jobs.project.files import Project

FOLDER = ".sshcluster-package"  # what an install would have added
_IMPORTS_SRC = re.compile(rb"^\s*(from|import) src\b", re.M)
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


def read_package(project: Project) -> Package:
    """A list that cannot be read is no reason to refuse a job, which may not need it."""
    data: dict[str, Any] = {}
    lines: list[object] = []
    with contextlib.suppress(HostError):
        if Path("pyproject.toml") in project.files:
            data = read_toml(project.folder / "pyproject.toml")
    with contextlib.suppress(HostError):
        if Path("requirements.txt") in project.files:
            lines += requirement_lines(project.folder / "requirements.txt")
    lines += _at(data, "project.dependencies", list)
    lines += [name for name in _at(data, "tool.poetry.dependencies", dict) if name != "python"]
    files = dict(_installed_files(_at(data, "project", dict) or _at(data, "tool.poetry", dict)))
    imports = [*_source_folders(project, data), *([FOLDER] if files else [])]
    return Package(imports, files, [each for line in lines for each in _requirement(str(line))])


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


def _installed_files(about: dict[str, Any]) -> Iterator[tuple[str, str]]:
    """So that its programs run, and importlib.metadata knows its version."""
    if not re.fullmatch(r"[\w.-]+", name := _at(about, "name", str)):
        return
    version = _at(about, "version", str) or "0"
    info = f"{FOLDER}/{canonicalize_name(name).replace('-', '_')}.dist-info"
    yield f"{info}/METADATA", f"Metadata-Version: 2.1\nName: {name}\nVersion: {version}\n"
    for program, target in _at(about, "scripts", dict).items():
        if re.fullmatch(r"\w[\w.-]*", program) and isinstance(target, str):
            code = _PROGRAM.format(target="".join(target.partition("[")[0].split()))
            words = quoting.join(["-c", code, program])
            yield f"{FOLDER}/bin/{program}", f'#!/bin/sh\nexec "$SSHCLUSTER_PYTHON" {words} "$@"\n'
