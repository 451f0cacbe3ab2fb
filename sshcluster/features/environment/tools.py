"""Runs uv, rattler and micromamba for the nodes' platform."""

import contextlib
import json
import os
import re
import subprocess
import sys
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from uv import find_uv_bin

from sshcluster.base.errors import HostError
from sshcluster.base.quoting import without_passwords
from sshcluster.features.environment import indexes
from sshcluster.features.environment.cache import cache_folder, scratch_folder
from sshcluster.features.environment.explain import explain
from sshcluster.features.environment.inputs import Inputs
from sshcluster.features.environment.lock import Package, Platform, as_pylock, minor_of
from sshcluster.features.environment.requirements import Line

SUBDIRS = {"x86_64": "linux-64", "aarch64": "linux-aarch64"}
# The levels that uv has a name for, each with conda's packages at that level or below.
GLIBC_LEVELS = [(2, minor) for minor in (17, 28, *range(31, 41))]
# Stands in files for the folder on a node. A path in a program can only be replaced by a shorter.
PREFIX = "/" + "sshcluster_" * 18
# An exported file names the model of the CPU that it was written on. Only the level matters.
_CPU_MODEL = re.compile(r"(?<=-microarch-level=\d)=.*")


@dataclass(frozen=True)
class Tools:
    inputs: Inputs
    platform: Platform
    timeout: float

    @property
    def written(self) -> list[Line]:
        return [*self.inputs.lines, *self.inputs.project.lines, *self.inputs.conda]

    def uv(
        self, *arguments: object, variables: Mapping[str, str] | None = None, quiet: bool = True
    ) -> str:
        inputs = self.inputs
        told = indexes.uv_variables(inputs.folder, inputs.index_options)
        if hosts := inputs.values_of("--trusted-host"):
            told["UV_INSECURE_HOST"] = " ".join([*told.get("UV_INSECURE_HOST", "").split(), *hosts])
        if indexes.pip_flag("no-index") or inputs.values_of("--no-index"):
            arguments += ("--no-index",)
        argv = [find_uv_bin(), "--color=never", *(["--quiet"] if quiet else []), *arguments]
        return self._run(argv, told | dict(variables or {}), self.written)

    def target(self, python: str) -> list[str]:
        """uv's options for the nodes."""
        platform = f"{self.platform.cpu}-manylinux_{self.platform.glibc_text.replace('.', '_')}"
        return [f"--python-version={python}", f"--python-platform={platform}"]

    def install_packages(
        self,
        packages: Sequence[Package],
        folder: Path,
        *options: str,
        variables: Mapping[str, str] | None = None,
    ) -> None:
        (pylock := folder.with_name("pylock.toml")).write_text(as_pylock(packages), "utf-8")
        told = self.index_variables() | dict(variables or {})
        self.uv("pip", "install", "-r", pylock, f"--prefix={folder}", *options, variables=told)

    def index_variables(self) -> dict[str, str]:
        """The lists' options and passwords, for a command of uv's that reads no list."""
        inputs = self.inputs
        known = indexes.uv_variables(inputs.folder, inputs.index_options)
        extra = known.get("UV_EXTRA_INDEX_URL", "").split()
        extra += [*inputs.values_of("--extra-index-url"), *inputs.logins]
        links = known.get("UV_FIND_LINKS", "").split(",")
        links += re.findall(
            r"^(?:-f|--find-links)[\s=]*(.*)", "\n".join(inputs.index_options), re.M
        )
        told = {
            "UV_INDEX_URL": "".join(inputs.values_of("(?:-i|--index-url)")[-1:]),
            "UV_EXTRA_INDEX_URL": " ".join(extra),
            "UV_FIND_LINKS": ",".join(filter(None, links)),
        }
        return {name: os.path.expandvars(value) for name, value in told.items() if value}

    def local_python(self, python: str) -> Path:
        """The nodes' version of Python, for this machine.

        uv runs source packages with it, and passes over those that it is too old or new for.
        """
        minor = minor_of(python)
        if minor == f"{sys.version_info.major}.{sys.version_info.minor}":
            return Path(sys.executable)
        return self._install_here(f"python={minor}", f"pythons/{minor}") / "bin/python"

    def _install_here(self, spec: str, name: str) -> Path:
        folder = cache_folder() / name
        if not folder.exists():
            records = self._rattler("solve", None, ["conda-forge"], specs=[spec])
            folder.parent.mkdir(parents=True, exist_ok=True)
            with scratch_folder() as scratch:
                self._install(records, None, scratch / "prefix", str(folder))
                with contextlib.suppress(OSError):  # another command may have been quicker
                    (scratch / "prefix").rename(folder)
        return folder

    def solve_conda(
        self, preferences: Sequence[Sequence[str]], more: Sequence[str] = ()
    ) -> list[Package]:
        """The user's packages and `more`, within the first of the preferences that allows them."""
        return self.solve_specs([*self._conda_specs, *more], preferences)

    def solve_specs(
        self, specs: Sequence[str], preferences: Sequence[Sequence[str]]
    ) -> list[Package]:
        request = {"specs": specs, "virtual": self._virtual_packages, "preferences": preferences}
        return list(self._rattler("solve", SUBDIRS[self.platform.cpu], self._channels, **request))

    def solve_with_micromamba(self, more: Sequence[str]) -> list[Package]:
        """The user's packages and `more`, as conda's own solver chooses them."""
        program = self._install_here("micromamba=2", "micromamba") / "bin/micromamba"
        variables = indexes.conda_variables() | {"CONDA_OVERRIDE_CUDA": ""}
        for name, (version, build) in self._virtual_packages.items():
            told = build if name == "__archspec" else version
            variables[f"CONDA_OVERRIDE_{name.strip('_').upper()}"] = told
        urls = [indexes.channel_url(name, self.inputs.urls) for name in self._channels]
        with scratch_folder() as scratch:
            # In a file, since `ps` would show a channel's password in the arguments.
            asked = {"channels": urls, "dependencies": [*self._conda_specs, *more]}
            (scratch / "asked.yml").write_text(json.dumps(asked))
            argv = [program, "create", "--dry-run", "--json", "--no-rc", "--no-env"]
            argv += [f"--root-prefix={cache_folder() / 'conda/micromamba'}"]
            argv += [f"--prefix={scratch / 'prefix'}", f"--file={scratch / 'asked.yml'}"]
            argv += [f"--platform={SUBDIRS[self.platform.cpu]}"]
            if bundle := variables.get("SSL_CERT_FILE"):
                argv.append(f"--ssl-verify={bundle}")
            answer = json.loads(self._run(argv, variables, self.inputs.conda))
        return list(answer["actions"]["LINK"])

    @property
    def _conda_specs(self) -> list[str]:
        # zstd unpacks what we send, on a node that has nothing else.
        return [self.inputs.python, "zstd", *map(self._conda_spec, self.inputs.conda)]

    @property
    def _channels(self) -> list[str]:
        return [*map(without_passwords, self.inputs.channels), "conda-forge"]

    @property
    def _virtual_packages(self) -> dict[str, tuple[str, str]]:
        """How conda describes a node: each name with a version and a build."""
        platform = self.platform
        level = f"x86_64_v{platform.cpu_level}" if platform.cpu_level > 1 else platform.cpu
        virtual = {
            "__unix": ("0", "0"),
            "__linux": ("4.18", "0"),
            "__glibc": (platform.glibc_text, "0"),
            "__archspec": ("1", os.environ.get("CONDA_OVERRIDE_ARCHSPEC", level)),
        }
        if platform.cuda:
            virtual["__cuda"] = (platform.cuda, "0")
        return virtual

    def install_conda(self, records: Sequence[Package], folder: Path) -> None:
        self._install(records, SUBDIRS[self.platform.cpu], folder, PREFIX)

    def _install(
        self, records: Sequence[Package], subdir: str | None, folder: Path, prefix: str
    ) -> None:
        channels = [record["channel"] for record in records]
        self._rattler("install", subdir, channels, records=records, to=str(folder), prefix=prefix)

    def _conda_spec(self, line: Line) -> str:
        channel, colons, rest = _CPU_MODEL.sub("", line.text).rpartition("::")
        return indexes.channel_url(channel, self.inputs.urls) + colons + rest if channel else rest

    def _rattler(
        self, verb: str, subdir: str | None, channels: Sequence[str], **request: object
    ) -> Any:
        """With no `subdir`, it works for this machine."""
        urls = {
            name: indexes.channel_url(name, self.inputs.urls) for name in dict.fromkeys(channels)
        }
        request |= {"cache": str(cache_folder() / "conda"), "subdir": subdir, "channels": urls}
        # Run as code, so that its own folder's modules cannot hide others.
        main = Path(__file__).with_name("rattler_main.py").read_text()
        argv = [sys.executable, "-c", f"import sys; del sys.path[0]\n{main}", verb]
        answer = self._run(argv, indexes.conda_variables(), self.inputs.conda, json.dumps(request))
        return json.loads(answer)

    def _run(
        self,
        argv: Sequence[object],
        variables: Mapping[str, str],
        written: Sequence[Line],
        request: str = "",
    ) -> str:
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
            raise explain(done.stderr, self.platform, written)
        return done.stdout


def write_list(path: Path, lines: Sequence[str]) -> str:
    """A file for uv to read. Unlike its arguments, a file does not show a password in `ps`."""
    path.write_text("".join(f"{line}\n" for line in lines), encoding="utf-8")
    return str(path)
