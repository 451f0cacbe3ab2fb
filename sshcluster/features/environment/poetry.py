"""What a Poetry project asks for, read by Poetry's own library and put in uv's terms."""

import logging
from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

import tomli_w
from packaging.utils import canonicalize_name
from packaging.version import Version

from sshcluster.features.environment.files import bad_file, read_toml

if TYPE_CHECKING:
    from poetry.core.packages.dependency import Dependency
    from poetry.core.poetry import Poetry

_PUBLIC = "pypi"
_PRIMARY = ("primary", "default")


@dataclass(frozen=True)
class PoetryNeeds:
    python: str  # the versions that it allows
    requirements: Sequence[str]
    bound: Mapping[str, Sequence[tuple[str, str]]]  # package -> the URL of its source, and a marker
    searched: Sequence[str]  # the sources that any package may come from
    strategy: str  # how uv chooses between those and the public index
    pins: Sequence[str]  # these three are from poetry.lock
    commits: Mapping[str, str]  # package -> git URL
    hashes: Mapping[str, Collection[str]]

    @property
    def urls(self) -> list[str]:
        bound = (url for sources in self.bound.values() for url, _ in sources)
        return list(dict.fromkeys([*bound, *self.searched]))

    @property
    def as_pyproject(self) -> str:
        """Only in such a file can uv be told that one package comes from one index."""
        names = {url: f"source-{number}" for number, url in enumerate(self.urls)}
        sources = {
            package: [
                {"index": names[url]} | ({"marker": marker} if marker else {})
                for url, marker in sources
            ]
            for package, sources in self.bound.items()
        }
        indexes = [{"name": name, "url": url, "explicit": True} for url, name in names.items()]
        project = {"name": "your-project", "version": "0", "dependencies": self.requirements}
        uv = {"sources": sources, "index": indexes}
        return tomli_w.dumps({"project": project, "tool": {"uv": uv}})


def read_poetry(file: Path, extras: Sequence[str]) -> PoetryNeeds:
    poetry = _load(file)
    sources = {each["name"].lower(): each for each in poetry.local_config.get("source", ())}
    primary = [
        name for name, each in sources.items() if each.get("priority", "primary") in _PRIMARY
    ]
    versions = _locked_packages(file.with_name("poetry.lock"))
    locked = {name: each[0] for name, each in versions.items() if len(each) == 1}
    locked_urls = {
        name: each["source"]["url"] for name, each in locked.items() if _kind(each) == "legacy"
    }
    commits = {name: _git_url(each) for name, each in locked.items() if _kind(each) == "git"}

    requirements = []
    bound = defaultdict(list)
    for each in _wanted(file, poetry, extras):
        marker = "" if each.marker.without_extras().is_any() else str(each.marker.without_extras())
        what = each.base_pep_508_name_resolved
        if each.name in commits and each.is_vcs():
            what = f"{each.complete_name} @ {commits.pop(each.name)}"
        requirements.append(f"{what} ; {marker}" if marker else what)
        source = (each.source_name or "").lower()
        if source and source != _PUBLIC and source not in sources:
            raise bad_file(file, f"takes {each.name} from `{source}`, which is not a listed source")
        url = sources.get(source, {}).get("url") if source else locked_urls.get(each.name)
        if url:
            bound[str(each.name)].append((url, marker))

    searched = [sources[name]["url"] for name in primary if name != _PUBLIC]
    searched += (url for name, url in locked_urls.items() if name not in bound)
    strategy = "first-index"
    if _PUBLIC in primary and not versions:
        strategy = "unsafe-best-match"  # as Poetry treats its primary sources
    elif versions:
        strategy = "unsafe-first-match"  # the versions are pinned, and the hashes checked
    python = poetry.package.python_constraint
    return PoetryNeeds(
        "" if python.is_any() else str(python).replace("||", "|").replace(" ", ""),
        requirements,
        dict(bound),
        list(dict.fromkeys(searched)),
        strategy,
        [pin for name, each in versions.items() for pin in _pins(name, each)],
        commits,
        {name: set().union(*map(_hashes, each)) for name, each in versions.items()},
    )


def _load(file: Path) -> "Poetry":
    from poetry.core.factory import Factory  # slow to load, and few projects need it

    logging.getLogger("poetry.core").setLevel(logging.ERROR)
    try:
        return Factory().create_poetry(file.parent, with_groups=False)
    except Exception as error:  # it has no error class of its own
        raise bad_file(file, f"is refused by Poetry: {' '.join(str(error).split())}") from error


def _wanted(file: Path, poetry: "Poetry", extras: Sequence[str]) -> list["Dependency"]:
    chosen = set(map(canonicalize_name, extras))
    if unknown := sorted(chosen - set(poetry.package.extras)):
        raise bad_file(file, f"has no extra `{unknown[0]}`")
    if not poetry.package.has_dependency_group("main"):
        return []
    return [
        each
        for each in poetry.package.dependency_group("main").dependencies_for_locking
        if each.marker.validate({"extra": chosen})
        and (not each.is_optional() or chosen.intersection(each.in_extras))
    ]


def _locked_packages(lock: Path) -> dict[str, list[dict[str, Any]]]:
    """A package may have a version for each Python or platform."""
    packages = read_toml(lock).get("package", []) if lock.is_file() else []
    if not all(isinstance(each, dict) and {"name", "version"} <= each.keys() for each in packages):
        raise bad_file(lock, "has a package without a name or a version", "Run `poetry lock`.")
    versions = defaultdict(list)
    for each in packages:
        versions[str(canonicalize_name(each["name"]))].append(each)
    return dict(versions)


def _pins(name: str, versions: Sequence[Mapping[str, Any]]) -> list[str]:
    if len(versions) == 1:
        return [f"{name}=={versions[0]['version']}"]
    newest_first = sorted(versions, key=lambda each: Version(each["version"]), reverse=True)
    markers = _written_markers(newest_first) or _markers_by_python(newest_first)
    pairs = zip(newest_first, markers, strict=False)
    return [f"{name}=={each['version']} ; {marker}" for each, marker in pairs if marker]


def _written_markers(versions: Sequence[Mapping[str, Any]]) -> list[str]:
    """Poetry 2 notes where each version holds. Those that an extra chooses are left to uv."""
    found = (each.get("markers", "") for each in versions)
    markers = [each.get("main", "") if isinstance(each, dict) else each for each in found]
    return ["" if "extra" in each else each for each in markers] if any(markers) else []


def _markers_by_python(newest_first: Sequence[Mapping[str, Any]]) -> list[str]:
    """Poetry 1 takes the newest that a Python can have. Empty if that does not tell them apart."""
    from poetry.core.constraints.version import parse_constraint
    from poetry.core.packages.utils.utils import create_nested_marker

    markers = []
    left = parse_constraint("*")
    for each in newest_first:
        pythons = left.intersect(parse_constraint(each.get("python-versions", "*")))
        if pythons.is_empty():
            return []
        markers.append(create_nested_marker("python_version", pythons))
        left = left.difference(pythons)
    return markers


def _kind(package: Mapping[str, Any]) -> str:
    """`legacy` is Poetry's word for any index but the public one."""
    return str(package.get("source", {}).get("type", ""))


def _git_url(package: Mapping[str, Any]) -> str:
    from poetry.core.vcs.git import ParsedUrl

    source = package["source"]
    url = source["url"]
    if "://" not in url:  # git@host:path
        parts = ParsedUrl.parse(url)
        url = f"ssh://{parts.user}@{parts.resource}/{(parts.pathname or '').lstrip(':/')}"
    folder = f"#subdirectory={source['subdirectory']}" if "subdirectory" in source else ""
    return f"git+{url}@{source['resolved_reference']}{folder}"


def _hashes(package: Mapping[str, Any]) -> set[str]:
    listed = (file.get("hash", "") for file in package.get("files", ()))
    return {each.removeprefix("sha256:") for each in listed if each.startswith("sha256:")}
