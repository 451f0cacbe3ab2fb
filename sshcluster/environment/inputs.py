"""What the user's files ask for. uv reads the requirements, and we see when they change."""

import json
import os
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import tomli
import yaml

from sshcluster.digest import digest
from sshcluster.errors import HostError
from sshcluster.model import EnvironmentSpec
from sshcluster.quoting import without_passwords

MAX_BYTES = 20_000_000  # a large uv.lock has a few million
_COMMENT = re.compile(r"(^|\s)#.*")
_INCLUDE = re.compile(r"(?:-[rc]|--requirement|--constraint)[\s=]*(?![a-z]+://)([^\s=].*)")
_FIND_LINKS = re.compile(r"(?:-f|--find-links)[\s=]*(?![a-z]+://)([^\s=$].*)")
_LOCAL_PACKAGE = re.compile(r"(?:-e\s*|--editable[\s=]+)?(\.\.?(?:[/\[].*)?)")
_INDEX_OPTION = re.compile(r"-[if]|--(extra-)?index-url|--find-links|--no-index")
_SETS_DEPENDENCIES = ("pyproject.toml", "setup.py", "setup.cfg", "requirements.txt")


@dataclass(frozen=True)
class Inputs:
    folder: Path  # where uv runs, and looks for its settings
    python: str  # a conda spec
    files: Sequence[Path]  # for uv
    lines: Sequence[str]  # more requirements
    index_options: Sequence[str]  # those among the requirements
    uv_lock: Path | None
    channels: Sequence[str]
    conda: Sequence[str]
    urls: Sequence[str]  # all that are written anywhere, with their passwords
    fingerprint: str

    @property
    def logins(self) -> list[str]:
        return [url for url in self.urls if without_passwords(url) != url]


def read_inputs(spec: EnvironmentSpec) -> Inputs:
    first = Path(spec.requirements or spec.conda or spec.lock)
    folder = Path(spec.project) if spec.project else first.parent
    channels, conda, pip = _read_conda(Path(spec.conda)) if spec.conda else ([], [], [])
    files, lines, read = [], list[str](), list[tuple[str, Path]]()
    for listed, file in ((spec.packages, spec.lock), (pip, spec.conda or "")):
        lines += (_with_full_path(line, Path(file).parent) for line in listed)
        read += _expanded(listed, Path(file).parent, set())
    if spec.requirements:
        files.append(first)
        read += _expanded(read_text(first).splitlines(), first.parent, {first})
    said = [line for line, _ in read]
    options = [_with_full_path(*pair) for pair in read if _INDEX_OPTION.match(pair[0])]
    wanted_python, uv_lock = "", None
    if spec.project:
        files.append(folder / "pyproject.toml")
        wanted_python, uv_lock, texts = _read_project(folder)
        said += texts
    python = f"python={spec.python}" if spec.python else f"python {wanted_python}".strip()
    said += [python, *channels, *conda]
    settings = [read_text(file) for file in [folder / "uv.toml"] if file.is_file()]
    urls = re.findall(r"""https?://[^\s"']+""", "\n".join([*said, *settings]))
    fingerprint = digest(*map(without_passwords, said))
    return Inputs(
        folder, python, files, lines, options, uv_lock, channels, conda, urls, fingerprint
    )


def read_text(path: Path) -> str:
    try:
        with path.open("rb") as file:
            raw = file.read(MAX_BYTES + 1)
        if len(raw) > MAX_BYTES:
            raise _bad_file(path, f"is larger than {MAX_BYTES} bytes")
        # PowerShell's `pip freeze > FILE` writes UTF-16.
        return "\n".join(raw.decode(json.detect_encoding(raw)).splitlines())
    except OSError as error:
        fix = "Correct provider.sshcluster.environment. Its paths start at the cluster file."
        raise _bad_file(path, f"cannot be read: {error.strerror}", fix) from error
    except UnicodeDecodeError as error:
        raise _bad_file(path, "is not UTF-8 text", "Save it as UTF-8.") from error


def read_toml(path: Path) -> dict[str, Any]:
    try:
        return tomli.loads(read_text(path))
    except tomli.TOMLDecodeError as error:
        raise _bad_file(path, f"is not valid TOML: {error}") from error


def _bad_file(path: Path, problem: str, fix: str = "Correct it.") -> HostError:
    return HostError("packages", f"{path} {without_passwords(problem)}", fix)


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


def _read_project(folder: Path) -> tuple[str, Path | None, list[str]]:
    """The Pythons that it allows, its uv.lock, and all that decides its dependencies."""
    data = read_toml(folder / "pyproject.toml")
    project, tools = data.get("project", {}), data.get("tool", {})
    texts = [json.dumps([project.get("dependencies"), tools.get("uv")], default=str)]
    if "dependencies" not in project:  # the build backend knows them
        found = (folder / name for name in _SETS_DEPENDENCIES if (folder / name).is_file())
        texts += map(read_text, found)
    uv_lock = next((top / "uv.lock" for top in _tops(folder) if (top / "uv.lock").is_file()), None)
    python = str(project.get("requires-python", "")).replace(" ", "")
    if (chosen := folder / ".python-version").is_file():
        version = re.search(r"^(?:cpython[@-])?(3\.\d+(?:\.\d+)?)\b", read_text(chosen), re.M)
        python = f"{version[1]}.*" if version else python
    return python, uv_lock, [*texts, read_text(uv_lock) if uv_lock else ""]


def _tops(folder: Path) -> Iterator[Path]:
    """The project, and the uv workspace that it may be part of."""
    yield folder
    for file in (parent / "pyproject.toml" for parent in folder.parents):
        if file.is_file() and "[tool.uv.workspace]" in read_text(file):
            yield file.parent


def _read_conda(path: Path) -> tuple[list[str], list[str], list[str]]:
    """Its channels, its conda packages, and its `pip:` list."""
    try:
        data = yaml.load(read_text(path), yaml.BaseLoader)
    except (yaml.YAMLError, RecursionError) as error:
        problem = getattr(error, "problem", None) or "it cannot be parsed"
        raise _bad_file(path, f"is not valid YAML: {problem}") from error

    def entries(section: object, key: str) -> list[Any]:
        if isinstance(section, dict) and isinstance(found := section.get(key) or [], list):
            return found
        fix = "It should be as `conda env export` writes it. `requirements:` takes pip's files."
        raise _bad_file(path, f"has no list of {key}", fix)

    listed = entries(data, "dependencies")
    pip = [one for each in listed if not isinstance(each, str) for one in entries(each, "pip")]
    conda = [each for each in listed if isinstance(each, str) and each]
    channels = entries(data, "channels") + [c.rpartition("::")[0] for c in conda if "::" in c]
    if not all(isinstance(each, str) for each in (*pip, *channels)):
        raise _bad_file(path, "has a channel or a package that is not text")
    return [each for each in channels if each != "nodefaults"], conda, pip
