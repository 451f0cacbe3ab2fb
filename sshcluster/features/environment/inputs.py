"""What the user's files ask for. uv reads the requirements, and we see when they change."""

import os
import re
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import yaml
from packaging.utils import canonicalize_name

from sshcluster.base.digest import digest
from sshcluster.base.model import EnvironmentSpec
from sshcluster.base.quoting import without_passwords
from sshcluster.features.environment.files import bad_file, read_text
from sshcluster.features.environment.project import ProjectNeeds, read_project

_COMMENT = re.compile(r"(^|\s)#.*")
_INCLUDE = re.compile(r"(?:-[rc]|--requirement|--constraint)[\s=]*(?![a-z]+://)([^\s=].*)")
_FIND_LINKS = re.compile(r"(?:-f|--find-links)[\s=]*(?![a-z]+://)([^\s=$].*)")
_LOCAL_PACKAGE = re.compile(r"(?:-e\s*|--editable[\s=]+)?(\.\.?(?:[/\[].*)?)")
_INDEX_OPTION = re.compile(r"-[if]|--(extra-)?index-url|--find-links|--no-index")


@dataclass(frozen=True)
class Inputs:
    folder: Path  # where uv runs, and looks for its settings
    python: str  # a conda spec
    files: Sequence[Path]  # for uv
    lines: Sequence[str]  # more requirements
    index_options: Sequence[str]  # those among the requirements
    hashes: Mapping[str, Collection[str]]  # that they allow, by package
    project: ProjectNeeds
    channels: Sequence[str]
    conda: Sequence[str]
    variables: Mapping[str, str]  # that a conda file sets
    urls: Sequence[str]  # all that are written anywhere, with their passwords
    fingerprint: str

    @property
    def logins(self) -> list[str]:
        return [url for url in self.urls if without_passwords(url) != url]


def read_inputs(spec: EnvironmentSpec) -> Inputs:
    first = Path(spec.requirements or spec.conda or spec.lock)
    folder = Path(spec.project) if spec.project else first.parent
    channels, conda, pip, variables = (
        _read_conda(Path(spec.conda)) if spec.conda else ([], [], [], {})
    )
    files = []
    lines: list[str] = []
    read: list[tuple[str, Path]] = []
    for listed, file in ((spec.packages, spec.lock), (pip, spec.conda or "")):
        lines += (_with_full_path(line, Path(file).parent) for line in listed)
        read += _expanded(listed, Path(file).parent, set())
    if spec.requirements:
        files.append(first)
        read += _expanded(read_text(first).splitlines(), first.parent, {first})
    said = [line for line, _ in read]
    options = [_with_full_path(*pair) for pair in read if _INDEX_OPTION.match(pair[0])]
    hashes: dict[str, list[str]] = {
        canonicalize_name(name): re.findall(r"sha256:(\w+)", rest)
        for name, rest in re.findall(
            r"^([\w.-]+)(.*--hash.*)", "\n".join(said).replace("\\\n", " "), re.M
        )
    }
    project = read_project(folder, spec.extras) if spec.project else ProjectNeeds()
    files += project.files
    python = f"python={spec.python}" if spec.python else f"python {project.python}".strip()
    said += [*project.texts, python, *channels, *conda, *map("=".join, variables.items())]
    settings = [read_text(file) for file in [folder / "uv.toml"] if file.is_file()]
    urls = re.findall(r"""https?://[^\s"']+""", "\n".join([*said, *settings]))
    fingerprint = digest(*map(without_passwords, said))
    return Inputs(
        folder,
        python,
        files,
        lines,
        options,
        hashes,
        project,
        channels,
        conda,
        variables,
        urls,
        fingerprint,
    )


def requirement_lines(file: Path) -> list[str]:
    """Those of the files that it includes too, but no constraints."""
    lines = [line for line in read_text(file).splitlines() if not re.match("-c|--constraint", line)]
    return [line for line, _ in _expanded(lines, file.parent, {file})]


def _expanded(lines: Sequence[str], folder: Path, seen: set[Path]) -> Iterator[tuple[str, Path]]:
    """The lines that mean something, those of included files too, each with its file's folder."""
    for line in filter(None, (_COMMENT.sub("", line).strip() for line in lines)):
        if not (include := _INCLUDE.fullmatch(line)):
            yield line, folder
        elif (path := (folder / os.path.expandvars(include[1])).resolve()) not in seen:
            seen.add(path)
            yield from _expanded(read_text(path).splitlines(), path.parent, seen)


def _with_full_path(line: str, folder: Path) -> str:
    """For a line that uv will read from a file of ours."""
    if option := _INCLUDE.fullmatch(line) or _FIND_LINKS.fullmatch(line):
        return f"{line[: option.start(1)]}{folder / os.path.expanduser(option[1])}"
    return f"{folder}/{local[1]}" if (local := _LOCAL_PACKAGE.fullmatch(line)) else line


def _read_conda(path: Path) -> tuple[list[str], list[str], list[str], dict[str, str]]:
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
    return [each for each in channels if each != "nodefaults"], conda, pip, variables
