"""rsync's exclude rules, for when we list or copy files without rsync."""

import contextlib
import itertools
import os
import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

_WILDCARDS = {"**": ".*", "*": "[^/]*", "?": "[^/]"}


def _list_here(folder: str) -> dict[str, bool]:
    return {entry.name: entry.is_dir(follow_symlinks=False) for entry in os.scandir(folder)}


@dataclass(frozen=True)
class FileFilter:
    excludes: Sequence[str] = ()
    ignore_files: Sequence[str] = ()
    prunes: bool = False  # rsync leaves out folders that end up empty
    includes: Sequence[str] = ()  # if there are any, only what they match is copied

    @property
    def rsync_options(self) -> list[str]:
        options = [f"--exclude={pattern}" for pattern in self.excludes]
        options += [f"--filter=dir-merge,- {name}" for name in self.ignore_files]
        for pattern in self.includes:
            options += [f"--include={pattern}", f"--include={pattern.rstrip('/')}/**"]
        options += ["--include=*/", "--exclude=*"] if self.includes else []
        return [*options, "--prune-empty-dirs"] if self.prunes or self.includes else options

    @property
    def expressions(self) -> tuple[str, str]:
        """Regular ones for the excludes and the includes. A folder's path ends in a slash."""

        def either(patterns: Sequence[str]) -> str:
            return "|".join(_compile(pattern, "").pattern for pattern in patterns)

        return either(self.excludes), either(self.includes)

    def excludes_path(self, path: str) -> bool:
        """Whether an exclude matches it, as a file or a folder, or a folder that it is in."""
        return _matches(self.excludes, f"{path}/")

    def includes_path(self, path: str) -> bool:
        """A folder's path ends in a slash."""
        return not self.includes or _matches(self.includes, path)

    def walk(
        self,
        root: str,
        list_folder: Callable[[str], dict[str, bool]] = _list_here,
        read: Callable[[str], bytes] = lambda path: Path(path).read_bytes(),
    ) -> Iterator[str]:
        """The paths under a folder that rsync would copy, each folder before what is in it.

        With `includes`, the folders that hold no match are left out.

        `list_folder` says of each name in a folder whether it is a folder too.
        """

        def under(folder: str, rules: list[re.Pattern[str]]) -> Iterator[str]:
            names = list_folder(f"{root}/{folder}")
            for name in (name for name in self.ignore_files if names.get(name) is False):
                with contextlib.suppress(FileNotFoundError):
                    lines = os.fsdecode(read(f"{root}/{folder}{name}")).splitlines()
                    patterns = (line for line in lines if line and line[0] not in "#;")
                    rules = rules + [_compile(pattern, folder) for pattern in patterns]
            for name, is_folder in sorted(names.items()):
                path = folder + name
                if any(rule.fullmatch(f"{path}/" if is_folder else path) for rule in rules):
                    continue
                if is_folder:
                    yield from with_folder(path, under(f"{path}/", rules))
                elif self.includes_path(path):
                    yield path

        def with_folder(path: str, inside: Iterator[str]) -> Iterator[str]:
            with contextlib.suppress(FileNotFoundError):  # gone since it was listed
                first = list(itertools.islice(inside, 1))
                if first or not self.includes:
                    yield from (path, *first)
                    yield from inside

        return under("", [_compile(pattern, "") for pattern in self.excludes])


def _matches(patterns: Sequence[str], path: str) -> bool:
    parts = [path[: slash.end()] for slash in re.finditer("/", path)] + [path]
    return any(_compile(pattern, "").fullmatch(part) for pattern in patterns for part in parts)


def _compile(pattern: str, folder: str) -> re.Pattern[str]:
    """A pattern for paths from the top, where a folder's ends in a slash."""
    if pattern.endswith("/***"):
        pattern = pattern[:-3]
    if pattern.startswith("/"):
        start = re.escape(folder)
        body = pattern.strip("/")
    else:
        start = "(?:.*/)?"
        body = pattern.rstrip("/").removeprefix("**/")
    pieces = re.findall(r"\*\*+|\[[!^]?[^\]/]+\]|\\?.", body, re.S)
    end = "/" if pattern.endswith("/") else "/?"
    return re.compile(f"{start}{''.join(map(_translate, pieces))}(?<!/){end}", re.S)


def _translate(piece: str) -> str:
    if piece.startswith("[") and len(piece) > 2:
        negated = piece[1] in "!^"
        members = piece[2:-1] if negated else piece[1:-1]
        spans = [(low, high or low) for low, high in re.findall(r"(.)(?:-(.))?", members, re.S)]
        allowed = "".join(f"{re.escape(a)}-{re.escape(z)}" for a, z in spans if a <= z)
        return f"[^/{allowed}]" if negated else f"[{allowed}]" if allowed else "(?!)"
    return _WILDCARDS.get(piece[:2]) or re.escape(piece[-1])
