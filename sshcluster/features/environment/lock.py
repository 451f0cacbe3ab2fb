"""The lock beside the cluster file: a standard pylock.toml, with tables of our own at its end."""

import json
import os
import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from posixpath import basename
from typing import Any

import tomli
import tomli_w
from packaging.version import Version

from sshcluster.base.digest import digest
from sshcluster.base.errors import HostError
from sshcluster.base.model import EnvironmentSpec
from sshcluster.features.environment.files import read_text
from sshcluster.features.environment.inputs import Inputs
from sshcluster.features.environment.local_packages import local_digest

FORMAT = 2
_HIGHEST_LEVEL = 4  # a lock of format 1 holds nothing that depends on it
_HEADER = "# Written by sshcluster. Keep it with the cluster file; `up --upgrade` renews it.\n"
_NO_PACKAGES = f'{_HEADER}lock-version = "1.0"\ncreated-by = "sshcluster"\npackages = []\n'
_REVISIONS = "[tool.sshcluster-data]"  # the last table, which outlasts each renewal of the rest
_PATH = re.compile(r'(?<=\bpath = )"(?:[^"\\]|\\.)*"')

Package = Mapping[str, Any]  # as a pylock.toml has it, or one of conda's records


@dataclass(frozen=True)
class Gpu:
    host: str
    cuda: str  # the newest version that its driver supports
    driver: int | None = None
    model: str = ""
    capability: float | None = None
    is_guess: bool = False  # it steers a new choice, but rules nothing out


@dataclass(frozen=True)
class Platform:
    cpu: str
    glibc: tuple[int, ...]
    cpu_level: int = 1  # of x86-64, from 1 to 4
    cuda: str = ""  # the newest version that all GPUs support; empty if none is known
    gpus: tuple[Gpu, ...] | None = field(default=None, compare=False)  # None if not known

    def __str__(self) -> str:
        return f"{self.cpu} with glibc {self.glibc_text}"

    @property
    def glibc_text(self) -> str:
        return ".".join(map(str, self.glibc))

    def common_with(self, other: "Platform") -> "Platform":
        """What is built for the result runs on both."""
        return replace(
            self,
            glibc=min(self.glibc, other.glibc),
            cpu_level=min(self.cpu_level, other.cpu_level),
            cuda=min(filter(None, [self.cuda, other.cuda]), key=Version, default=""),
        )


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
    def format(self) -> int:
        return int(self._own["format"])

    @property
    def platform(self) -> Platform:
        own = self._own
        glibc = tuple(map(int, own["glibc"].split(".")))
        return Platform(
            own["cpu"], glibc, int(own.get("cpu_level", _HIGHEST_LEVEL)), own.get("cuda", "")
        )

    @property
    def conda(self) -> list[Package]:
        return list(self._own["conda"])

    @property
    def python(self) -> str:
        return python_in(self.conda)

    @cached_property
    def packages(self) -> list[Package]:
        return packages_in(self.text, self.folder)

    @property
    def variables(self) -> dict[str, str]:
        return dict(self._own["variables"])

    def has(self, *names: str) -> bool:
        return any(each["name"] in names for each in (*self.conda, *self.packages))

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
        # With format 1, these same packages made an environment in which numba finds no CUDA.
        if self.format > 1 and self.has("numba") and self.has("cuda-version", "cudatoolkit"):
            parts.append("conda-meta")
        return f"py{self.python}-{digest(*parts, length=12)}"

    @property
    def has_same_sources(self) -> bool:
        """Whether the packages that come from this machine's disk are as they were."""
        return bool(self._own["local"] == _local_digest(self.packages))

    def is_for(self, inputs: Inputs) -> bool:
        return self._own["inputs"] == inputs.fingerprint and self.has_same_sources

    def save(self, path: Path) -> None:
        _write(path, self.text, _read_parts(path)[1])


def read_revisions(path: Path) -> dict[str, str]:
    """The commit of each repository of `data`."""
    try:
        revisions = tomli.loads(_read_parts(path)[1])
        if not all(re.fullmatch("[0-9a-f]{40}", each) for each in revisions.values()):
            raise ValueError("a revision is not a commit's hash")
    except (ValueError, TypeError) as error:
        fix = f"Restore it, or remove the lines from {_REVISIONS} on."
        raise HostError("data", f"{path} is damaged", fix, [str(error)]) from error
    return revisions


def save_revisions(path: Path, revisions: Mapping[str, str]) -> None:
    _write(
        path, _read_parts(path)[0] or _NO_PACKAGES, tomli_w.dumps(dict(sorted(revisions.items())))
    )


def _read_parts(path: Path) -> tuple[str, str]:
    """The environment's, and the lines of the table of revisions."""
    text = read_text(path) + "\n" if os.path.lexists(path) else ""
    environment, _, revisions = text.partition(f"\n{_REVISIONS}")
    return environment, revisions.lstrip()


def _write(path: Path, environment: str, revisions: str) -> None:
    draft = path.with_name(f".{path.name}.{os.getpid()}")
    try:
        ending = f"\n{_REVISIONS}\n{revisions}" if revisions else ""
        draft.write_text(environment + ending, encoding="utf-8")
        draft.replace(path)
    except OSError as error:
        message = f"the lock {path} cannot be written: {error.strerror}"
        fix = "Move the cluster file to a folder of yours."
        raise HostError("packages", message, fix) from error


def python_in(conda: Sequence[Package]) -> str:
    return str({each["name"]: each["version"] for each in conda}["python"])


def minor_of(python: str) -> str:
    return ".".join(python.split(".")[:2])


def packages_in(pylock: str, folder: Path) -> list[Package]:
    """With full paths."""
    text = _with_paths(pylock, lambda path: os.path.normpath(folder.resolve() / path))
    return list(tomli.loads(text).get("packages", ()))


def as_pylock(packages: Sequence[Package]) -> str:
    return tomli_w.dumps({"lock-version": "1.0", "created-by": "sshcluster", "packages": packages})


def make_lock(
    pylock: Path, folder: Path, inputs: Inputs, platform: Platform, conda: Sequence[Package]
) -> Lock:
    """`pylock` is uv's part."""
    text = _with_paths(
        pylock.read_text(encoding="utf-8"),
        lambda path: os.path.relpath(pylock.parent.resolve() / path, folder.resolve()),
    )
    own = {
        "format": FORMAT,
        "inputs": inputs.fingerprint,
        "local": _local_digest(packages_in(text, folder)),
        "cpu": platform.cpu,
        "cpu_level": platform.cpu_level,
        "glibc": platform.glibc_text,
        "cuda": platform.cuda,
        "variables": list(inputs.variables.items()),
    }
    records = "".join(f"    {{ {', '.join(_pairs(record))} }},\n" for record in conda)
    table = "\n".join(["[tool.sshcluster]", *_pairs(own), f"conda = [\n{records}]"])
    return Lock(f"{_HEADER}{text}\n{table}\n", folder)


def read_lock(path: Path) -> Lock | None:
    text = _read_parts(path)[0]
    return None if text.split() == _NO_PACKAGES.split() or not text else parse_lock(text, path)


def pinned_name(spec: EnvironmentSpec) -> str | None:
    return lock.name if (lock := read_lock(Path(spec.lock))) else None


def parse_lock(text: str, path: Path) -> Lock:
    lock = Lock(text, path.parent)
    fix = "Restore it, or remove it to have a new one made."
    try:
        if lock.format > FORMAT:
            raise HostError("packages", f"{path} is from a newer sshcluster", "Upgrade sshcluster.")
        _ = lock.name, lock._own["inputs"], Version(lock.platform.cuda or "0")
    except (ValueError, LookupError, TypeError, AttributeError) as error:
        message = f"{path} is not a lock that sshcluster wrote, or it is damaged"
        raise HostError("packages", message, fix, [str(error)]) from error
    return lock


def local_source(package: Package) -> Path | None:
    path = (package.get("directory") or package.get("archive") or {}).get("path")
    return Path(path) if path else None


def _local_digest(packages: Sequence[Package]) -> str:
    return local_digest(filter(None, map(local_source, packages)))


def _pairs(table: Mapping[str, Any]) -> list[str]:
    return [
        f"{key} = {json.dumps(value, ensure_ascii=False)}"
        for key, value in table.items()
        if value is not None
    ]


def _with_paths(pylock: str, change: Callable[[str], str]) -> str:
    return _PATH.sub(lambda m: json.dumps(change(json.loads(m[0])), ensure_ascii=False), pylock)
