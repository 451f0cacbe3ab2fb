"""A host may have neither zstd nor Python. So a few of the tree's own files go first, by bash."""

import hashlib
import io
import posixpath
import zipfile
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property

import zstandard

from sshcluster.base import quoting, threads
from sshcluster.base.errors import HostError
from sshcluster.base.events import ignore
from sshcluster.base.scripts import Scripts
from sshcluster.cluster.engine.node import Node
from sshcluster.content.pack import Pack
from sshcluster.content.peer import manifest
from sshcluster.content.peer.places import STAMP
from sshcluster.content.session import PeerError
from sshcluster.content.store import Destination
from sshcluster.remote.command import StreamedCommand
from sshcluster.remote.shell import clean_lines

_SCRIPTS = Scripts(__file__)


@dataclass(frozen=True)
class Seeds:
    """Paths in a pack that has bin/zstd and bin/python. They travel without TLS."""

    pack: Pack
    for_zstd: Sequence[str]
    for_python: Sequence[str]
    library: str  # the folder of Python's standard library
    modules: Sequence[str]  # those of it that travel as one zip file

    def prelude(self, to: Destination) -> str:
        """Shell for a PeerSession. A tree that is there already serves as well as the seeds."""
        names = quoting.join([to.name, f"last-{to.owner}", self._name])
        return f"""for tools in {names}; do
            tools={quoting.quote_path(to.path)}/$tools
            [[ -x $tools/bin/python ]] && break
        done
        python=$tools/bin/python zstd=$tools/bin/zstd seeds=$tools/stream"""

    def are_needed(self, node: Node, to: Destination) -> bool:
        return bool(node.host.ask(f'{self.prelude(to)}\n[[ -x "$python" ]]').status)

    def plant(self, node: Node, folder: str, giver: Sequence[object] = ()) -> int:
        """Over SSH, or from this address, port and word. Returns the number of bytes."""
        stream, lines = self._stream
        checksum = hashlib.sha256(stream).hexdigest()
        words = (folder, self._name, len(stream), checksum, STAMP, *giver)
        command = StreamedCommand(node.host, f"{_SCRIPTS.bash('seed.sh', *words)}{lines}finish\n")
        starts = () if giver else range(0, len(stream), manifest.BLOCK)
        chunks = (stream[start : start + manifest.BLOCK] for start in starts)
        said = bytearray()
        limit = node.timeouts.setup
        try:
            status = threads.within(limit, lambda: command.run(ignore, said.extend, chunks))
        except TimeoutError:
            fix = "Raise provider.sshcluster.timeouts.setup."
            raise HostError("ship", f"sending Python took over {limit:g} s", fix) from None
        if status:
            is_full = b"No space left" in said or b"quota exceeded" in said
            raise PeerError("full" if is_full else "disk", "\n".join(clean_lines(said)[-4:]))
        return len(stream)

    @property
    def _name(self) -> str:
        return f".seed-{self.pack.tree.root[:12]}"

    @cached_property
    def _stream(self) -> tuple[bytes, str]:
        """With the lines of shell that take it apart."""
        parts = list(self._parts())
        lines = (["seed", path, key, len(data), form] for path, key, data, form in parts)
        return b"".join(part[2] for part in parts), "".join(f"{quoting.join(x)}\n" for x in lines)

    def _parts(self) -> Iterator[tuple[str, str, bytes, str]]:
        pack = self.pack
        entries = {entry.path.decode(errors="replace"): entry for entry in pack.entries}

        def key_of(path: str) -> bytes:
            while (entry := entries[path]).kind == manifest.LINK:
                path = posixpath.join(posixpath.dirname(path), entry.value.decode())
            return entry.value

        for path in self.for_zstd:
            yield path, key_of(path).decode(), b"".join(pack.content(key_of(path))), ""
        for path in self.for_python:
            yield path, key_of(path).decode(), b"".join(pack.frame(key_of(path))), "zstd"
        with zipfile.ZipFile(archive := io.BytesIO(), "w") as modules:
            for path in self.modules:
                name = zipfile.ZipInfo(posixpath.relpath(path, self.library))
                modules.writestr(name, b"".join(pack.content(key_of(path))))
        # Python looks for lib/python312.zip by itself.
        yield (
            f"{self.library.replace('.', '')}.zip",
            "",
            zstandard.compress(archive.getvalue()),
            "zstd",
        )
