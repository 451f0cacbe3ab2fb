"""Puts the files of a large mount in place ahead of rsync, which then finds little left to send.

So a failure here costs only time, and rsync's rules still decide what the nodes end up with.
"""

import contextlib
import os
import posixpath
import stat
from collections.abc import Iterator, Sequence
from functools import partial

from sshcluster.base import quoting, threads
from sshcluster.base.digest import digest
from sshcluster.base.errors import HostError
from sshcluster.base.model import Mount
from sshcluster.base.scripts import Scripts
from sshcluster.cluster.engine.node import Node
from sshcluster.cluster.feature import Feature
from sshcluster.cluster.launch import Installation
from sshcluster.content.deliver import Delivery, Site
from sshcluster.content.folder import read_folder
from sshcluster.content.peer import scan
from sshcluster.content.peer.places import MIRROR_PREFIX
from sshcluster.content.store import Destination, read_store
from sshcluster.features.environment.cache import cache_folder
from sshcluster.remote.file_filter import FileFilter

_SCRIPTS = Scripts(__file__)
_WORTH_IT_BYTES = 5_000_000


class RelayedMounts(Feature):
    def before_mounts(self, nodes: Sequence[Node], installed: Installation) -> None:
        prelude = f"python={installed.python or 'python3'}"
        for mount in self.spec.mounts if len(nodes) > 1 else ():
            try:
                self._relay(mount, nodes, prelude)
            except (HostError, OSError) as error:
                self.head.log(f"{mount.source} goes to each host by itself: {error}")

    def _relay(self, mount: Mount, nodes: Sequence[Node], prelude: str) -> None:
        source = os.path.realpath(mount.source)
        walk = partial(self._walk, source)
        if (length := sum(each[2] for each in walk())) < _WORTH_IT_BYTES:
            return
        is_folder = os.path.isdir(source)
        mode = f"{stat.S_IMODE(os.stat(source).st_mode) | 0o700:o}" if is_folder else ""
        sites: dict[Node, Site] = {}
        to = Destination("", "-", "-", mount.source, "file_mounts", "file-mount")

        def look(node: Node) -> None:
            with contextlib.suppress(HostError):
                path = node.runtime.landing_path(mount)
                path = path if path.startswith(("/", "~")) else f"~/{path}"
                enough = length - _WORTH_IT_BYTES
                script = f"{prelude}\n{_SCRIPTS.bash('lacks_mount.sh', path, mode, enough)}"
                # A file that is bound into a container has to keep its inode.
                is_bound = node.spec.container and not is_folder
                if not (is_bound or node.host.run(script, node.timeouts.setup).status):
                    folder = path if is_folder else posixpath.dirname(path)
                    place = Destination(folder, "/-", "-", "", "", "")
                    store = read_store(node.host, place, node.facts.place, "brief")
                    sites[node] = Site(node.host, store, prelude, mirror=path)

        threads.each(nodes, look)
        if len(lacking := [node for node in nodes if node in sites]) > 1:
            index = cache_folder() / "indexes" / digest("mount", source)
            top = os.fsencode(source)
            how = (walk, index, MIRROR_PREFIX, None, True)
            tree, origin = read_folder(self.head, mount.source, top, *how)
            Delivery(tree, origin, to, sites, "mirror").run(lacking, "files")
        threads.each(lacking, lambda node: _remove_parts(sites[node], is_folder))

    def _walk(self, source: str) -> Iterator[scan.Sighting]:
        """Links are left to rsync."""
        if not os.path.isdir(source):
            yield scan.sighting(b"", os.stat(source))
            return
        for name in FileFilter(self.spec.rsync_exclude, self.spec.rsync_filter).walk(source):
            about = os.lstat(f"{source}/{name}")
            if stat.S_ISDIR(about.st_mode):
                yield os.fsencode(name), about.st_mode, 0, 0, 0
            elif stat.S_ISREG(about.st_mode):
                yield scan.sighting(os.fsencode(name), about)


def _remove_parts(site: Site, is_folder: bool) -> None:
    depth = "" if is_folder else "-maxdepth 1"
    folder = quoting.quote(f"{site.store.folder}/")
    site.shell.run(f"find {folder} {depth} -name '.sshcluster-mount-*' -delete")
