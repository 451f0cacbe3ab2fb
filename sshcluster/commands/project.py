"""The folder that a script belongs to, and the part of it that is shipped."""

import contextlib
import hashlib
import itertools
import os
import re
import shutil
from collections import Counter
from collections.abc import Collection, Iterator
from dataclasses import dataclass
from pathlib import Path

from pathspec import GitIgnoreSpec

from sshcluster.amounts import size
from sshcluster.errors import ConfigError, HostError
from sshcluster.model import Finding
from sshcluster.probes.job_records import JOBS_FOLDER
from sshcluster.quoting import without_passwords

MAX_BYTES = 100_000_000  # what Ray 2.9 takes as a working folder
MAX_FILES = 20_000
_TOP_MARKS = (".git", "pyproject.toml", "setup.py")
_IGNORE_FILES = (".gitignore", ".rayignore")
_NEVER = {".git", ".ssh", "__pycache__", JOBS_FOLDER, *_IGNORE_FILES}
_PRIVATE_KEY = re.compile(rb"-----BEGIN [A-Z ]*PRIVATE KEY")
_TUNE_OR_TRAIN = re.compile(rb"\bray\.(tune|train|rllib)\b|from ray import[ (\w,]*\b(tune|train)\b")

_SECRETS = re.compile(
    r".*\.env(rc|\.(?!example|sample|template).*)?|\.(netrc|pypirc|npmrc|pgpass)|kaggle\.json"
    r"|\.?(secrets?|credentials|token)(\.(json|toml|ya?ml|txt|ini))?",
    re.I,
)

Rules = list[tuple[Path, GitIgnoreSpec]]


@dataclass(frozen=True)
class Project:
    folder: Path
    script: Path  # this and the files are relative to the folder
    files: tuple[Path, ...]
    size: int
    folders: tuple[Path, ...]  # a script may count on an empty one

    @property
    def secrets(self) -> list[str]:
        return [str(file) for file in self.files if _SECRETS.fullmatch(file.name)]

    @property
    def uses_tune_or_train(self) -> bool:
        with contextlib.suppress(OSError):
            sources = (self.folder / file for file in self.files if file.suffix == ".py")
            return any(_TUNE_OR_TRAIN.search(file.read_bytes()) for file in sources)
        return False

    def copy_to(self, target: Path, manifest: str, logins: Collection[str] = ()) -> None:
        """The manifest, as sha256sum writes them, tells the job's outputs from what it was sent.

        `logins` are the URLs of package indexes, whose passwords stay here.
        """
        sums = []
        for name in self.folders:
            (target / name).mkdir(parents=True, exist_ok=True)
        for name in self.files:
            (target / name).parent.mkdir(parents=True, exist_ok=True)
            try:
                shutil.copy2(self.folder / name, target / name)
                _remove_passwords(target / name, logins)
            except OSError as error:
                # The files were listed before `up`, and an editor's swap file does not last.
                if isinstance(error, FileNotFoundError) and name != self.script:
                    continue
                message = f"{self.folder / name} could not be packed: {error.strerror}"
                fix = "Check that it can be read, and that this machine's temp folder has room."
                raise HostError("project", message, fix) from error
            if "\n" not in str(name):
                sums.append(f"{hashlib.sha256((target / name).read_bytes()).hexdigest()}  {name}\n")
        (target / manifest).write_bytes(os.fsencode("".join(sums)))


def _remove_passwords(file: Path, logins: Collection[str]) -> None:
    data = before = file.read_bytes() if logins else b""
    for url, encoding in itertools.product(logins, ("utf-8", "utf-16-le")):
        data = data.replace(url.encode(encoding), without_passwords(url).encode(encoding))
    if data != before:
        file.chmod(file.stat().st_mode | 0o200)
        file.write_bytes(data)


def find_project(script: str, working_dir: str | None) -> Project:
    path = Path(os.path.realpath(os.path.dirname(script) or ".")) / os.path.basename(script)
    if not path.is_file():
        raise _refusal(f"the script {script} is not a file on this machine", "Check its path.")
    home = Path.home().resolve()
    marked = (
        each
        for each in path.parents
        if not home.is_relative_to(each) and any((each / mark).exists() for mark in _TOP_MARKS)
    )
    folder = Path(working_dir).resolve() if working_dir else next(marked, path.parent)
    if not path.is_relative_to(folder):
        raise _refusal(f"{script} is not inside {folder}", "Correct --working-dir.")
    # A home is no project: a script that lies in it takes only the modules beside it.
    loose = home.is_relative_to(folder) and not working_dir
    sizes = {path: path.stat().st_size}
    total, folders = sizes[path], []
    try:
        for file in folder.glob("*.py") if loose else _walk(folder, [], ()):
            if file.is_dir():
                folders.append(file.relative_to(folder))
            elif file not in sizes and file.is_file():
                with contextlib.suppress(FileNotFoundError):
                    if not _is_private_key(file):
                        sizes[file] = file.stat().st_size
                        total += sizes[file]
            if total > MAX_BYTES or len(sizes) > MAX_FILES:
                raise _too_large(folder, sizes)
    except OSError as error:
        message = f"{error.filename} cannot be read: {error.strerror}"
        raise _refusal(message, "Make it readable, or list it in .rayignore.") from error
    names = tuple(file.relative_to(folder) for file in sizes)
    return Project(folder, names[0], names, total, tuple(folders))


def _walk(folder: Path, rules: Rules, above: tuple[Path, ...]) -> Iterator[Path]:
    """Links are followed, since their targets are not on the nodes."""
    is_environment = (folder / "pyvenv.cfg").exists() or (folder / "conda-meta").exists()
    if folder.resolve() in above or (is_environment and above):
        return
    yield folder
    for file in (folder / name for name in _IGNORE_FILES if (folder / name).is_file()):
        lines = file.read_text(encoding="utf-8-sig", errors="surrogateescape").splitlines()
        rules = [(folder, GitIgnoreSpec.from_lines(filter(_is_pattern, lines))), *rules]
    try:
        paths = sorted(folder.iterdir())
    except FileNotFoundError:
        return
    for path in paths:
        slash = "/" if path.is_dir() else ""
        verdicts = (
            spec.check_file(f"{path.relative_to(top)}{slash}").include for top, spec in rules
        )
        if path.name in _NEVER or next((each for each in verdicts if each is not None), False):
            continue
        yield from _walk(path, rules, (*above, folder.resolve())) if slash else [path]


def _is_pattern(line: str) -> bool:
    """git passes over a line that is no pattern."""
    try:
        GitIgnoreSpec.from_lines([line])
    except (ValueError, re.error):
        return False
    return True


def _is_private_key(file: Path) -> bool:
    with file.open("rb") as opened:
        return bool(_PRIVATE_KEY.match(opened.read(60)))


def _too_large(folder: Path, sizes: dict[Path, int]) -> ConfigError:
    by_count = len(sizes) > MAX_FILES
    shares: Counter[str] = Counter()
    for file, length in sizes.items():
        shares[file.relative_to(folder).parts[0]] += 1 if by_count else length
    limit = f"{MAX_FILES} files" if by_count else size(MAX_BYTES)
    return _refusal(
        f"{folder} has more than {limit} to ship, most of it in {shares.most_common(1)[0][0]}",
        "List that in .rayignore, or pass --working-dir. Send data with `sshcluster rsync-up`.",
    )


def _refusal(message: str, fix: str) -> ConfigError:
    return ConfigError([Finding("project", "error", (), message, fix)])
