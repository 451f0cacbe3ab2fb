"""What the user's files ask for, and a fingerprint that shows when that changes."""

import re
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import yaml

from sshcluster.base.digest import digest
from sshcluster.base.model import EnvironmentSpec
from sshcluster.base.quoting import without_passwords
from sshcluster.features.environment.files import bad_file, read_text
from sshcluster.features.environment.project import ProjectNeeds, read_project
from sshcluster.features.environment.requirements import (
    Line,
    for_uv,
    listed_in,
    read_lines,
    with_includes,
)

_PACKAGES_KEY = "provider.sshcluster.environment.packages"


@dataclass(frozen=True)
class Inputs:
    folder: Path  # where uv runs, and looks for its settings
    cluster_folder: Path
    python: str  # a conda spec
    lines: Sequence[Line]  # in pip's syntax
    project: ProjectNeeds
    channels: Sequence[str]
    conda: Sequence[Line]
    variables: Mapping[str, str]  # that a conda file sets
    urls: Sequence[str]  # all that are written anywhere, with their passwords
    fingerprint: str

    @property
    def logins(self) -> list[str]:
        return [url for url in self.urls if without_passwords(url) != url]

    @cached_property
    def requirements(self) -> list[str]:
        return self._for_uv([line for line in self.lines if not line.is_constraint])

    @cached_property
    def constraints(self) -> list[str]:
        return self._for_uv([line for line in self.lines if line.is_constraint])

    @cached_property
    def index_options(self) -> list[str]:
        return self._for_uv([line for line in self.lines if line.is_index_option])

    def values_of(self, option: str) -> list[str]:
        """Of one of pip's options in the lists. A flag has an empty value."""
        found = (re.fullmatch(rf"{option}(?:[\s=]+(.*))?", line.text) for line in self.lines)
        return [each[1] or "" for each in found if each]

    @property
    def hashes(self) -> dict[str, Collection[str]]:
        """Those that the requirements allow, by package."""
        hashed = (line for line in self.lines if "--hash" in line.text)
        return {line.name: re.findall(r"sha256:(\w+)", line.text) for line in hashed}

    def _for_uv(self, lines: Sequence[Line]) -> list[str]:
        return for_uv(lines, [self.folder, self.cluster_folder, self.folder.parent])


def read_inputs(spec: EnvironmentSpec) -> Inputs:
    first = Path(spec.requirements or spec.conda or spec.lock)
    folder = Path(spec.project) if spec.project else first.parent
    cluster_folder = Path(spec.lock).parent
    channels, conda, pip, variables = (
        _read_conda(Path(spec.conda)) if spec.conda else ([], [], [], {})
    )
    packages = [Line([each], cluster_folder, _PACKAGES_KEY) for each in spec.packages]
    lines = [*with_includes(packages, set()), *with_includes(pip, set())]
    lines += read_lines(first) if spec.requirements else []
    project = read_project(folder, spec.extras) if spec.project else ProjectNeeds()
    python = f"python={spec.python}" if spec.python else f"python {project.python}".strip()

    # Locks hold the fingerprint, so what goes into it cannot change.
    said = [part for line in lines for part in line.parts]
    said += [*project.texts, python, *channels, *(line.text for line in conda)]
    said += map("=".join, variables.items())
    settings = [read_text(file) for file in [folder / "uv.toml"] if file.is_file()]
    return Inputs(
        folder,
        cluster_folder,
        python,
        lines,
        project,
        channels,
        conda,
        variables,
        urls=re.findall(r"""https?://[^\s"']+""", "\n".join([*said, *settings])),
        fingerprint=digest(*map(without_passwords, said)),
    )


def _read_conda(path: Path) -> tuple[list[str], list[Line], list[Line], dict[str, str]]:
    """Its channels, its conda packages, its `pip:` list and its variables."""
    try:
        data = yaml.load(read_text(path), yaml.BaseLoader)
    except (yaml.YAMLError, RecursionError) as error:
        problem = getattr(error, "problem", None) or "it cannot be parsed"
        raise bad_file(path, f"is not valid YAML: {problem}") from error

    def entries(section: object, key: str) -> list[Any]:
        if isinstance(section, dict) and isinstance(found := section.get(key) or [], list):
            return found
        fix = "It should be as `conda env export` writes it. `requirements:` takes pip's files."
        raise bad_file(path, f"has no list of {key}", fix)

    listed = entries(data, "dependencies")
    pip = [one for each in listed if not isinstance(each, str) for one in entries(each, "pip")]
    conda = [each for each in listed if isinstance(each, str) and each]
    channels = entries(data, "channels") + [c.rpartition("::")[0] for c in conda if "::" in c]
    variables = data.get("variables") or {}
    values = variables.values() if isinstance(variables, dict) else [None]
    if not all(isinstance(each, str) for each in (*pip, *channels, *values)):
        raise bad_file(path, "has a channel, a package or a variable that is not text")
    channels = [each for each in channels if each != "nodefaults"]
    return channels, listed_in(path, conda), listed_in(path, pip), variables
