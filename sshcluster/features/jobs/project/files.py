"""The folder that a job belongs to, and the part of it that is shipped."""

import codecs
import contextlib
import hashlib
import itertools
import os
import re
import shutil
from collections import Counter
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from sshcluster.base.amounts import size
from sshcluster.base.errors import ConfigError, HostError, bad_input
from sshcluster.base.model import DataEntry
from sshcluster.base.quoting import without_passwords
from sshcluster.config.data import job_path, path_in
from sshcluster.features.environment.files import read_text
from sshcluster.features.jobs.project.ignores import IGNORE_FILES, Ignores, ignores_above
from sshcluster.features.jobs.records import JOBS_FOLDER

MAX_BYTES = 100_000_000  # what Ray 2.9 takes as a working folder
MAX_FILES = 20_000
LARGE_BYTES = 1_000_000  # from this size on, `submit` names what it leaves behind
_TOP_MARKS = (".git", "pyproject.toml", "setup.py")
_NEVER = {".git", ".ssh", "__pycache__", JOBS_FOLDER, *IGNORE_FILES}
_MADE_BY_TOOLS = re.compile(r"\..*|build|dist|node_modules|htmlcov|.*\.egg-info")
_PRIVATE_KEY = re.compile(rb"-----BEGIN [A-Z ]*PRIVATE KEY")

_SECRETS = re.compile(
    r".*\.env(rc|\.(?!example|sample|template).*)?|\.(netrc|pypirc|npmrc|pgpass)|kaggle\.json"
    r"|\.?(secrets?|credentials|token)(\.(json|toml|ya?ml|txt|ini))?",
    re.I,
)


@dataclass(frozen=True)
class Project:
    folder: Path
    script: Path | None  # None for a command; the paths from here on are relative to the folder
    start: Path  # where it runs
    files: tuple[Path, ...]
    size: int
    folders: tuple[Path, ...]  # a script may count on an empty one
    ignored: tuple[Path, ...]

    @property
    def secrets(self) -> list[str]:
        return [str(file) for file in self.files if holds_secrets(file.name)]

    def mentions(self, pattern: re.Pattern[bytes], suffixes: Collection[str] = (".py",)) -> bool:
        """Whether any of the project's files of these kinds matches the pattern."""
        with contextlib.suppress(OSError):
            sources = (self.folder / file for file in self.files if file.suffix in suffixes)
            return any(pattern.search(file.read_bytes()) for file in sources)
        return False

    def ignored_sizes(self) -> list[tuple[Path, int]]:
        """The largest first. Ignored files count with their folder, and counting ends early."""
        sizes: Counter[Path] = Counter()
        for path in self.ignored:
            place = self.folder / path
            if _MADE_BY_TOOLS.fullmatch(path.name) or _is_environment(place):
                continue
            key = path if place.is_dir() or len(path.parts) == 1 else path.parent
            for file in itertools.islice(itertools.chain([place], place.rglob("*")), MAX_FILES):
                if sizes[key] > MAX_BYTES:
                    break
                with contextlib.suppress(OSError):
                    sizes[key] += file.stat().st_size if file.is_file() else 0
        return [(path, length) for path, length in sizes.most_common() if length]

    def copy_to(
        self,
        target: Path,
        manifest: str,
        logins: Collection[str] = (),
        added: Mapping[str, str] | None = None,
    ) -> None:
        """The manifest, as sha256sum writes them, tells the job's outputs from what it was sent.

        `logins` are the URLs of package indexes, whose passwords stay here. `added` are further
        files, with their texts.
        """
        sums = []
        for name in self.folders:
            (target / name).mkdir(parents=True, exist_ok=True)
        for name in self.files:
            (target / name).parent.mkdir(parents=True, exist_ok=True)
            try:
                shutil.copy2(self.folder / name, target / name)
                _make_fit(target / name, logins)
            except OSError as error:
                # The files were listed before `up`, and an editor's swap file does not last.
                if isinstance(error, FileNotFoundError) and name != self.script:
                    continue
                message = f"{self.folder / name} could not be packed: {error.strerror}"
                fix = "Check that it can be read, and that this machine's temp folder has room."
                raise HostError("project", message, fix) from error
            if "\n" not in str(name):
                sums.append(f"{hashlib.sha256((target / name).read_bytes()).hexdigest()}  {name}\n")
        for path, text in (added or {}).items():
            (target / path).parent.mkdir(parents=True, exist_ok=True)
            (target / path).write_bytes(content := os.fsencode(text))
            sums.append(f"{hashlib.sha256(content).hexdigest()}  {path}\n")
        (target / manifest).write_bytes(os.fsencode("".join(sums)))


def holds_secrets(path: str) -> bool:
    """By its name."""
    return bool(_SECRETS.fullmatch(os.path.basename(path)))


def _make_fit(file: Path, logins: Collection[str]) -> None:
    """A shell takes the byte order mark and the line ends of Windows for parts of commands."""
    data = before = file.read_bytes()
    is_script = file.suffix in (".sh", ".bash") or (file.suffix != ".py" and shebang(file))
    if is_script and b"\0" not in data:
        data = data.removeprefix(codecs.BOM_UTF8).replace(b"\r\n", b"\n")
    for url, encoding in itertools.product(logins, ("utf-8", "utf-16-le")):
        data = data.replace(url.encode(encoding), without_passwords(url).encode(encoding))
    if data != before:
        file.chmod(file.stat().st_mode | 0o200)
        file.write_bytes(data)


def project_folder(here: Path) -> Path:
    """The top of the project that this folder is in."""
    home = Path.home().resolve()
    marked = (
        each
        for each in (here, *here.parents)
        if not home.is_relative_to(each) and any((each / mark).exists() for mark in _TOP_MARKS)
    )
    return next(marked, here)


def find_project(
    script: str | None,
    working_dir: str | None,
    words: Sequence[str] = (),
    excludes: Sequence[str] = (),
    data: Sequence[DataEntry] = (),
) -> Project:
    """The project that the script is in. For a command, the one of the current folder."""
    here = Path(os.path.realpath(os.path.dirname(script or "") or "."))
    path = here / os.path.basename(script) if script else None
    if path and not path.is_file():
        fix = "Check its path. A command that is not a script goes after `--`."
        raise _refusal(f"the script {script} is not a file on this machine", fix)
    if working_dir and not os.path.isdir(working_dir):
        raise _refusal(f"{working_dir} is not a folder on this machine", "Correct --working-dir.")
    home = Path.home().resolve()
    folder = Path(working_dir).resolve() if working_dir else project_folder(here)
    if path and not path.is_relative_to(folder):
        raise _refusal(f"{script} is not inside {folder}", "Correct --working-dir.")
    start = Path() if path or working_dir else here.relative_to(folder)
    data_paths = _data_paths(folder, data, path or folder / start)
    sizes = {path: path.stat().st_size} if path else {}
    total = sum(sizes.values())
    folders = [start]
    ignored: list[Path] = []
    try:
        found: Iterator[Path]
        # A home is no project: it gives only its modules, and the files that a command names.
        if home.is_relative_to(folder) and not working_dir:
            named = (folder / os.path.normpath(word) for word in words if not path)
            in_it = (each for each in named if each.parent == folder and os.path.isfile(each))
            found = itertools.chain(folder.glob("*.py"), in_it)
        else:
            found = _walk(folder, ignores_above(folder, excludes), (), ignored, data_paths)
        for file in (each for each in found if each not in data_paths):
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
    names, left = (tuple(p.relative_to(folder) for p in paths) for paths in (sizes, ignored))
    return Project(folder, names[0] if path else None, start, names, total, tuple(folders), left)


def _data_paths(folder: Path, data: Sequence[DataEntry], script: Path) -> set[Path]:
    """Where the data lies here, and where a job will find it. Neither is shipped."""
    found = set()
    for entry in data:
        for path in filter(None, [path_in(folder, entry), job_path(entry, folder)]):
            if script.is_relative_to(folder / path):
                message = f"{script} lies in {path}, which is listed as data"
                raise _refusal(message, "Keep code and data in separate folders.")
            is_chosen = entry.name or path == path_in(folder, entry)
            if not is_chosen and any((folder / path).glob("*.py")):
                message = f"{entry.source} would take the place of the code in {folder / path}"
                raise _refusal(message, "Give that entry of `data` a `name`.")
            found.add(folder / path)
    return found


def copy_module(source: Path, target: Path) -> None:
    """A folder of `py_modules` leaves behind what a project would."""
    folder = source.resolve()
    for path in _walk(folder, ignores_above(folder, ()), (), []):
        if path.is_dir():
            (target / path.relative_to(folder)).mkdir(parents=True, exist_ok=True)
        elif path.is_file() and not _is_private_key(path):
            shutil.copy2(path, target / path.relative_to(folder))


def shebang(file: Path) -> list[str]:
    """The program that its first line names, with its one argument, as Linux reads them."""
    with contextlib.suppress(OSError), file.open("rb") as opened:
        line = opened.readline(256).decode("utf-8-sig", "replace").replace("\0", "")
        return line[2:].strip().split(None, 1) if line.startswith("#!") else []
    return []


def read_users_file(path: Path, check: str) -> str:
    try:
        return read_text(path)
    except HostError as error:
        raise bad_input(check, error.message, "Correct the file, or its path.") from error


def _walk(
    folder: Path,
    ignores: Ignores,
    above: tuple[Path, ...],
    ignored: list[Path],
    data_paths: Collection[Path] = (),
) -> Iterator[Path]:
    """Links are followed, since their targets are not on the nodes."""
    if folder.resolve() in above or (above and _is_environment(folder)):
        return
    yield folder
    ignores = ignores.inside(folder)
    try:
        paths = sorted(folder.iterdir())
    except FileNotFoundError:
        return
    for path in (path for path in paths if path.name not in _NEVER and path not in data_paths):
        if ignores.has(path):
            ignored.append(path)
        elif path.is_dir():
            yield from _walk(path, ignores, (*above, folder.resolve()), ignored, data_paths)
        else:
            yield path


def _is_environment(folder: Path) -> bool:
    return any(os.path.exists(folder / name) for name in ("pyvenv.cfg", "conda-meta"))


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
        "List that under provider.sshcluster.data or in .rayignore, or pass --working-dir.",
    )


def _refusal(message: str, fix: str) -> ConfigError:
    return bad_input("project", message, fix)
