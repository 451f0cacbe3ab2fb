"""The lock beside the cluster file: a standard pylock.toml, with a table of our own at its end."""

import hashlib
import json
import os
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from posixpath import basename
from typing import Any

import tomli

from sshcluster.base.digest import digest
from sshcluster.base.errors import HostError
from sshcluster.base.model import EnvironmentSpec
from sshcluster.features.environment.files import read_text
from sshcluster.features.environment.inputs import Inputs

_FORMAT = 1
_HEADER = "# Written by sshcluster. Keep it with the cluster file; `up --upgrade` renews it.\n"
_PATH = re.compile(r'(?<=\bpath = )"(?:[^"\\]|\\.)*"')
_NOT_SOURCE = re.compile(
    r"\..*|pylock\..*|.*\.egg-info|__pycache__|build|dist|node_modules|sshcluster-jobs"
)
_HASHED_BYTES = 4_000_000  # of each file; past that, only its size counts


@dataclass(frozen=True)
class Platform:
    cpu: str
    glibc: tuple[int, ...]

    def __str__(self) -> str:
        return f"{self.cpu} with glibc {self.glibc_text}"

    @property
    def glibc_text(self) -> str:
        return ".".join(map(str, self.glibc))

    def runs_on(self, other: "Platform") -> bool:
        return self.cpu == other.cpu and self.glibc <= other.glibc


@dataclass(frozen=True)
class Lock:
    text: str
    folder: Path  # where its relative paths start

    @cached_property
    def _data(self) -> dict[str, Any]:
        return tomli.loads(self.text)

    @property
    def _own(self) -> dict[str, Any]:
        return dict(self._data["tool"]["sshcluster"])

    @property
    def platform(self) -> Platform:
        return Platform(self._own["cpu"], tuple(map(int, self._own["glibc"].split("."))))

    @property
    def conda(self) -> list[dict[str, Any]]:
        return list(self._own["conda"])

    @property
    def python(self) -> str:
        return python_in(self.conda)

    @property
    def packages(self) -> list[dict[str, Any]]:
        return list(self._data.get("packages", ()))

    @property
    def variables(self) -> dict[str, str]:
        return dict(self._own["variables"])

    @cached_property
    def name(self) -> str:
        """The environment's name. It follows from the packages, and not from their URLs."""
        parts = [str(self.platform), self._own["local"], *(each["sha256"] for each in self.conda)]
        parts += map("=".join, self.variables.items())
        for package in self.packages:
            files = package.get("wheels") or [package.get("sdist") or package.get("archive") or {}]
            parts += [package["name"], package.get("vcs", {}).get("commit-id", "")]
            parts += sorted(
                f"{basename(f.get('url') or f.get('path', ''))}{f.get('hashes')}" for f in files
            )
        return f"py{self.python}-{digest(*parts, length=12)}"

    @property
    def has_same_sources(self) -> bool:
        """Whether the packages that come from this machine's disk are as they were."""
        return bool(self._own["local"] == _local_digest(self.packages, self.folder))

    def is_for(self, inputs: Inputs) -> bool:
        return self._own["inputs"] == inputs.fingerprint and self.has_same_sources

    def text_for(self, folder: Path) -> str:
        """The lock's text, with its relative paths rewritten for a copy in that folder."""
        return _moved(self.text, self.folder, folder)

    def save(self, path: Path) -> None:
        draft = path.with_name(f".{path.name}.{os.getpid()}")
        try:
            draft.write_text(self.text, encoding="utf-8")
            draft.replace(path)
        except OSError as error:
            message = f"the lock {path} cannot be written: {error.strerror}"
            raise HostError(
                "packages", message, "Move the cluster file to a folder of yours."
            ) from error


def python_in(conda: Sequence[Mapping[str, Any]]) -> str:
    return str({each["name"]: each["version"] for each in conda}["python"])


def make_lock(
    pylock: Path,
    folder: Path,
    inputs: Inputs,
    platform: Platform,
    conda: Sequence[Mapping[str, Any]],
) -> Lock:
    """`pylock` is uv's part."""
    text = _moved(pylock.read_text(encoding="utf-8"), pylock.parent, folder)
    local = _local_digest(tomli.loads(text).get("packages", ()), folder)
    own: dict[str, object] = {"format": _FORMAT, "inputs": inputs.fingerprint, "local": local}
    own |= {
        "cpu": platform.cpu,
        "glibc": platform.glibc_text,
        "variables": list(inputs.variables.items()),
    }
    records = "".join(f"    {{ {', '.join(_pairs(record))} }},\n" for record in conda)
    table = "\n".join(["[tool.sshcluster]", *_pairs(own), f"conda = [\n{records}]"])
    return Lock(f"{_HEADER}{text}\n{table}\n", folder)


def read_lock(path: Path) -> Lock | None:
    return parse_lock(read_text(path) + "\n", path) if os.path.lexists(path) else None


def pinned_name(spec: EnvironmentSpec) -> str | None:
    return lock.name if (lock := read_lock(Path(spec.lock))) else None


def parse_lock(text: str, path: Path) -> Lock:
    lock = Lock(text, path.parent)
    fix = "Restore it, or remove it to have a new one made."
    try:
        if lock._own["format"] != _FORMAT:
            raise HostError("packages", f"{path} is from a newer sshcluster", "Upgrade sshcluster.")
        _ = lock.name, lock._own["inputs"]
    except (ValueError, LookupError, TypeError, AttributeError) as error:
        message = f"{path} is not a lock that sshcluster wrote, or it is damaged"
        raise HostError("packages", message, fix, [str(error)]) from error
    return lock


def _pairs(table: Mapping[str, Any]) -> list[str]:
    return [
        f"{key} = {json.dumps(value, ensure_ascii=False)}"
        for key, value in table.items()
        if value is not None
    ]


def _moved(text: str, old: Path, new: Path) -> str:
    def move(match: re.Match[str]) -> str:
        path = os.path.relpath(old.resolve() / json.loads(match[0]), new.resolve())
        return json.dumps(path, ensure_ascii=False)

    return _PATH.sub(move, text)


def local_source(package: Mapping[str, Any]) -> str | None:
    return (package.get("directory") or package.get("archive") or {}).get("path") or None


def _local_digest(packages: Sequence[Mapping[str, Any]], folder: Path) -> str:
    found = hashlib.sha256()
    for path in (folder / path for path in map(local_source, packages) if path):
        for file in sorted(_source_files(path)) if path.is_dir() else filter(Path.is_file, [path]):
            found.update(os.fsencode(f"{file.relative_to(path)} {file.stat().st_size}"))
            with file.open("rb") as opened:
                found.update(opened.read(_HASHED_BYTES))
    return found.hexdigest()[:20]


def _source_files(top: Path) -> set[Path]:
    """What may go into its wheel: the build's own files, and all in the folders that have code."""
    found = {*top.glob("*.py"), top / "pyproject.toml", top / "setup.cfg"}
    for child in (each for each in top.iterdir() if not _NOT_SOURCE.fullmatch(each.name)):
        has_code = child.name == "src" or any(child.glob("*.py")) or any(child.glob("*/*.py"))
        for folder, folders, names in os.walk(child) if has_code else ():
            is_environment = "pyvenv.cfg" in names or "conda-meta" in folders
            folders[:] = [f for f in folders if not (is_environment or _NOT_SOURCE.fullmatch(f))]
            found.update(Path(folder, name) for name in names if not _NOT_SOURCE.fullmatch(name))
    return set(filter(Path.is_file, found))
