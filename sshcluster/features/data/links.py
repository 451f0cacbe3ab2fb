"""What a job takes along in order to find its data."""

import json
import re
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from sshcluster.base import paths
from sshcluster.base.digest import digest
from sshcluster.base.model import DataEntry
from sshcluster.base.scripts import Scripts
from sshcluster.config.data import job_path, path_in
from sshcluster.config.hosts import host_list
from sshcluster.features.data.hub import cache_name
from sshcluster.features.data.versions import QUICK_TO_SEARCH, Version

_SCRIPTS = Scripts(__file__)


@dataclass(frozen=True)
class JobData:
    project: Path = Path()
    entries: Sequence[DataEntry] = ()
    versions: Sequence[Version] = ()  # one for each entry

    def variables(self, own: Mapping[str, str]) -> dict[str, str]:
        """Offline, the hub's library takes the pinned commit, and waits for no network.

        Online it would write to the cache, so a job whose `own` variables ask for that gets none.
        """
        is_offline = own.get("HF_HUB_OFFLINE", "1").lower() in ("1", "on", "yes", "true")
        if not (is_offline and any(entry.is_on_hub for entry in self.entries)):
            return {}
        return {"HF_HUB_CACHE": "${HOME}" + self._hub_cache[1:], "HF_HUB_OFFLINE": "1"}

    def surprises(self, hosts: Sequence[str]) -> Iterator[str]:
        """`hosts` are those that the job is bound to."""
        for entry in self.entries:
            path = job_path(entry, self.project)
            is_elsewhere = path and not (entry.name or path_in(self.project, entry))
            if path and is_elsewhere and (self.project / path).exists():
                yield f"At ./{path}, the job finds {entry.source} in place of what you have there."
            elif is_elsewhere and entry.kind == "local":
                yield f"{entry.source} lies outside the project, so the job finds it at ./{path}."
            if entry.hosts and not (hosts and set(hosts) <= set(entry.hosts)):
                where = host_list(entry.hosts, 3)
                yield f"Only {where} will have {entry.source}. --hosts sends the job there."

    @property
    def ignore_files(self) -> dict[str, str]:
        """By path. They keep Ray from uploading what is behind the links."""
        files = defaultdict[str, str](str)
        for path in filter(None, (job_path(entry, self.project) for entry in self.entries)):
            name = re.sub(r"[][*?]", r"\\\g<0>", path.name)
            files[str(path.with_name(".gitignore"))] += f"/{name}\n"
        return files

    @property
    def module_files(self) -> dict[str, str]:
        """They go beside the job's variables, which reach every task."""
        described = [
            self._describe(*pair) for pair in zip(self.entries, self.versions, strict=True)
        ]
        return {"link_data.py": _SCRIPTS.text("link_data.py"), "data.json": json.dumps(described)}

    def _describe(self, entry: DataEntry, version: Version) -> dict[str, object]:
        links = {}
        if path := job_path(entry, self.project):
            links[f"./{path}"] = version.inside
        if entry.is_on_hub:
            links[f"{self._hub_cache}/{cache_name(entry)}"] = "files"
        return {
            "source": entry.source,
            "folder": version.folder,
            "hosts": version.hosts,
            "is_quick_to_search": version.files <= QUICK_TO_SEARCH,
            "links": links,
        }

    @property
    def _hub_cache(self) -> str:
        pairs = zip(self.entries, self.versions, strict=True)
        names = (f"{cache_name(e)} {version.folder}" for e, version in pairs if e.is_on_hub)
        return f"{paths.HUB_LINKS}/{digest(*names)}"
