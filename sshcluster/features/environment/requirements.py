"""pip's lists of requirements, put in the form in which uv takes them to mean the same."""

import os
import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from urllib.parse import unquote

from packaging.utils import canonicalize_name

from sshcluster.base.errors import HostError
from sshcluster.base.quoting import without_passwords
from sshcluster.features.environment.files import read_text

_COMMENT = re.compile(r"(^|\s)#.*")
_INCLUDE = re.compile(r"(-[rc]|--requirement|--constraint)[\s=]*(?![a-z]+://)([^\s=].*)")
_FIND_LINKS = re.compile(r"(?:-f|--find-links)[\s=]*(?![a-z]+://)([^\s=$].*)")
_INDEX_OPTION = re.compile(r"-[if]|--(extra-)?index-url|--find-links|--no-index")
_MAIN_INDEX = re.compile(r"-i|--index-url")
_EDITABLE = re.compile(r"^(-e|--editable)[\s=]*")
_NAME = re.compile(r"(?:[\w.-]+::)?([A-Za-z0-9][\w.-]*)(?![\w.-]*[+:/])|.*#egg=([\w.-]+)")
_PATH = re.compile(
    r"(?P<name>[\w.-]+(\[[^]]*])?\s*@\s*)?(?P<scheme>file:(//)?)?(?P<path>[^-$\s][^:;\[$]*?)"
    r"(?P<rest>(\[[^]]*])?(#\S+)?(\s*;.*|\s+--.*)?)"
)
_LOOKS_LIKE_A_PATH = re.compile(r"^\.|/|\.(whl|zip|tar\.gz)$")
_BUILT_BY_CONDA = re.compile(r"/work(/dist/.*)?$|conda-bld|/croot/|feedstock")


@dataclass(frozen=True)
class Line:
    """One requirement or option, and where the user wrote it."""

    parts: Sequence[str]  # more than one if a backslash continues it
    folder: Path
    place: str
    is_constraint: bool = False

    @property
    def text(self) -> str:
        return " ".join(part.removesuffix("\\").strip() for part in self.parts)

    @property
    def name(self) -> str:
        """The package that it names, if any."""
        found = _NAME.match(self.text)
        return canonicalize_name(found[1] or found[2]) if found else ""

    @property
    def is_index_option(self) -> bool:
        return bool(_INDEX_OPTION.match(self.text))

    def __str__(self) -> str:
        return f"`{without_passwords(self.text.partition(' --hash')[0])}` ({self.place})"


def read_lines(file: Path) -> list[Line]:
    """Those of the files that it includes too."""
    return list(with_includes(_lines_of(file), {file}))


def listed_in(file: Path, entries: Iterable[str]) -> list[Line]:
    """Entries of a list in a YAML or TOML file, whose parser has not kept their places."""
    written = [_COMMENT.sub("", line) for line in read_text(file).splitlines()]

    def place(entry: str) -> str:
        whole = re.compile(rf"(?<![\w.-]){re.escape(entry)}(?![\w.-])")
        numbers = (number for number, line in enumerate(written, 1) if whole.search(line))
        return next((f"{file}, line {number}" for number in numbers), str(file))

    return [Line([entry], file.parent, place(entry)) for entry in entries]


def with_includes(lines: Iterable[Line], seen: set[Path]) -> Iterator[Line]:
    for line in lines:
        parts = list(filter(None, (_COMMENT.sub("", part).strip() for part in line.parts)))
        line = replace(line, parts=parts)
        if not (include := _INCLUDE.fullmatch(line.text)):
            yield from [line] if parts else []
        elif (path := (line.folder / os.path.expandvars(include[2])).resolve()) not in seen:
            seen.add(path)
            is_constraint = line.is_constraint or include[1] in ("-c", "--constraint")
            included = (replace(each, is_constraint=is_constraint) for each in _lines_of(path))
            yield from with_includes(included, seen)


def _lines_of(file: Path) -> Iterator[Line]:
    parts: list[str] = []
    for number, text in enumerate([*read_text(file).splitlines(), ""], 1):
        parts.append(_COMMENT.sub("", text).rstrip())
        if not parts[-1].endswith("\\"):
            yield Line(parts, file.parent, f"{file}, line {number + 1 - len(parts)}")
            parts = []


def for_uv(lines: Sequence[Line], folders: Sequence[Path]) -> list[str]:
    """`folders` are those in which the user may be used to running pip."""
    main_indexes = [line for line in lines if _MAIN_INDEX.match(line.text)]
    overruled = main_indexes[:-1]  # pip takes the last, and uv refuses a second
    return [_standing_alone(line, folders) for line in lines if line not in overruled]


def _standing_alone(line: Line, folders: Sequence[Path]) -> str:
    """With full paths. Nothing is editable, since the nodes get a copy."""
    if links := _FIND_LINKS.fullmatch(line.text):
        return f"--find-links {(line.folder / os.path.expanduser(links[1])).resolve().as_uri()}"
    text = _EDITABLE.sub("", line.text)
    local = _PATH.fullmatch(text)
    if not local or not (
        text != line.text or local["scheme"] or _LOOKS_LIKE_A_PATH.search(local["path"])
    ):
        return text
    written = os.path.expanduser(unquote(local["path"]) if local["scheme"] else local["path"])
    # pip starts such a path at the folder that it is run in, and not at the file.
    choices = [folder / written for folder in (*folders, line.folder)]
    path = next(filter(_is_a_package, choices), choices[0])
    if not _is_a_package(path) and ";" not in local["rest"]:  # a marker may rule the line out
        raise _missing(line, path)
    return f"{local['name'] or ''}{path.resolve().as_uri()}{local['rest'].replace(';', ' ;', 1)}"


def _is_a_package(path: Path) -> bool:
    return any(map(os.path.isfile, (path, path / "pyproject.toml", path / "setup.py")))


def _missing(line: Line, path: Path) -> HostError:
    if _BUILT_BY_CONDA.search(str(path)) and not os.path.exists(path):
        message = f"{line} names the folder in which conda's package was once built"
        fix = (
            "`pip freeze` writes such lines inside a conda environment, and no tool can install "
            "them. Write the list with `pip list --format=freeze`."
        )
        return HostError("packages", message, fix)
    problem = "has no pyproject.toml or setup.py" if os.path.exists(path) else "does not exist"
    return HostError("packages", f"{line} names {path}, which {problem}", "Correct that line.")
