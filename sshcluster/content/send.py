"""Sends one node what it lacks of an environment, which then appears there all at once."""

import hashlib
import itertools
import re
from collections.abc import Hashable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from os import fsencode
from typing import Any

import zstandard

from sshcluster.base import quoting, threads
from sshcluster.base.amounts import size
from sshcluster.base.errors import HostError, TransientError
from sshcluster.base.scripts import Scripts
from sshcluster.cluster.engine.node import Node
from sshcluster.content.bundle import Bundle, Entry
from sshcluster.features.environment.stored import STAMP, Store
from sshcluster.features.environment.tools import PREFIX
from sshcluster.remote.command import StreamedCommand
from sshcluster.remote.shell import clean_lines

_SCRIPTS = Scripts(__file__)
# What unpacks the rest. zstd comes as it is, and Python compressed.
_ZSTD = re.compile(r"bin/zstd|lib/lib(zstd|z|lz4|lzma)\.so\.\d+")
_PYTHON = re.compile(
    r"bin/python|lib/python3\.\d+/(encodings/(__init__|aliases|utf_8)"
    r"|os|io|abc|_collections_abc|codecs|stat|posixpath|genericpath)\.py"
)
_ASSEMBLE = """\
printf %s {receiver} >"$draft/receive.py" || exit
"$draft/seed/bin/zstd" -dcq |
    "$draft/seed/bin/python" -BIS -X utf8 "$draft/receive.py" "$draft/new" {arguments} || exit
mkdir "$draft/new/.sshcluster/users" && : >"$draft/new/.sshcluster/users/"{owner} || exit
{{ sync -f . 2>/dev/null || sync; }} &&  # coreutils before 8.24 has no -f
    {{ mv -T "$draft/new" {name} || [[ -d {name} ]]; }} && copy=
"""
_NO_ROOM = re.compile("No space left|quota exceeded")
PIECE = 8 << 20
_BLOCK = 4096
_BYTECODE = 60_000_000  # that Python writes as Ray first starts


@dataclass(frozen=True)
class Stream:
    """What a node was sent."""

    length: int
    digests: Sequence[str]  # of each PIECE of it


class Delivery:
    def __init__(self, bundle: Bundle, name: str, store: Store) -> None:
        self._bundle = bundle
        self._name = name
        self._store = store
        self.folder = store.folder
        self.python = f"{store.folder}/{name}/bin/python"
        self._missing = {key: 0 for key in bundle.blobs if key not in store.whole}
        self._seeds: list[
            tuple[str, str, bool]
        ] = []  # a path, its blob, whether that is compressed
        by_path = {entry.path: entry for entry in bundle.entries}
        for pattern in (_ZSTD, _PYTHON):
            for path in filter(pattern.fullmatch, by_path):
                entry = by_path[path]
                while entry.kind == "link":
                    entry = by_path[f"{entry.path.rpartition('/')[0]}/{entry.value}"]
                self._seeds.append((path, entry.value, pattern is _PYTHON))
        seeded = {key for _, key, _ in self._seeds}
        self._rest = {key: store.begun.get(key, 0) for key in self._missing if key not in seeded}

    @property
    def length(self) -> int:
        """Nearly the number of bytes to send."""
        blobs = ((self._bundle.blobs[key], self._rest.get(key, 0)) for key in self._missing)
        frames = sum(blob.length - blob.length * here // (blob.size or 1) for blob, here in blobs)
        return frames + 25 * len(self._bundle.entries)

    @property
    def room(self) -> tuple[int, int]:
        """The bytes and the files that it takes on the node."""
        own = [entry.value for entry in self._bundle.entries if entry.kind == "template"]
        sizes = [self._bundle.blobs[key].size + _BLOCK for key in (*self._missing, *own)]
        return sum(sizes) - sum(self._rest.values()) + _BYTECODE, len(sizes) + 5000

    @property
    def kind(self) -> Hashable:
        """Equal for two nodes that are sent the very same bytes."""
        return tuple(self._missing), tuple(self._rest.items())

    @property
    def has_room_for_a_copy(self) -> bool:
        limits = (self._store.free, self._store.quota)
        return all(each is None or each > self.room[0] + 2 * self.length for each in limits)

    def send(self, node: Node, owner: str, copy: str = "") -> Stream:
        """Over SSH. What comes is also kept in the file `copy`, if it all does."""
        total = self.length
        sent = 0
        pieces: list[Any] = []
        said = bytearray()

        def chunks() -> Iterator[bytes]:
            nonlocal sent
            shown = -1
            try:
                for chunk in itertools.chain(*self._seeding()[1], self._stream()):
                    if (tenths := min(10, 10 * sent // total)) != shown:
                        bar = ("#" * (shown := tenths)).ljust(10, "-")
                        node.say(f"sending the environment [{bar}] {10 * tenths}% of {size(total)}")
                    yield chunk
                    while chunk:
                        pieces.extend([] if sent % PIECE else [hashlib.sha256()])
                        pieces[-1].update(part := chunk[: PIECE - sent % PIECE])
                        sent = sent + len(part)
                        chunk = chunk[len(part) :]
                node.say("unpacking the environment")
            except (OSError, zstandard.ZstdError) as error:  # the node then sees the input end
                said.extend(f"{self._bundle.pack} cannot be read: {error}\n".encode())

        self._run(node, copy, "", owner, chunks(), said)
        return Stream(sent, [piece.hexdigest() for piece in pieces])

    def fetch(
        self, node: Node, owner: str, copy: str, giver: Sequence[object], stream: Stream
    ) -> None:
        """From a node that was sent `stream`. `giver` is its address, port and secret."""
        words = quoting.join([*giver, PIECE, *stream.digests])
        reading = f'exec < <(set -- "$draft" {words}\n{_SCRIPTS.text("relay_fetch.sh")})\n'
        self._run(node, copy, reading, owner, (), bytearray())

    def _run(
        self,
        node: Node,
        copy: str,
        reading: str,
        owner: str,
        chunks: Iterable[bytes],
        said: bytearray,
    ) -> None:
        script = _SCRIPTS.bash("environment_receive.sh", self.folder, STAMP, copy) + reading
        script += 'exec < <(umask 077; exec tee -- "$copy")\n' if copy else ""
        script += self._seeding()[0] + _ASSEMBLE.format(
            receiver=quoting.quote(_SCRIPTS.text("receive.py")),
            arguments=quoting.join([f"{self.folder}/{self._name}", PREFIX, STAMP]),
            owner=quoting.quote(owner),
            name=quoting.quote(self._name),
        )
        command = StreamedCommand(node.host, script)
        limit = node.timeouts.setup
        try:
            status = threads.within(limit, lambda: command.run(len, said.extend, chunks))
        except TimeoutError:
            fix = "The next `up` goes on from there. Or raise provider.sshcluster.timeouts.setup."
            raise HostError("ship", f"sending the environment took over {limit:g} s", fix) from None
        if status:
            lines = [line for line in clean_lines(said) if "exec_prefix" not in line]
            raise _failure(self.folder, lines[-4:])

    def _seeding(self) -> tuple[str, list[Iterable[bytes]]]:
        script = ""
        parts: dict[str, Iterable[bytes]] = {}
        for path, key, is_compressed in self._seeds:
            words = ["seed", path, key]
            blob = self._bundle.blobs[key]
            if key in self._missing and key not in parts:
                words += [str(blob.length), "zstd"] if is_compressed else [str(blob.size)]
                parts[key] = (
                    self._bundle.frames([key]) if is_compressed else self._bundle.content(key)
                )
            script += quoting.join(words) + "\n"
        return script, list(parts.values())

    def _stream(self) -> Iterator[bytes]:
        begun = {key: here for key, here in self._rest.items() if here}
        whole = [key for key in self._rest if key not in begun]
        blobs = [(key, str(self._rest[key])) for key in (*begun, *whole)]
        yield zstandard.compress(_table(blobs) + _table(self._bundle.entries))
        for key, here in begun.items():
            yield from self._bundle.rest(key, here)
        yield from self._bundle.frames(whole)


def _table(rows: Sequence[tuple[str, str] | Entry]) -> bytes:
    fields = fsencode("".join(f"{field}\0" for row in rows for field in row))
    return b"%d\n%s" % (len(fields), fields)


def _failure(folder: str, said: list[str]) -> HostError:
    move = "set provider.sshcluster.environment.path to a folder on another disk"
    if any(map(_NO_ROOM.search, said)):
        message = f"the disk or the quota under {folder} filled up as the environment came"
        return HostError("disk-space", message, f"Make room, or {move}.", said)
    fix = f"That folder has to take files and run programs. Correct that, or {move}."
    return TransientError("ship", f"the environment cannot be unpacked in {folder}", fix, said)
