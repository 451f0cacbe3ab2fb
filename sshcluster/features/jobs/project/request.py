"""One job as it was asked for: what goes into its folder on the head, and what Ray is told."""

import json
import math
import re
import shutil
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from posixpath import basename
from typing import Any

from sshcluster.base import quoting
from sshcluster.base.errors import HostError, bad_input
from sshcluster.base.scripts import Scripts
from sshcluster.features.jobs.project import variables
from sshcluster.features.jobs.project.files import Project, copy_module, find_project, shebang
from sshcluster.features.jobs.project.package import Package, read_package
from sshcluster.features.jobs.project.runtime_env import RuntimeEnv
from sshcluster.features.jobs.records import BOOT, SENT, folder_of

_SCRIPTS = Scripts(__file__)
VARIABLES = f".sshcluster-variables/{variables.MODULE}"
_COMMAND = ".sshcluster-command"
_AMOUNTS = {"num_cpus": "CPU", "num_gpus": "GPU", "memory": "memory"}


@dataclass(frozen=True)
class Settings:
    variables: Mapping[str, str] = field(default_factory=dict, repr=False)
    runtime_env: RuntimeEnv = field(default_factory=RuntimeEnv)
    entrypoint: Mapping[str, Any] = field(default_factory=dict)  # Ray's, less `entrypoint_`
    retries: int = 0
    retry_failed: bool = False  # when the script fails, and not only the cluster

    def fits(self, resources: Mapping[str, float], labels: Mapping[str, str]) -> bool:
        """Whether a node with these could run the driver. A selector is `[!]x` or `[!]in(x,y)`."""
        for name, selector in self.entrypoint.get("label_selector", {}).items():
            listed = re.sub(r"^in\((.*)\)$", r"\1", selector.removeprefix("!")).split(",")
            if (labels.get(name) in [each.strip() for each in listed]) == selector.startswith("!"):
                return False
        return all(resources.get(name, 0) >= amount for name, amount in self.resources.items())

    @property
    def resources(self) -> dict[str, Any]:
        """The resources that the driver asks for, by Ray's names."""
        named = {ray: self.entrypoint.get(ours) for ours, ray in _AMOUNTS.items()}
        return {k: v for k, v in (named | self.entrypoint.get("resources", {})).items() if v}


@dataclass(frozen=True)
class Request:
    project: Project
    words: Sequence[str]  # the script's arguments; with no script, the command
    settings: Settings

    @cached_property
    def package(self) -> Package:
        return read_package(self.project)

    @property
    def as_typed(self) -> str:
        return quoting.join([*filter(None, [self.project.script]), *self.words])

    @property
    def name(self) -> str:
        """`python -m pkg.train` is named for its module."""
        named = [word for word in self.words if word.endswith(".py")]
        named += [b for a, b in zip(self.words, self.words[1:], strict=False) if a == "-m"]
        script = self.project.script
        stem = script.stem if script else basename([*named, self.words[0]][0]).removesuffix(".py")
        return re.sub(r"[^A-Za-z0-9]+", "-", stem).strip("-")[:30] or "job"

    def pack(self, folder: Path, job: str, python: str, logins: Collection[str]) -> None:
        """Fill the job's folder. `python` is the one that Ray runs in on the head."""
        settings = self.settings
        self.project.copy_to(folder / "work", f".sshcluster-{job}", logins)
        files = {f"work/{name}": text for name, text in self.package.files.items()}
        files[f"work/{_COMMAND}"] = _SCRIPTS.text("job_command.sh")
        files["work/.sshcluster-site/sitecustomize.py"] = _SCRIPTS.text("job_site.py")
        if settings.variables:
            module = variables.module_files(settings.variables)
            files |= {f"{VARIABLES}/{name}": text for name, text in module.items()}
        command = self._command(python)
        runtime_env = self._runtime_env(job)
        if settings.entrypoint:
            amounts = {f"entrypoint_{name}": value for name, value in settings.entrypoint.items()}
            driver = {"entrypoint": quoting.join(command), "runtime_env": runtime_env, **amounts}
            files[".sshcluster-driver"] = json.dumps(driver)
            files[".sshcluster-relay.py"] = _SCRIPTS.text("job_relay.py")
            files["work/.sshcluster-escape.py"] = _SCRIPTS.text("job_escape.py")
            command = [python, "../.sshcluster-relay.py", job]
            runtime_env = {}
        place = quoting.quote_path(folder_of(job))
        script = f"{BOOT}set -- {place}/ {quoting.join(command)}\n{_SCRIPTS.text('job.sh')}"
        request = {"entrypoint": quoting.join(["bash", "-c", script]), "runtime_env": runtime_env}
        request["metadata"] = {"command": self.as_typed}
        files[".sshcluster-request"] = json.dumps(request)
        try:
            for name, text in files.items():
                (folder / name).parent.mkdir(parents=True, exist_ok=True)
                (folder / name).write_text(text)
            for name, path in settings.runtime_env.modules.items():
                (folder / name).parent.mkdir(parents=True)
                (copy_module if path.is_dir() else shutil.copy)(path, folder / name)
        except OSError as error:
            fix = "Check that its py_modules can be read, and that this machine's /tmp has room."
            raise HostError("project", f"the job could not be packed: {error}", fix) from error

    @property
    def _imports(self) -> list[str]:
        script = self.project.script
        beside = script.parent if script else self.project.start
        return list(
            dict.fromkeys([*([str(beside)] if beside.parts else []), *self.package.imports])
        )

    def _command(self, python: str) -> list[str]:
        project = self.project
        words = list(self.words)
        if script := project.script:
            words[:0] = [*_interpreter(project.folder / script), f"./{script}"]
        elif "/" in words[0] and (file := project.start / words[0]) in project.files:
            # Ray's copy of a file need not be executable.
            words[:0] = (
                _interpreter(project.folder / file) if shebang(project.folder / file) else []
            )
        python = "python" if self.settings.runtime_env.brings_python else python
        places = [":".join(self._imports), str(project.start)]
        return ["bash", _COMMAND, python, *places, *words]

    def _runtime_env(self, job: str) -> dict[str, Any]:
        fields = dict(self.settings.runtime_env.fields)
        env = {
            k: v for k, v in fields.get("env_vars", {}).items() if k not in self.settings.variables
        }
        # Python makes these absolute as each worker starts, in its own copy of the folder.
        if paths := [*self._imports, *filter(None, [env.get("PYTHONPATH")])]:
            env["PYTHONPATH"] = ":".join(paths)
        env["SSHCLUSTER_JOB"] = job
        if self.settings.variables:
            env["SSHCLUSTER_HAS_VARIABLES"] = "1"  # job_site.py takes the last module for them
            fields["py_modules"] = [*fields.get("py_modules", ()), VARIABLES]
        return fields | {"working_dir": SENT if self.settings.retries else "work", "env_vars": env}


def make_request(
    script: str | None, words: Sequence[str], working_dir: str | None, settings: Settings
) -> Request:
    _check_command(script, words)
    _check_settings(settings)
    runtime_env = settings.runtime_env
    folder = working_dir or runtime_env.working_dir
    return Request(find_project(script, folder, words, runtime_env.excludes), words, settings)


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
    named, labels = (settings.entrypoint.get(name, {}) for name in ("resources", "label_selector"))
    if not (isinstance(labels, dict) and all(isinstance(each, str) for each in labels.values())):
        fix = """Write it as --entrypoint-label-selector '{"zone": "a"}'."""
        raise bad_input("usage", "the entry point's labels are not a mapping of texts", fix)
    if not isinstance(named, dict) or not all(
        isinstance(amount, int | float) and 0 < amount < math.inf
        for amount in settings.resources.values()
    ):
        fix = """Give numbers above 0, as in --entrypoint-resources '{"camera": 1}'."""
        raise bad_input("usage", "the entry point's resources cannot be read", fix)
    for ours in (ours for ours, rays in _AMOUNTS.items() if rays in named):
        fix = f"Use --entrypoint-{ours.replace('_', '-')}."
        raise bad_input("usage", f"{_AMOUNTS[ours]} is not for --entrypoint-resources", fix)


def _interpreter(script: Path) -> list[str]:
    """Whichever Python a first line names, it has to be the cluster's."""
    named = shebang(script)
    if script.suffix == ".py" or any(re.fullmatch(r"python[\d.]*", basename(w)) for w in named):
        return ["python"]
    return named or (["bash"] if script.suffix in (".sh", ".bash") else ["python"])
