"""What .gitignore and .rayignore keep out of a project.

git itself says which files it would keep. We read the patterns too, for what it cannot say: about
empty folders, behind links, in nested repositories, and where it is missing or refuses to answer.
"""

import contextlib
import os
import re
import subprocess
import sys
import unicodedata
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path

from pathspec import GitIgnoreSpec

IGNORE_FILES = (".gitignore", ".rayignore")
_GIT_SECONDS = 60
# Inside a hook of git, these name a repository that need not be the project's.
_HOOK_VARIABLES = ("GIT_DIR", "GIT_WORK_TREE", "GIT_INDEX_FILE")


@dataclass(frozen=True)
class _Patterns:
    top: Path  # the folder that they are relative to
    lines: Sequence[str]
    spec: GitIgnoreSpec
    is_gits: bool

    def verdict(self, path: Path) -> bool | None:
        """Whether it is ignored, or None if no pattern is about it."""
        slash = "/" if path.is_dir() else ""
        return self.spec.check_file(f"{path.relative_to(self.top)}{slash}").include

    def sparing(self, folder: Path) -> "_Patterns":
        """Without the patterns that match the folder as a whole."""
        anything = f"{folder.relative_to(self.top)}/\0"  # only a wildcard matches this name
        lines = [
            line for line in self.lines if not GitIgnoreSpec.from_lines([line]).match_file(anything)
        ]
        return _patterns(self.top, lines, self.is_gits)


@dataclass(frozen=True)
class _Listing:
    """What git would keep. To git, a link or a nested repository is one entry, like a file."""

    entries: frozenset[str]
    folders: frozenset[str]  # those that have entries


@dataclass(frozen=True)
class Ignores:
    """The rules for the things in one folder."""

    patterns: tuple[_Patterns, ...]  # the nearest first
    listing: _Listing | None

    def inside(self, folder: Path) -> "Ignores":
        is_beyond_git = self.listing is not None and _key(folder) in self.listing.entries
        listing = None if is_beyond_git else self.listing
        return Ignores((*_patterns_in(folder), *self.patterns), listing)

    def has(self, path: Path) -> bool:
        matching = [each for each in self.patterns if each.verdict(path) is not None]
        by_patterns = _ignored_by(matching, path)
        if matching and not matching[0].is_gits:
            return by_patterns
        if _ignored_by((each for each in matching if not each.is_gits), path):
            return True
        if self.listing is None:
            return by_patterns
        if not path.is_dir():
            return _key(path) not in self.listing.entries
        if path.is_symlink() or (path / ".git").exists():
            return by_patterns or _key(path) not in self.listing.entries
        return by_patterns and _key(path) not in self.listing.folders


def ignores_above(folder: Path, excludes: Sequence[str]) -> Ignores:
    """What reaches a project from the repository around it, and from the user's `excludes`."""
    own = _patterns(folder, excludes, is_gits=False)
    top = next((each for each in _up(folder) if (each / ".git").exists()), None)
    if top is None:
        return Ignores((own,), None)
    above = [each for each in folder.parents if each.is_relative_to(top)]
    outer = [patterns for each in above for patterns in _patterns_in(each)]
    outer.append(_read(_users_ignore_file(top), top))
    listing = _ask_git(folder)
    if folder != top:
        # A project that is ignored as a whole was still asked for by name.
        gits = [each for each in outer if each.is_gits]
        is_ignored = not listing.entries if listing else _ignored_by(gits, folder)
        if is_ignored:
            listing = None
        outer = [each.sparing(folder) if is_ignored or not each.is_gits else each for each in outer]
    return Ignores((*outer, own), listing)


def _ignored_by(patterns: Iterable[_Patterns], path: Path) -> bool:
    verdicts = (each.verdict(path) for each in patterns)
    return next((each for each in verdicts if each is not None), False)


def _patterns_in(folder: Path) -> list[_Patterns]:
    found = [
        _read(folder / ".rayignore", folder, is_gits=False),
        _read(folder / ".gitignore", folder),
        _read(_git_folder(folder) / "info/exclude", folder),
    ]
    return [each for each in found if each.lines]


def _git_folder(folder: Path) -> Path:
    """In a submodule or a linked worktree, .git is a file that points to it."""
    place = folder / ".git"
    if place.is_file():
        place = folder / os.fsdecode(place.read_bytes()).removeprefix("gitdir:").strip()
    if (common := place / "commondir").is_file():
        place = place / os.fsdecode(common.read_bytes()).strip()
    return place


def _users_ignore_file(top: Path) -> Path:
    if named := _git(top, "config", "--path", "core.excludesFile"):
        return top / named.removesuffix("\n")
    return Path(os.environ.get("XDG_CONFIG_HOME") or Path.home() / ".config", "git/ignore")


def _read(file: Path, top: Path, is_gits: bool = True) -> _Patterns:
    text = file.read_text("utf-8-sig", "surrogateescape") if os.path.isfile(file) else ""
    return _patterns(top, text.splitlines(), is_gits)


def _patterns(top: Path, lines: Sequence[str], is_gits: bool) -> _Patterns:
    lines = list(filter(_is_pattern, lines))
    return _Patterns(top, lines, GitIgnoreSpec.from_lines(lines), is_gits)


def _is_pattern(line: str) -> bool:
    """git passes over a line that is no pattern."""
    try:
        GitIgnoreSpec.from_lines([line])
    except (ValueError, re.error):
        return False
    return True


def _ask_git(folder: Path) -> _Listing | None:
    listed = _git(folder, "ls-files", "-z", "--cached", "--others", "--exclude-standard")
    if listed is None:
        return None
    entries = [folder / name for name in listed.split("\0") if name]
    folders = {above for parent in {each.parent for each in entries} for above in _up(parent)}
    return _Listing(frozenset(map(_key, entries)), frozenset(map(_key, folders)))


def _up(folder: Path) -> tuple[Path, ...]:
    return (folder, *folder.parents)


def _key(path: Path) -> str:
    """On macOS, git and the disk may spell one name in different ways."""
    if sys.platform == "darwin":
        return unicodedata.normalize("NFC", str(path)).casefold()
    return str(path)


def _git(folder: Path, *arguments: str) -> str | None:
    env = {name: value for name, value in os.environ.items() if name not in _HOOK_VARIABLES}
    # core.fsmonitor names a program, which a downloaded repository must not get to run.
    argv = ["git", "-c", "core.fsmonitor=", *arguments]
    with contextlib.suppress(OSError, subprocess.SubprocessError):
        answer = subprocess.check_output(
            argv, cwd=folder, env=env, stderr=subprocess.DEVNULL, timeout=_GIT_SECONDS
        )
        return os.fsdecode(answer)
    return None
