"""A worker that was off has missed some data. Its keeper fetches that from the head's."""

import contextlib
import json
import os
import shutil
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import asdict
from typing import Any

from sshcluster.base import paths
from sshcluster.base.credential import Credential
from sshcluster.base.errors import TransientError
from sshcluster.base.events import ignore
from sshcluster.content.peer import network
from sshcluster.content.peer.manifest import ChangedError
from sshcluster.content.peer.places import BlobStore
from sshcluster.content.peer.receive import Receiver
from sshcluster.content.peer.wire import UpstreamError
from sshcluster.features.data.versions import (
    DataNote,
    Version,
    of_jobs,
    unfinished_jobs,
    versions_in,
)
from sshcluster.remote.shell import Shell

_SILENCE_SECONDS = 30


class DataOffer:
    """The head's side. It listens only once the cluster has data."""

    def __init__(
        self,
        shell: Shell,
        cluster: str,
        keeper: str,
        credential: Sequence[str],
        ports: Sequence[int],
    ) -> None:
        self._shell = shell
        self._cluster = cluster
        self._keeper = keeper
        self._credential = Credential(*credential)
        self._ports = ports
        self._port = 0
        self._times: list[int] = []
        self._versions: list[Version] = []

    def describe(self) -> dict[str, Any]:
        """What a worker's keeper passes to `catch_up`."""
        folders = [os.path.expanduser(each) for each in (paths.STATE, paths.JOBS)]
        times = [os.stat(each).st_mtime_ns for each in folders if os.path.exists(each)]
        if times != self._times:
            noted = DataNote(self._shell, self._cluster).read()
            jobs = unfinished_jobs(self._shell, self._cluster, self._keeper)
            self._versions = [*noted, *of_jobs(jobs, besides=noted)]
            self._times = times
        if self._versions and not self._port:
            self._port = network.BlobServer(self._answer, self._credential, self._ports).port
        return {"port": self._port, "versions": list(map(asdict, self._versions))}

    def _answer(self, request: bytes) -> Iterator[bytes]:
        """Its first line is a version's root. The empty request is for the offer itself."""
        if not request:
            yield json.dumps(self.describe()).encode()
            return
        root, _, rest = request.partition(b"\n")
        stores = {each.root.encode(): each.store for each in self._versions}
        store = _open_store(stores[root])
        holder = Receiver(root, store, store)
        holder.is_receiving = False
        yield from network.answer(holder, rest)


def catch_up(
    offer: Mapping[str, Any],
    host: str,
    head_address: str,
    credential: Sequence[str],
    owner: str,
    tell: Callable[[str], object],
) -> None:
    if not offer.get("versions"):
        return
    ask = network.from_host(
        [head_address], offer["port"], Credential(*credential), _SILENCE_SECONDS
    )
    with contextlib.suppress(UpstreamError):  # Ray's store is some seconds behind
        offer = json.loads(b"".join(ask(b"")))
    for version in versions_in(offer["versions"]):
        if version.is_for(host) and not os.path.isdir(os.path.expanduser(version.folder)):
            tell(f"it is fetching {version.source} from the head")
            try:
                _fetch(version, ask, owner)
            except (OSError, UpstreamError, ChangedError) as error:
                message = f"it lacks {version.source}, and cannot get it from the head ({error})"
                fix = "`sshcluster up --no-restart` sends it."
                raise TransientError("data", message, fix) from error


def _fetch(version: Version, ask: Callable[[bytes], Iterator[bytes]], owner: str) -> None:
    root = version.root.encode()
    store = _open_store(version.store)

    def ask_for_version(request: bytes) -> Iterator[bytes]:
        return ask(root + b"\n" + request)

    with store.locked(ignore):
        receiver = Receiver(root, store, store)
        receiver.plan(ask_for_version)
        if shutil.disk_usage(store.folder).free < receiver.lacking_bytes:
            raise OSError(f"{version.store} has too little room")
        receiver.fetch(ask_for_version)
        pages = [root, *receiver.page_keys()]
        name = version.tree_name.encode()
        store.assemble(name, owner.encode(), pages, receiver.entries(), b"")


def _open_store(path: str) -> BlobStore:
    return BlobStore(os.fsencode(os.path.expanduser(path)), is_data=True)
