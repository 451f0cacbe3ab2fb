"""One job as it was asked for: what goes into its folder on the head, and what it needs."""

import json
import math
import os
import re
import shutil
from collections.abc import Collection, Mapping, Sequence
from dataclasses import asdict, dataclass, field
from functools import cached_property
from pathlib import Path
from posixpath import basename
from typing import Any

from sshcluster.base import quoting
from sshcluster.base.errors import HostError, bad_input
from sshcluster.base.model import DataEntry
from sshcluster.base.scripts import Scripts
from sshcluster.base.secrets import without_secrets
from sshcluster.features.data.links import JobData
from sshcluster.features.jobs.dispatcher.order import Needs
from sshcluster.features.jobs.dispatcher.rank import REQUEST, SENT, VARIABLES
from sshcluster.features.jobs.project import variables
from sshcluster.features.jobs.project.files import Project, copy_module, find_project, shebang
from sshcluster.features.jobs.project.package import Package, read_package
from sshcluster.features.jobs.project.provenance import Provenance, read_provenance
from sshcluster.features.jobs.project.runtime_env import RuntimeEnv
from sshcluster.features.jobs.records import CHANGES

_SCRIPTS = Scripts(__file__)
_RAYS_NAMES = {"cpus": "CPU", "gpus": "GPU", "memory": "memory"}
_MOST_NODES = 1000
_NAME = re.compile(r"[A-Za-z0-9][\w.=+-]{0,59}", re.A)


@dataclass(frozen=True)
class Settings:
    variables: Mapping[str, str] = field(default_factory=dict, repr=False)
    runtime_env: RuntimeEnv = field(default_factory=RuntimeEnv)
    needs: Needs = field(default_factory=Needs)
    retries: int = 0
    retry_failed: bool = False  # when the script fails, and not only the cluster
    name: str | None = None
    after: Sequence[str] = ()

    @property
    def secrets(self) -> list[str]:
        return list(filter(is_worth_hiding, self.variables.values()))


def is_worth_hiding(value: str) -> bool:
    """Blanking each `1` or `true` would leave no log to read."""
    return len(value) > 5


def make_needs(
    cpus: float | None = None,
    gpus: float | None = None,
    memory: float | None = None,
    resources: Mapping[str, float] | None = None,
    labels: Mapping[str, str] | None = None,
    nodes: int | None = None,
    hosts: Sequence[str] = (),
) -> Needs:
    if not (
        isinstance(labels or {}, dict) and all(isinstance(v, str) for v in (labels or {}).values())
    ):
        fix = """Write it as --entrypoint-label-selector '{"zone": "a"}'."""
        raise bad_input("usage", "the entry point's labels are not a mapping of texts", fix)
    for ours in (ours for ours, rays in _RAYS_NAMES.items() if rays in (resources or {})):
        problem = f"{_RAYS_NAMES[ours]} is not for --entrypoint-resources"
        raise bad_input("usage", problem, f"Use --{ours}.")
    amounts = {"GPU": gpus, "CPU": cpus, "memory": memory, **(resources or {})}
    asked = {name: amount for name, amount in amounts.items() if amount}
    if not all(
        isinstance(each, int | float) and 1e-4 <= each < math.inf for each in asked.values()
    ):
        fix = """Give numbers above 0, as in --gpus 1 or --entrypoint-resources '{"camera": 1}'."""
        raise bad_input("usage", "the resources that it asks for cannot be read", fix)
    for name in (n for n in asked if n not in ("CPU", "memory") and asked[n] > 1 and asked[n] % 1):
        raise bad_input(
            "usage", f"Ray gives no {asked[name]:g} {name}", "Above 1, ask for whole ones."
        )
    if nodes is not None and not (isinstance(nodes, int) and 1 <= nodes <= _MOST_NODES):
        raise bad_input("usage", f"{nodes} is not a number of nodes", f"Give 1 to {_MOST_NODES}.")
    if hosts and len(hosts) < (nodes or 1):
        problem = f"it asks for {nodes} nodes, but names only {len(hosts)}"
        raise bad_input("usage", problem, "Name more hosts, or none.")
    return Needs(asked, nodes or 0, hosts, labels=dict(labels or {}))


@dataclass(frozen=True)
class Request:
    project: Project
    words: Sequence[str]  # the script's arguments; with no script, the command
    settings: Settings
    data: JobData = field(default_factory=JobData)

    @cached_property
    def package(self) -> Package:
        return read_package(self.project)

    @cached_property
    def provenance(self) -> Provenance:
        return read_provenance(self.project, self.settings.secrets)

    @property
    def as_typed(self) -> str:
        typed = quoting.join([*filter(None, [self.project.script]), *self.words])
        return without_secrets(typed, self.settings.secrets, in_code=True)

    @property
    def details(self) -> dict[str, Any]:
        """For its record."""
        return {
            "name": self.name,
            "project": str(self.project.folder),
            "commit": self.provenance.commit,
            "has_changes": bool(self.provenance.diff),
            "needs": asdict(self.settings.needs),
            "after": self.settings.after,
            "data": list(map(asdict, self.data.versions)),
        }

    @property
    def name(self) -> str:
        """`python -m pkg.train` is named for its module."""
        if self.settings.name:
            return self.settings.name
        named = [word for word in self.words if word.endswith(".py")]
        named += [b for a, b in zip(self.words, self.words[1:], strict=False) if a == "-m"]
        script = self.project.script
        stem = script.stem if script else basename([*named, self.words[0]][0]).removesuffix(".py")
        return re.sub(r"[^A-Za-z0-9]+", "-", stem).strip("-")[:30] or "job"

    def pack(self, folder: Path, job: str, logins: Collection[str]) -> None:
        """Fill the job's folder."""
        settings = self.settings
        self.project.copy_to(folder / SENT, f".sshcluster-{job}", logins, self.data.ignore_files)
        files = {f"{SENT}/{name}": text for name, text in self.package.files.items()}
        files[f"{SENT}/.sshcluster-command"] = _SCRIPTS.text("job_command.sh")
        files[f"{SENT}/.sshcluster-site/sitecustomize.py"] = _SCRIPTS.text("job_site.py")
        if self._has_module:
            module = variables.module_files(settings.variables)
            if self.data.versions:
                module |= self.data.module_files
            files |= {f"{VARIABLES}/{name}": text for name, text in module.items()}
        if self.provenance.diff:
            files[CHANGES] = self.provenance.diff
        request = {
            "command": self._command(),
            "places": [":".join(self._imports), str(self.project.start)],
            "runtime_env": self._runtime_env(),
        }
        files[REQUEST] = json.dumps(request)
        try:
            for name, text in files.items():
                (folder / name).parent.mkdir(parents=True, exist_ok=True)
                (folder / name).write_bytes(os.fsencode(text))
            for name, path in settings.runtime_env.modules.items():
                (folder / name).parent.mkdir(parents=True)
                (copy_module if path.is_dir() else shutil.copy)(path, folder / name)
        except OSError as error:
            fix = "Check that its py_modules can be read, and that this machine's /tmp has room."
            raise HostError("project", f"the job could not be packed: {error}", fix) from error

    @property
    def _has_module(self) -> bool:
        """Whether something of ours has to run at the start of each of its tasks."""
        return bool(self.settings.variables or self.data.versions)

    @property
    def _imports(self) -> list[str]:
        script = self.project.script
        beside = script.parent if script else self.project.start
        return list(
            dict.fromkeys([*([str(beside)] if beside.parts else []), *self.package.imports])
        )

    def _command(self) -> list[str]:
        project = self.project
        words = list(self.words)
        if script := project.script:
            words[:0] = [*_interpreter(project.folder / script), f"./{script}"]
        elif "/" in words[0] and (file := project.start / words[0]) in project.files:
            # Ray's copy of a file need not be executable.
            words[:0] = (
                _interpreter(project.folder / file) if shebang(project.folder / file) else []
            )
        return words

    def _runtime_env(self) -> dict[str, Any]:
        fields = dict(self.settings.runtime_env.fields)
        env = fields.get("env_vars", {})
        env = {**self.data.variables({**env, **self.settings.variables}), **env}
        env = {name: value for name, value in env.items() if name not in self.settings.variables}
        # Python makes these absolute as each worker starts, in its own copy of the folder.
        if paths := [*self._imports, *filter(None, [env.get("PYTHONPATH")])]:
            env["PYTHONPATH"] = ":".join(paths)
        if self._has_module:
            env["SSHCLUSTER_HAS_VARIABLES"] = "1"  # job_site.py takes the last module for them
            fields["py_modules"] = [*fields.get("py_modules", ()), VARIABLES]
        return fields | {"env_vars": env}


def make_request(
    script: str | None,
    words: Sequence[str],
    working_dir: str | None,
    settings: Settings,
    data: Sequence[DataEntry] = (),
) -> Request:
    _check_command(script, words)
    _check_settings(settings)
    runtime_env = settings.runtime_env
    folder = working_dir or runtime_env.working_dir
    project = find_project(script, folder, words, runtime_env.excludes, data)
    return Request(project, words, settings)


def _check_command(script: str | None, words: Sequence[str]) -> None:
    first = script or "".join(words[:1])
    problem = ""
    fix = ""
    if not first or any("\0" in word for word in words):
        problem = "there is no command to run"
        fix = "Name a script or a command."
    elif first.lower().endswith(".ipynb"):
        problem = f"{first} is a notebook, and not a script"
        fix = "Open it with `sshcluster notebook`, or write `submit -- jupyter execute NOTEBOOK`."
    elif not script and re.match(r"\w+=", first):
        problem = "the command begins with a variable"
        fix = "Set it with --env, ahead of `--`."
    elif not script and " " in first and not Path(first).is_file():
        problem = "the command is all one word"
        fix = "Leave out its quotes. For a line of shell, write `-- bash -c '...'`."
    elif (
        not script and "/" not in first and first.endswith((".py", ".sh")) and Path(first).is_file()
    ):
        problem = f"{first} is a script, and not a command"
        fix = "Put it ahead of `--`."
    if problem:
        raise bad_input("usage", problem, fix)


def _check_settings(settings: Settings) -> None:
    if settings.retries < 0 or (settings.retry_failed and not settings.retries):
        problem = (
            "--retry-failed needs --retries" if settings.retry_failed else "retries is below 0"
        )
        raise bad_input("usage", problem, "Say how often the job may run again.")
    if settings.name is not None and (
        settings.name == "last" or not _NAME.fullmatch(settings.name)
    ):
        fix = "Use up to 60 letters, digits and ._-=+, and begin with a letter or a digit."
        raise bad_input("usage", f"{settings.name!r} cannot be a job's name", fix)


def _interpreter(script: Path) -> list[str]:
    """Whichever Python a first line names, it has to be the cluster's."""
    named = shebang(script)
    if script.suffix == ".py" or any(re.fullmatch(r"python[\d.]*", basename(w)) for w in named):
        return ["python"]
    return named or (["bash"] if script.suffix in (".sh", ".bash") else ["python"])
