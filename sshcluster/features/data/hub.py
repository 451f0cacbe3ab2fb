"""A Hugging Face repository, as a folder here that has the layout of the hub's own cache."""

import contextlib
import glob
import os
import re
import shutil
from collections.abc import Iterator
from concurrent.futures import wait
from functools import partial
from pathlib import Path

from sshcluster.base import threads
from sshcluster.base.amounts import size
from sshcluster.base.digest import digest
from sshcluster.base.errors import HostError
from sshcluster.base.model import DataEntry
from sshcluster.cluster.engine.node import Node
from sshcluster.content.meter import Meter
from sshcluster.features.environment.cache import cache_folder, scratch_folder
from sshcluster.features.environment.lock import read_revisions, save_revisions
from sshcluster.remote.file_filter import FileFilter

_OTHER_FORMATS = ("*.bin", "*.h5", "*.msgpack", "*.ot", "*.tflite", "*.onnx", "coreml")
_WORTH_LEAVING_OUT = 10_000_000


def cache_name(entry: DataEntry) -> str:
    """Of its folder in the hub's cache."""
    return "--".join([f"{entry.kind}s", *entry.location.split("/")])


class HubRepository:
    """With its commit in the lock and its files in the cache, the hub is not asked at all."""

    def __init__(self, head: Node, entry: DataEntry, lock: Path, upgrade: bool) -> None:
        self._head = head
        self._entry = entry
        self._lock = lock
        self._pin = f"{entry.kind}s/{entry.location}@{entry.revision}"
        self._filter = FileFilter(entry.exclude, includes=entry.include)
        pinned = None if upgrade else read_revisions(lock).get(self._pin)
        with self._explaining():
            self.commit = pinned or self._ask_commit()
        name = digest(self._pin, self.commit, *entry.include, "", *entry.exclude)
        self.folder = cache_folder() / "hub" / name

    @property
    def is_downloaded(self) -> bool:
        """The user may have emptied the hub's cache, which the folder links to."""
        return self.folder.is_dir() and all(path.exists() for path in self.folder.rglob("*"))

    def pin(self) -> None:
        if (revisions := read_revisions(self._lock)).get(self._pin) != self.commit:
            save_revisions(self._lock, {**revisions, self._pin: self.commit})
            self._head.say(f"pinned {self._entry.location} in {self._lock.name}")

    def list_files(self) -> dict[str, int]:
        """Those that the entry wants, with their sizes."""
        with self._explaining():
            files = self._all_files()
        wanted = {name: length for name, length in files.items() if self._is_wanted(name)}
        if not wanted:
            message = f"{self._entry.source} has no file that its patterns let through"
            raise HostError("source", message, f"It has {', '.join(list(files)[:8])}.")
        self._advise(wanted)
        return wanted

    def download(self) -> None:
        from huggingface_hub import constants

        files = self.list_files()
        blobs = Path(constants.HF_HUB_CACHE, cache_name(self._entry), "blobs")
        doing = f"downloading {self._entry.source}"
        self._head.say(doing)
        meter = Meter(self._head.show_progress, doing)
        with self._explaining():
            coming = threads.background(partial(self._snapshot, list(files)))
            while not wait([coming], 0.5).done:
                with contextlib.suppress(OSError):
                    done = sum(each.stat().st_size for each in blobs.iterdir())
                    meter.show(done, sum(files.values()))
            snapshot = coming.result()
        if missing := [name for name in files if not (snapshot / name).exists()]:
            message = f"{missing[0]} of {self._entry.source} has not been downloaded"
            raise HostError("source", message, "See that this machine reaches the hub.")
        with scratch_folder() as scratch:
            draft = scratch / "repository"
            for name in files:
                link = draft / "snapshots" / self.commit / name
                link.parent.mkdir(parents=True, exist_ok=True)
                link.symlink_to(snapshot / name)
            # A script that names no revision gets the file's.
            for reference in {"main", self._entry.revision}:
                (draft / "refs" / reference).parent.mkdir(parents=True, exist_ok=True)
                (draft / "refs" / reference).write_text(self.commit)
            self.folder.parent.mkdir(exist_ok=True)
            if not self.is_downloaded:  # another command may have been quicker
                shutil.rmtree(self.folder, ignore_errors=True)
                draft.rename(self.folder)

    def _ask_commit(self) -> str:
        from huggingface_hub import HfApi, constants

        entry = self._entry
        if constants.HF_HUB_OFFLINE:
            return self._snapshot(None, entry.revision).name
        patience = self._head.timeouts.probe
        about = HfApi().repo_info(
            entry.location, repo_type=entry.kind, revision=entry.revision, timeout=patience
        )
        return str(about.sha)

    def _all_files(self) -> dict[str, int]:
        from huggingface_hub import HfApi, constants
        from huggingface_hub.hf_api import RepoFile

        if constants.HF_HUB_OFFLINE:
            self._head.say(f"HF_HUB_OFFLINE is set: taking what is cached of {self._entry.source}")
            snapshot = self._snapshot(None)
            files = (path for path in snapshot.rglob("*") if path.is_file())
            return {str(path.relative_to(snapshot)): path.stat().st_size for path in files}
        listed = HfApi().list_repo_tree(
            self._entry.location, recursive=True, revision=self.commit, repo_type=self._entry.kind
        )
        patience = self._head.timeouts.setup
        found = threads.within(patience, lambda: [f for f in listed if isinstance(f, RepoFile)])
        return {each.path: each.size for each in found}

    def _snapshot(self, names: list[str] | None, revision: str = "") -> Path:
        """With no names, whatever the cache has."""
        from huggingface_hub import snapshot_download
        from huggingface_hub.utils.tqdm import disable_progress_bars

        disable_progress_bars()
        folder = snapshot_download(
            self._entry.location,
            repo_type=self._entry.kind,
            revision=revision or self.commit,
            allow_patterns=list(map(glob.escape, names or ())),
        )
        return Path(os.path.abspath(folder))

    def _is_wanted(self, name: str) -> bool:
        return self._filter.includes_path(name) and not self._filter.excludes_path(name)

    def _advise(self, files: dict[str, int]) -> None:
        def size_of(pattern: str) -> int:
            matches = FileFilter([pattern]).excludes_path
            return sum(length for name, length in files.items() if matches(name))

        spare = {each: size_of(each) for each in _OTHER_FORMATS}
        spare = {each: length for each, length in spare.items() if length > _WORTH_LEAVING_OUT}
        if spare and size_of("*.safetensors") and not self._entry.include:
            message = f"{self._entry.source} has {size(sum(spare.values()))} in further formats"
            fix = f"If the script loads safetensors, give the entry `exclude: {list(spare)}`."
            self._head.warn("data", message, fix)

    @contextlib.contextmanager
    def _explaining(self) -> Iterator[None]:
        """The library's errors have no common base, and its HTTP client differs by release."""
        try:
            yield
        except Exception as error:
            status = getattr(getattr(error, "response", None), "status_code", None)
            fix = "See that this machine reaches the hub. With HF_HUB_OFFLINE=1, its cache is used."
            if status in (401, 403, 404):
                fix = "Check its name and revision. If it is gated or private, run `hf auth login`."
            said = re.sub(r"hf_\w{20,}", "***", str(error)).strip().splitlines()[:4]
            message = f"{self._entry.source} cannot be had from the hub"
            raise HostError("source", message, fix, said) from error
