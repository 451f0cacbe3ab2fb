"""Which files of a folder on this machine belong to the package in it."""

import hashlib
import itertools
import os
import re
from collections.abc import Iterable
from pathlib import Path

COMPILED_SOURCE = re.compile(r".*\.(c|cc|cpp|cxx|h|hpp|pyx|i|f|f90|cu|rs)|CMakeLists\.txt", re.I)
_NOT_SOURCE = re.compile(
    r"\..*|pylock\..*|.*\.egg-info|__pycache__|build|dist|node_modules|sshcluster-jobs"
)
_CODE_FOLDERS = ("src", "csrc", "include")
_HASHED_BYTES = 4_000_000  # of each file; past that, only its size counts


def local_digest(paths: Iterable[Path]) -> str:
    """Of packages' folders and archives. It changes when one of them has to be built again."""
    found = hashlib.sha256()
    for path in paths:
        for file in sorted(source_files(path)) if path.is_dir() else filter(Path.is_file, [path]):
            found.update(os.fsencode(f"{file.relative_to(path)} {file.stat().st_size}"))
            with file.open("rb") as opened:
                found.update(opened.read(_HASHED_BYTES))
    return found.hexdigest()[:20]


def source_files(top: Path) -> set[Path]:
    """What may go into its wheel: the build's own files, and all in the folders that have code."""
    found = {*filter(_is_code, top.iterdir()), top / "pyproject.toml", top / "setup.cfg"}
    for child in (each for each in top.iterdir() if not _NOT_SOURCE.fullmatch(each.name)):
        near_its_top = itertools.chain(child.glob("*"), child.glob("*/*"))
        has_code = child.name in _CODE_FOLDERS or any(map(_is_code, near_its_top))
        for folder, folders, names in os.walk(child) if has_code else ():
            is_environment = "pyvenv.cfg" in names or "conda-meta" in folders
            folders[:] = [f for f in folders if not (is_environment or _NOT_SOURCE.fullmatch(f))]
            found.update(Path(folder, name) for name in names if not _NOT_SOURCE.fullmatch(name))
    return set(filter(Path.is_file, found))


def files_to_build_from(top: Path) -> set[Path]:
    """Builds also read such files as a README. The folder's data stays behind."""
    nearby = [*top.iterdir(), *top.glob("requirements/*"), *top.glob("cmake/**/*")]
    files = (each for each in nearby if each.is_file() and not _NOT_SOURCE.fullmatch(each.name))
    return source_files(top) | {file for file in files if file.stat().st_size < _HASHED_BYTES}


def _is_code(file: Path) -> bool:
    return file.suffix == ".py" or bool(COMPILED_SOURCE.fullmatch(file.name))
