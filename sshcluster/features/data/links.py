"""What a job takes along in order to find its data."""

import json
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from sshcluster.base import paths
from sshcluster.base.digest import digest
from sshcluster.base.model import DataEntry
from sshcluster.base.scripts import Scripts
from sshcluster.config.data import job_path, path_in
from sshcluster.features.data.hub import cache_name
from sshcluster.features.data.versions import QUICK_TO_SEARCH, Version

_SCRIPTS = Scripts(__file__)


@dataclass(frozen=True)
class JobData:
    project: Path = Path()
    entries: Sequence[DataEntry] = ()
    versions: Sequence[Version] = ()  # one for each entry

    @property
    def variables(self) -> dict[str, str]:
        """Offline, the hub's library takes the pinned commit, and waits for no network."""
        if not any(entry.is_on_hub for entry in self.entries):
            return {}
        return {"HF_HUB_CACHE": "${HOME}" + self._hub_cache[1:], "HF_HUB_OFFLINE": "1"}

    @property
    def surprises(self) -> Iterator[str]:
        for entry in self.entries:
            if entry.kind == "local" and not (entry.name or path_in(self.project, entry)):
                path = job_path(entry, self.project)
                yield f"{entry.source} lies outside the project, so the job finds it at ./{path}."

    @property
    def patterns(self) -> str:
        """For git and for rsync: the links are neither uploaded by Ray nor fetched."""
        names = filter(None, (job_path(entry, self.project) for entry in self.entries))
        escaped = (re.sub(r"[][*?]", r"\\\g<0>", str(name)) for name in [*names, ".gitignore"])
        return "".join(f"/{name}\n" for name in escaped)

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
