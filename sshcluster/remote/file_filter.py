"""rsync's exclude rules, for when we list or copy files without rsync."""

import contextlib
import os
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

_WILDCARDS = {"**": ".*", "*": "[^/]*", "?": "[^/]"}


@dataclass(frozen=True)
class FileFilter:
    excludes: Sequence[str] = ()
    ignore_files: Sequence[str] = ()
    prunes: bool = False  # rsync leaves out folders that end up empty

    @property
    def rsync_options(self) -> list[str]:
        return [
            *["--prune-empty-dirs"] * self.prunes,
            *(f"--exclude={pattern}" for pattern in self.excludes),
            *(f"--filter=dir-merge,- {name}" for name in self.ignore_files),
        ]

    def walk(self, root: str) -> Iterator[str]:
        """The paths under a folder that rsync would copy, each folder before what is in it."""
        return self._walk(root, "", [_compile(pattern, "") for pattern in self.excludes])

    def _walk(self, root: str, folder: str, rules: list[re.Pattern[str]]) -> Iterator[str]:
        for name in self.ignore_files:
            if os.path.isfile(path := os.path.join(root, folder, name)):
                with open(path, errors="surrogateescape") as file:
                    lines = [
                        line for line in file.read().splitlines() if line and line[0] not in "#;"
                    ]
                rules = rules + [_compile(line, folder) for line in lines]
        for entry in sorted(os.scandir(os.path.join(root, folder)), key=lambda entry: entry.name):
            is_folder = entry.is_dir(follow_symlinks=False)
            if not any(rule.fullmatch(folder + entry.name + "/" * is_folder) for rule in rules):
                yield folder + entry.name
                if is_folder:
                    with contextlib.suppress(FileNotFoundError):  # gone since it was listed
                        yield from self._walk(root, f"{folder}{entry.name}/", rules)


def _compile(pattern: str, folder: str) -> re.Pattern[str]:
    """A pattern for paths from the top, where a folder's ends in a slash."""
    if pattern.endswith("/***"):
        pattern = pattern[:-3]
    start = re.escape(folder) if pattern.startswith("/") else "(?:.*/)?"
    body = (
        pattern.strip("/") if pattern.startswith("/") else pattern.rstrip("/").removeprefix("**/")
    )
    pieces = re.findall(r"\*\*+|\[[!^]?[^\]/]+\]|\\?.", body, re.S)
    end = "/" if pattern.endswith("/") else "/?"
    return re.compile(f"{start}{''.join(map(_translate, pieces))}(?<!/){end}", re.S)


def _translate(piece: str) -> str:
    if piece.startswith("[") and len(piece) > 2:
        negated = piece[1] in "!^"
        members = piece[1 + negated : -1]
        spans = re.findall(r"(.)(?:-(.))?", members, re.S)
        allowed = "".join(
            f"{re.escape(low)}-{re.escape(high or low)}"
            for low, high in spans
            if (high or low) >= low
        )
        return f"[^/{allowed}]" if negated else f"[{allowed}]" if allowed else "(?!)"
    return _WILDCARDS.get(piece[:2]) or re.escape(piece[-1])
