"""Runs uv and rattler for the nodes' platform, and says what their failures mean."""

import contextlib
import json
import os
import re
import subprocess
import sys
import tempfile
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from uv import find_uv_bin

from sshcluster.base.errors import HostError
from sshcluster.base.quoting import without_passwords
from sshcluster.features.environment import indexes
from sshcluster.features.environment.inputs import Inputs
from sshcluster.features.environment.lock import Platform

SUBDIRS = {"x86_64": "linux-64", "aarch64": "linux-aarch64"}
# The levels that uv has a name for, each with conda's packages at that level or below.
GLIBC_LEVELS = [(2, minor) for minor in (17, 28, *range(31, 41))]
# Stands in files for the folder on a node. A path in a program can only be replaced by a shorter.
PREFIX = "/" + "sshcluster_" * 18

_SETTINGS = "Check the network, and the index, proxy and certificate settings of pip, uv or conda."
_CAUSES = [
    (
        r"Failed to (fetch|download `)|error sending request|could not be queried|GatewayError"
        r"|failed to fetch|network was disabled",
        "index",
        "a package index cannot be reached, or refuses us",
        _SETTINGS,
    ),
    (
        r"not found in the (package registry|provided package)|No candidates were found for",
        "packages",
        "a package was not found",
        "Check its spelling and version, and that it is in an index that you have set up.",
    ),
    (
        r"no (usable )?wheels|matching (platform|Python)|wheel is not compatible|__glibc"
        r"|doesn't have a source distribution or wheel",
        "platform",
        "a package has no build for {target}",
        "Choose a version of it, or a `python:`, that has one. The lines above may name them.",
    ),
    (
        r"No solution found|SolverError",
        "packages",
        "the packages conflict",
        "Loosen or remove one of the versions that the lines above name.",
    ),
]


def cache_folder() -> Path:
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache", "sshcluster").resolve()


@contextlib.contextmanager
def scratch_folder() -> Iterator[Path]:
    """Beside the caches, so that their files can be linked into it and need not be copied."""
    cache_folder().mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(prefix="scratch-", dir=cache_folder()) as name:
        yield Path(name)


@dataclass(frozen=True)
class Tools:
    inputs: Inputs
    platform: Platform
    timeout: float

    def uv(self, *arguments: object, more_indexes: Sequence[str] = ()) -> str:
        variables = indexes.uv_variables(self.inputs.folder, self.inputs.index_options)
        variables["UV_PYTHON_DOWNLOADS"] = "never"
        if more_indexes:
            known = variables.get("UV_EXTRA_INDEX_URL", "")
            variables["UV_EXTRA_INDEX_URL"] = " ".join([known, *more_indexes])
        if indexes.is_index_forbidden():
            arguments += ("--no-index",)
        return self._run([find_uv_bin(), "--color=never", "--quiet", *arguments], variables)

    def target(self, python: str) -> list[str]:
        """uv's options for the nodes. It needs an interpreter only to build a source package."""
        platform = f"{self.platform.cpu}-manylinux_{self.platform.glibc_text.replace('.', '_')}"
        return [
            f"--python={sys.executable}",
            f"--python-version={python}",
            f"--python-platform={platform}",
        ]

    def solve_conda(self, preferences: Sequence[Sequence[str]], cuda: str) -> list[dict[str, Any]]:
        inputs = self.inputs
        virtual = {"__unix": "0", "__linux": "4.18", "__glibc": self.platform.glibc_text}
        if cuda := os.environ.get("CONDA_OVERRIDE_CUDA", cuda):
            virtual["__cuda"] = cuda
        channels = [*map(without_passwords, inputs.channels), "conda-forge"]
        # zstd unpacks what we send, on a node that has nothing else.
        specs = [inputs.python, "zstd", *map(self._with_channel_url, inputs.conda)]
        return list(
            self._rattler("solve", channels, specs=specs, virtual=virtual, preferences=preferences)
        )

    def install_conda(self, records: Sequence[Mapping[str, Any]], folder: Path) -> None:
        channels = [record["channel"] for record in records]
        self._rattler("install", channels, records=records, folder=str(folder), prefix=PREFIX)

    def _with_channel_url(self, spec: str) -> str:
        channel, colons, rest = spec.rpartition("::")
        return indexes.channel_url(channel, self.inputs.urls) + colons + rest if channel else spec

    def _rattler(self, verb: str, channels: Sequence[str], **request: object) -> Any:
        urls = {
            name: indexes.channel_url(name, self.inputs.urls) for name in dict.fromkeys(channels)
        }
        cache = str(cache_folder() / "conda")
        subdir = SUBDIRS[self.platform.cpu]
        request |= {"cache": cache, "subdir": subdir, "channels": urls}
        # Run as code, so that its own folder's modules cannot hide others.
        main = Path(__file__).with_name("rattler_main.py").read_text()
        argv = [sys.executable, "-c", f"import sys; del sys.path[0]\n{main}", verb]
        variables = indexes.conda_variables(self.inputs.folder)
        return json.loads(self._run(argv, variables, json.dumps(request)))

    def _run(self, argv: Sequence[object], variables: Mapping[str, str], request: str = "") -> str:
        try:
            done = subprocess.run(
                list(map(str, argv)),
                input=request,
                env=variables,
                cwd=self.inputs.folder,
                capture_output=True,
                errors="replace",
                timeout=self.timeout,
            )
        except subprocess.TimeoutExpired:
            message = f"fetching the packages took over {self.timeout:g} s"
            raise HostError("index", message, "Raise provider.sshcluster.timeouts.setup.") from None
        if done.returncode:
            raise explain(done.stderr, self.platform)
        return done.stdout


def explain(said: str, platform: Platform) -> HostError:
    lines = [line.rstrip() for line in without_passwords(said).splitlines() if line.strip()]
    shown = lines if len(lines) <= 16 else lines[:8] + lines[-8:]
    text = " ".join(said.split())
    for pattern, check, message, fix in _CAUSES:
        if re.search(pattern, text):
            return HostError(check, message.format(target=platform), fix, shown)
    fix = "Correct what the lines above name. A package with compiled code needs a wheel."
    return HostError("packages", "the environment cannot be built", fix, shown)
