"""Finds the project's cluster file from a folder inside the project."""

import os
from pathlib import Path

FILE_NAME = "cluster.yaml"


def nearest_file(start: Path) -> Path | None:
    """The cluster file in `start`, or in a folder above it in the project."""
    if os.path.exists(start / FILE_NAME):
        return start / FILE_NAME
    for folder in _folders_above(start):
        # A cluster file can run commands here, so one that someone else left must not be taken.
        file = folder / FILE_NAME
        if os.path.isfile(file):
            return file if file.lstat().st_uid == os.getuid() else None
    return None


def _folders_above(start: Path) -> list[Path]:
    """Up to the project's top, where one is marked. The home holds many projects, and is none."""
    home = Path(os.path.realpath(os.path.expanduser("~")))
    folders = [folder for folder in (start, *start.parents) if not home.is_relative_to(folder)]
    # A repository may hold several packages that share one cluster.
    for marks in ([".git"], ["pyproject.toml", "setup.py"]):
        for index, folder in enumerate(folders):
            if any(os.path.exists(folder / mark) for mark in marks):
                return folders[1 : index + 1]
    return folders[1:]
