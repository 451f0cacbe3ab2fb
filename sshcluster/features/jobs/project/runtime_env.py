"""`ray job submit`'s --runtime-env, with its references to this machine's files resolved."""

import difflib
import json
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import yaml

from sshcluster.base.errors import ConfigError, bad_input
from sshcluster.config.yaml_source import read_tree
from sshcluster.features.jobs.project.files import read_users_file

_KINDS = {"env_vars": dict, "excludes": list, "py_modules": list, "working_dir": str}
_BRINGS_PYTHON = {"pip", "uv", "conda", "py_executable", "container", "image_uri"}


@dataclass(frozen=True)
class RuntimeEnv:
    fields: dict[str, Any] = field(default_factory=dict)  # for Ray
    working_dir: str | None = None
    excludes: list[str] = field(default_factory=list)
    modules: dict[str, Path] = field(default_factory=dict)  # by their place in the job's folder

    @property
    def brings_python(self) -> bool:
        return not _BRINGS_PYTHON.isdisjoint(self.fields)


def read_runtime_env(given: str | Mapping[str, Any] | None) -> RuntimeEnv:
    """From a YAML file or a mapping. As in Ray, its paths start at the current folder."""
    fields = _yaml(given) if isinstance(given, str) else dict(given or {})
    try:
        fields = json.loads(json.dumps(fields, default=str))  # YAML has dates, and Python paths
    except (TypeError, ValueError) as error:
        raise _refusal("holds something other than text, numbers, lists and mappings") from error
    fields = {name: value for name, value in fields.items() if value is not None}
    known = sorted({*_KINDS, *_BRINGS_PYTHON})
    for name in fields.keys() - known:  # Ray takes any other key for a plugin's, without a word
        for meant in difflib.get_close_matches(name.lower(), known, 1, 0.8):
            raise _refusal(f"has the unknown key `{name}`", f"Did you mean `{meant}`?")
    for name, kind in _KINDS.items():
        value = fields.get(name, kind())
        items = value.values() if isinstance(value, dict) else value
        if not (isinstance(value, kind) and all(isinstance(each, str) for each in items)):
            shape = {dict: "a mapping of texts", list: "a list of texts", str: "a path"}[kind]
            raise _refusal(f"has a `{name}` that is not {shape}", "Put numbers in quotes.")
    if (folder := fields.pop("working_dir", None)) and not Path(folder).is_dir():
        raise _refusal("has a working_dir that is no folder on this machine")
    for name in (name for name in ("pip", "uv") if isinstance(fields.get(name), str)):
        text = read_users_file(Path(fields[name]), "runtime-env")
        fields[name] = list(filter(None, map(str.strip, text.splitlines())))
    if str(fields.get("conda")).endswith((".yml", ".yaml")):
        fields["conda"] = _yaml(fields["conda"])
    modules = {}
    for number, entry in enumerate(fields.get("py_modules", ())):
        if "://" not in entry:
            if not (path := Path(entry).expanduser().resolve()).exists():
                raise _refusal(f"has {entry} among its py_modules, which is not on this machine")
            fields["py_modules"][number] = place = f".sshcluster-modules/{number}/{path.name}"
            modules[place] = path
    return RuntimeEnv(fields, folder, fields.pop("excludes", []), modules)


def _yaml(path: str) -> Any:
    read_tree(path, "a runtime environment")  # for its limits and its errors
    try:
        return yaml.safe_load(read_users_file(Path(path), "runtime-env"))
    except (yaml.YAMLError, ValueError) as error:
        raise _refusal(f"cannot be read from {path}: {getattr(error, 'problem', error)}") from error


def _refusal(problem: str, fix: str = "Correct it.") -> ConfigError:
    return bad_input("runtime-env", f"the runtime environment {problem}", fix)
