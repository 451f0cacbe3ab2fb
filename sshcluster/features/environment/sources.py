"""Packages with no wheel. One of plain Python is built here, and the others made ready for a node.

Nothing tells which kind a package is but its build. So that is tried, with stand-ins for the
compilers that only note that they were called.
"""

import json
import os
import platform
import re
import shutil
import sys
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from sshcluster.base import quoting
from sshcluster.base.digest import digest
from sshcluster.base.errors import HostError
from sshcluster.base.scripts import Scripts
from sshcluster.features.environment import cache
from sshcluster.features.environment.backend import ask_version, build_requirements
from sshcluster.features.environment.explain import NEEDS_TORCH, PREBUILT, BuildError, naming
from sshcluster.features.environment.local_packages import (
    COMPILED_SOURCE,
    files_to_build_from,
    local_digest,
)
from sshcluster.features.environment.lock import Package, local_source, minor_of, python_in
from sshcluster.features.environment.tools import Tools

_SCRIPTS = Scripts(__file__)
_COMPILERS = ("cc", "c++", "gcc", "g++", "clang", "clang++", "gfortran", "mpicc", "swig")
_NOT_ON_A_NODE = {"cargo": "Rust", "rustc": "Rust", "nvcc": "CUDA"}
_ERROR_IN_PYTHON = re.compile(r"\b(ModuleNotFound|Import|Syntax|Attribute|Name)Error:")


@dataclass(frozen=True)
class Source:
    package: Package
    folder: Path  # in the cache; it has the wheel, or what a node needs to build it

    @property
    def name(self) -> str:
        return str(self.package["name"])

    @property
    def wheel(self) -> Path | None:
        return next(self.folder.glob("*.whl"), None)

    @property
    def is_compiled(self) -> bool:
        return (self.folder / "build.json").exists()

    @property
    def tree(self) -> Path:
        return self.folder / "tree"

    @property
    def build(self) -> dict[str, Any]:
        """Its `requirements`, its `version`, and the `subdirectory` of the tree that it is in."""
        return dict(json.loads((self.folder / "build.json").read_bytes()))


def examine_sources(
    tools: Tools, conda: Sequence[Package], packages: Sequence[Package]
) -> list[Source]:
    sources = []
    for package in packages:
        archive = package.get("archive", {})
        if "wheels" in package or re.search(
            r"\.whl\b", archive.get("url") or archive.get("path", "")
        ):
            continue
        entry = cache.cache_folder() / "wheels" / package["name"] / _key(tools, conda, package)
        if not entry.exists():
            with cache.scratch_folder() as scratch:
                _Examination(tools, python_in(conda), package, scratch).run()
                cache.keep(scratch / "entry", entry)
        cache.mark_as_used(entry)
        sources.append(Source(package, entry))
    return sources


def _key(tools: Tools, conda: Sequence[Package], package: Package) -> str:
    """All that decides what is in its wheel."""
    origin = [package.get(kind) for kind in ("sdist", "archive", "vcs", "directory")]
    on_disk = local_source(package) or package.get("sdist", {}).get("path")
    libraries = [each["sha256"] for each in conda] if tools.inputs.conda else []
    return digest(
        json.dumps([origin, tools.inputs.variables], default=str, sort_keys=True),
        local_digest([Path(on_disk)] if on_disk else []),
        minor_of(python_in(conda)),
        str(tools.platform),
        *libraries,
    )


class _Examination:
    """Fills `scratch`/entry with what the cache keeps of one package."""

    def __init__(self, tools: Tools, python: str, package: Package, scratch: Path) -> None:
        self._tools = tools
        self._package = package
        self._scratch = scratch
        self._entry = scratch / "entry"
        self._python = tools.local_python(python)
        self._is_local = "directory" in package
        self._subdirectory = (package.get("vcs") or package.get("archive") or {}).get(
            "subdirectory", ""
        )
        self._note = scratch / "note.json"
        self._calls = scratch / "calls"

    def run(self) -> None:
        self._entry.mkdir()
        (self._scratch / "site").mkdir()
        shutil.copy(_SCRIPTS.path("note_build.py"), self._scratch / "site/sitecustomize.py")
        folder = local_source(self._package) if self._is_local else self._fetch()
        if not folder:
            return
        files = files_to_build_from(folder) if self._is_local else folder.rglob("*")
        has_compiled_code = any(COMPILED_SOURCE.fullmatch(file.name) for file in files)
        requirements = build_requirements(folder)
        if has_compiled_code and any(re.match(r"torch(?![\w.-])", each) for each in requirements):
            raise self._refusal("has to be built against torch")
        if self._build_here(folder, has_compiled_code):
            shutil.rmtree(self._entry / "tree", ignore_errors=True)
            return
        for wheel in self._entry.glob("*.whl"):
            wheel.unlink()
        for file in files_to_build_from(folder) if self._is_local else ():
            (copy := self._entry / "tree" / file.relative_to(folder)).parent.mkdir(
                parents=True, exist_ok=True
            )
            shutil.copy(file, copy)
        build = {
            # The note has those too that the package asks for only as it is built.
            "requirements": requirements + json.loads(self._note.read_bytes())["installed"],
            "version": self._package.get("version") or ask_version(folder, self._python) or "0",
            "subdirectory": self._subdirectory,
        }
        (self._entry / "build.json").write_text(json.dumps(build))

    def _fetch(self) -> Path | None:
        """uv knows the passwords and the proxies. We end its build once it has the source."""
        downloads = self._scratch / "downloads"
        package = {key: value for key, value in self._package.items() if key != "marker"}
        options = [f"--python={self._python}", f"--cache-dir={downloads}", "--no-build-isolation"]
        variables = self._watching() | {"SSHCLUSTER_END_BUILD": "1"}
        try:
            self._tools.install_packages(
                [package], self._scratch / "unused", *options, variables=variables
            )
        except HostError:
            if not self._note.exists():
                raise
        else:  # uv's own backend runs no Python, and builds only plain wheels
            shutil.copy(min(downloads.rglob("*.whl"), key=lambda f: len(f.parts)), self._entry)
            return None
        folder = Path(json.loads(self._note.read_bytes())["folder"])
        self._note.unlink()
        top = (folder, *folder.parents)[len(Path(self._subdirectory).parts)]
        ignored = shutil.ignore_patterns(".git")
        shutil.copytree(top, self._entry / "tree", symlinks=True, ignore=ignored)
        return folder

    def _build_here(self, folder: Path, has_compiled_code: bool) -> bool:
        """Whether that has given the wheel which a node would have built."""
        failure = self._try_to_build(folder)
        called = set(self._calls.read_text().split())
        if failure and (languages := [_NOT_ON_A_NODE[c] for c in called if c in _NOT_ON_A_NODE]):
            raise self._refusal(f"has {languages[0]} code to compile", "platform")
        if called.intersection(_COMPILERS):
            return False
        if failure:
            # It may have stopped for want of Linux, or of a tool that the node will be given.
            is_hopeless = _ERROR_IN_PYTHON.search(str(failure.output)) or not self._note.exists()
            if is_hopeless or not has_compiled_code:
                raise failure
            return False
        is_like_the_nodes = (sys.platform, platform.machine()) == (
            "linux",
            self._tools.platform.cpu,
        )
        is_plain = any(self._entry.glob("*-any.whl")) and not has_compiled_code
        return is_like_the_nodes or is_plain

    def _try_to_build(self, folder: Path) -> HostError | None:
        tools = self._tools
        (stand_ins := self._scratch / "bin").mkdir()
        self._calls.touch()
        for name in (*_COMPILERS, *_NOT_ON_A_NODE):
            script = f"#!/bin/sh\necho {name} >>{quoting.quote(str(self._calls))}\nexit 1\n"
            (stand_ins / name).write_text(script)
            (stand_ins / name).chmod(0o755)
        variables = {"PATH": f"{stand_ins}:{os.environ.get('PATH', '')}", "CC": "cc", "CXX": "c++"}
        variables |= tools.index_variables()
        options = [] if self._is_local else ["--no-sources"]
        options += ["--wheel", "--no-create-gitignore"]
        try:
            tools.uv(
                *(
                    "build",
                    folder,
                    f"--out-dir={self._entry}",
                    f"--python={self._python}",
                    *options,
                ),
                variables={**tools.inputs.variables, **variables, **self._watching()},
                quiet=False,  # or the build's own error is left out
            )
        except BuildError as error:
            if NEEDS_TORCH in "\n".join(error.output):
                raise self._refusal("has to be built against torch") from error
            message = f"{self._title} has no wheel, and fails to build{self._lines}"
            return BuildError(error.check, message, error.fix, error.output)
        return None

    def _watching(self) -> dict[str, str]:
        return {"PYTHONPATH": str(self._scratch / "site"), "SSHCLUSTER_BUILD_NOTE": str(self._note)}

    @property
    def _title(self) -> str:
        return f"{self._package['name']} {self._package.get('version', '')}".strip()

    @property
    def _lines(self) -> str:
        return naming(self._package["name"], self._tools.written)

    def _refusal(self, cause: str, check: str = "packages") -> HostError:
        message = f"{self._title} has no wheel, and {cause}, which sshcluster does not do"
        return HostError(check, message + self._lines, PREBUILT)
