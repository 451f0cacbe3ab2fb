"""Which versions of the data a cluster needs. The head keeps them, in a note and in its jobs."""

import json
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import asdict, dataclass
from typing import Any

from sshcluster.base import script_output
from sshcluster.base.digest import digest
from sshcluster.base.model import DataEntry
from sshcluster.cluster.notes.record import Record
from sshcluster.content.peer.manifest import Tree
from sshcluster.features.jobs.book import judge_job
from sshcluster.features.jobs.records import read_records
from sshcluster.remote.shell import Shell

TREE_PREFIX = "data-"
QUICK_TO_SEARCH = 20_000  # files; ahead of each job, such a version is searched for damage


@dataclass(frozen=True)
class Version:
    """One entry of the cluster file, with the content that it had at some time."""

    source: str  # this and `name` are the entry's
    name: str
    hosts: Sequence[str]  # empty for all
    store: str
    root: str
    size: int
    files: int
    inside: str  # the path in its tree that a job's link leads to

    @property
    def tree(self) -> Tree:
        return Tree(self.root, self.size, self.files)

    @property
    def tree_name(self) -> str:
        return f"{TREE_PREFIX}{self.root[:20]}"

    @property
    def folder(self) -> str:
        return f"{self.store}/{self.tree_name}"

    def is_for(self, host: str) -> bool:
        return not self.hosts or host in self.hosts

    def is_of(self, entry: DataEntry) -> bool:
        return (self.source, self.name) == (entry.source, entry.name)


def versions_in(listed: Iterable[Mapping[str, Any]]) -> list[Version]:
    """A later release may have added fields."""
    versions = ({name: each[name] for name in Version.__annotations__} for each in listed)
    return [Version(**{**each, "hosts": tuple(each["hosts"])}) for each in versions]


class DataNote:
    """The versions that `up` or `submit` sent last."""

    def __init__(self, head: Shell, cluster: str) -> None:
        self._record = Record(head, "data", cluster)
        self.name = f"data-{digest(cluster)}"  # in the state folder

    @script_output.reading("the data")
    def read(self) -> list[Version]:
        return versions_in(map(json.loads, self._record.read()))

    def write(self, versions: Iterable[Version]) -> None:
        self._record.write([json.dumps(asdict(each)) for each in versions])


def unfinished_jobs(head: Shell, cluster: str, keeper: str) -> dict[str, list[Version]]:
    """Those that run, wait, or will run again."""
    records = (each for each in read_records(head, keeper) if each.cluster == cluster)
    return {
        record.id: versions_in(record.details["data"])
        for record in records
        if record.details.get("data") and not judge_job(record, None).is_over
    }


def of_jobs(jobs: Mapping[str, Sequence[Version]], besides: Sequence[Version]) -> list[Version]:
    return list(dict.fromkeys(v for each in jobs.values() for v in each if v not in besides))
