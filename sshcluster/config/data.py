"""`provider.sshcluster.data`. No source is looked at here, so that `down` never needs one."""

import os
import posixpath
import re
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path, PurePosixPath
from typing import Any

from sshcluster.base import paths
from sshcluster.base.digest import digest
from sshcluster.base.model import ClusterSpec, DataEntry, DataSpec
from sshcluster.config.document import VARIABLE, VARIABLE_FIX, Document, Key
from sshcluster.config.environment import lock_path
from sshcluster.config.nodes import folder_on_node, named_nodes

MOST_ENTRIES = 100
_KEY = ("provider", "sshcluster", "data")
_ON_HUB = re.compile(
    r"hf://(?:(?P<type>datasets|models)/)?(?P<repo>(?:\w[\w.-]*/)?\w[\w.-]*)/?"
    r"(?:@(?P<revision>\w[\w.-]*(?:/\w[\w.-]*)*))?",
    re.I | re.A,
)
_ON_HOST = re.compile(r"(?P<host>[^/.~][^/]*?):(?P<path>[/~].*|[^:]*)")
_FORMS = "Write a path here, HOST:PATH, or hf://OWNER/NAME with an optional @REVISION."


class _EntryError(Exception):
    """With the problem and its fix."""


def read_data(document: Document, spec: ClusterSpec, in_job: bool) -> DataSpec:
    """Only meaningful if the document has no errors afterwards."""
    folder = os.path.dirname(os.path.abspath(document.path))
    listed = document.settings.get("data", ())
    if len(listed) > MOST_ENTRIES:
        document.error(_KEY, f"has more than {MOST_ENTRIES} entries", "List their folder instead.")
    entries: list[DataEntry] = []
    for index, written in enumerate(listed[:MOST_ENTRIES]):
        key: Key = (*_KEY, index)
        try:
            entry = _read_entry(written, folder, spec)
            _check_against(entry, entries, Path(folder))
            entries.append(entry)
        except _EntryError as error:
            document.error(key, *error.args)
        except ValueError as error:
            document.error(key, str(error), "Name the host as the file's list of hosts does.")
    path = folder_on_node(document, ("provider", "sshcluster", "data_path"), document.settings)
    owner = "job" if in_job else digest(spec.identity, length=12)
    return DataSpec(tuple(entries), path or paths.DATA, owner, lock_path(document))


def job_path(entry: DataEntry, project: Path) -> PurePosixPath | None:
    """Where a job finds it, from the top of its project. A model needs no path."""
    if entry.name:
        return PurePosixPath(entry.name)
    if entry.is_on_hub:
        # `load_dataset` looks for a folder of the repository's name before it asks the hub.
        return PurePosixPath(entry.location) if entry.kind == "dataset" else None
    return path_in(project, entry) or PurePosixPath(posixpath.basename(entry.location))


def path_in(project: Path, entry: DataEntry) -> PurePosixPath | None:
    """Of a source that lies in the project, or behind a link that does."""
    written = Path(entry.location)
    for folder in reversed(written.parents) if entry.kind == "local" else ():
        if folder.resolve().is_relative_to(project):
            inside = folder.resolve().relative_to(project) / written.relative_to(folder)
            return PurePosixPath(inside)
    return None


def _read_entry(written: Mapping[str, Any], folder: str, spec: ClusterSpec) -> DataEntry:
    source = written["source"].strip()
    entry = replace(
        _read_source(source, folder, spec),
        name=_read_name(written.get("name", "").strip()),
        include=tuple(written.get("include", ())),
        exclude=tuple(written.get("exclude", ())),
        hosts=named_nodes(spec, written.get("hosts", ())),
    )
    if entry.kind == "local" and Path(folder).is_relative_to(entry.location):
        raise _EntryError(f"{source} holds the cluster file", "Name the folder of the data itself.")
    if entry.kind == "host" and posixpath.basename(entry.location) in ("", "~", ".", ".."):
        raise _EntryError(f"{source} names no folder of data", "Give its whole path on that host.")
    return entry


def _read_source(source: str, folder: str, spec: ClusterSpec) -> DataEntry:
    if VARIABLE.search(source):
        raise _EntryError(f"{source} has a variable", VARIABLE_FIX)
    if match := _ON_HUB.fullmatch(source):
        is_dataset = (match["type"] or "").lower() == "datasets"
        revision = match["revision"] or "main"
        return DataEntry(source, "dataset" if is_dataset else "model", match["repo"], "", revision)
    if source.lower().startswith("hf://"):
        raise _EntryError(f"{source} is not a repository", f"{_FORMS} `include` picks files of it.")
    if "://" in source or not source.isprintable() or not source:
        raise _EntryError(f"{source!r} is no source that sshcluster can read", _FORMS)
    if match := _ON_HOST.fullmatch(source):
        if len(hosts := named_nodes(spec, [match["host"]])) != 1:
            raise _EntryError(f"{source} names several hosts", "Name the one that it lies on.")
        path = match["path"] if match["path"][:1] in "/~" else f"~/{match['path']}"
        return DataEntry(source, "host", posixpath.normpath(path), hosts[0])
    # Two slashes at the start would stay.
    path = os.path.abspath(f"/./{os.path.join(folder, os.path.expanduser(source))}")
    return DataEntry(source, "local", path)


def _read_name(name: str) -> str:
    path = posixpath.normpath(name)
    if name and (
        not name.isprintable() or path.partition("/")[0] in ("", ".", "..", "~") or "$" in name
    ):
        fix = "Give a path inside the project, such as data/imagenet."
        raise _EntryError(f"{name!r} cannot be the name by which a job finds it", fix)
    return path if name else ""


def _check_against(entry: DataEntry, earlier: list[DataEntry], folder: Path) -> None:
    for other in earlier:
        if entry.is_on_hub and (entry.kind, entry.location) == (other.kind, other.location):
            raise _EntryError(f"{entry.location} is listed twice", "Keep one of the two.")
        own, others = (job_path(each, folder.resolve()) for each in (entry, other))
        if own and others and (own.is_relative_to(others) or others.is_relative_to(own)):
            problem = f"a job would find {entry.source} at {own}, and {other.source} at {others}"
            raise _EntryError(problem, "Give one of them another `name`.")
