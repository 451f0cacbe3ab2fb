"""Gives one node what it lacks of a tree, which then appears there all at once."""

import itertools
import posixpath
import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from os import fsencode

import zstandard

from sshcluster.base import quoting, script_output, threads
from sshcluster.base.amounts import size
from sshcluster.base.errors import HostError, TransientError
from sshcluster.base.scripts import Scripts
from sshcluster.cluster.engine.node import Node
from sshcluster.content.store import STAMP, Destination, Store
from sshcluster.content.tree import Tree
from sshcluster.remote.command import StreamedCommand
from sshcluster.remote.shell import clean_lines

_SCRIPTS = Scripts(__file__)
_NO_ROOM = re.compile("No space left|quota exceeded")
_BLOCK = 4096
_TABLE_BYTES_PER_ENTRY = 25


@dataclass(frozen=True)
class Unpacker:
    """The programs that put a tree together on a node. With seeds, they are paths in the tree."""

    python: str
    zstd: str = ""  # without it, nothing is compressed
    plain_seeds: Sequence[str] = ()  # the files that zstd needs, which go first
    seeds: Sequence[str] = ()  # those that Python needs, which go next
    placeholder: str = ""  # what stands in templates for the tree's folder

    def word_for(self, program: str, tree_folder: str) -> str:
        """The program as a shell word. `tree_folder` is one too."""
        word = quoting.quote(program)
        return f"{tree_folder}/{word}" if self.seeds and program else word


@dataclass(frozen=True)
class _Seed:
    path: str
    key: str
    is_compressed: bool


class Delivery:
    def __init__(self, tree: Tree, unpacker: Unpacker, to: Destination, store: Store) -> None:
        self.to = to
        self.unpacker = unpacker
        self.folder = store.folder
        self._tree = tree
        self._missing = {key: 0 for key in tree.sizes if key not in store.whole}
        self._seeds = _find_seeds(tree, unpacker)
        seeded = {seed.key for seed in self._seeds}
        # The other missing blobs, with how much of each a broken transfer has left there.
        self._rest = {key: store.begun.get(key, 0) for key in self._missing if key not in seeded}

    @property
    def length(self) -> int:
        """Nearly the number of bytes to send."""
        tree = self._tree
        total = _TABLE_BYTES_PER_ENTRY * len(tree.entries)
        for key in self._missing:
            whole = tree.compressed_size(key) if self.unpacker.zstd else tree.sizes[key]
            total += whole - whole * self._rest.get(key, 0) // (tree.sizes[key] or 1)
        return total

    @property
    def room(self) -> tuple[int, int]:
        """The bytes and the files that it takes on the node."""
        copies = [entry.value for entry in self._tree.entries if entry.kind == "template"]
        sizes = [self._tree.sizes[key] + _BLOCK for key in (*self._missing, *copies)]
        return sum(sizes) - sum(self._rest.values()), len(sizes)

    def send(self, node: Node) -> int:
        """Over SSH. Returns the number of bytes."""
        total = self.length or 1
        sent = 0
        problems = bytearray()

        def chunks() -> Iterator[bytes]:
            nonlocal sent
            shown = -1
            try:
                for chunk in itertools.chain(self._seed_chunks(), [self._tables()], self._blobs()):
                    if (tenths := min(10, 10 * sent // total)) != shown:
                        shown = tenths
                        bar = ("#" * tenths).ljust(10, "-")
                        node.say(f"sending {self.to.title} [{bar}] {10 * tenths}% of {size(total)}")
                    yield chunk
                    sent += len(chunk)
                node.say(f"unpacking {self.to.title}")
            except (OSError, zstandard.ZstdError) as error:  # the node then sees the input end
                problems.extend(f"it cannot be read on the operator's machine: {error}\n".encode())

        self._run(node, (), chunks(), problems)
        return sent

    def fetch(self, node: Node, address: str, port: int, secret: str) -> int:
        """From a node that has the whole tree. Only the list of files goes over SSH."""
        output = self._run(node, (address, port, secret), [self._tables()], bytearray())
        records = script_output.records(output)
        return sum(int(count) for key, count in records if key == "fetched" and count.isdecimal())

    def _run(
        self, node: Node, giver: Sequence[object], chunks: Iterable[bytes], said: bytearray
    ) -> bytes:
        output = bytearray()
        command = StreamedCommand(node.host, self._script(giver))
        limit = node.timeouts.setup
        try:
            status = threads.within(limit, lambda: command.run(output.extend, said.extend, chunks))
        except TimeoutError:
            message = f"sending {self.to.title} took over {limit:g} s"
            fix = "The next `up` goes on from there. Or raise provider.sshcluster.timeouts.setup."
            raise HostError("ship", message, fix) from None
        if status:
            raise self._failure(clean_lines(said)[-4:])
        return bytes(output)

    def _script(self, giver: Sequence[object]) -> str:
        zstd = self.unpacker.word_for(self.unpacker.zstd, '"$draft/seed"')
        python = self.unpacker.word_for(self.unpacker.python, '"$draft/seed"')
        script = _SCRIPTS.bash("receive.sh", self.folder, STAMP, *giver)
        to_send = self._seeds_to_send()
        for seed in self._seeds:
            script += quoting.join(["seed", seed.path, seed.key])
            if seed in to_send and seed.is_compressed:
                script += f" {self._tree.compressed_size(seed.key)} {zstd}"
            elif seed in to_send:
                script += f" {self._tree.sizes[seed.key]}"
            script += "\n"
        names = quoting.join([self.to.name, self.to.owner])
        final = f"{self.folder}/{self.to.name}"
        receiver = [_SCRIPTS.text("receive.py"), final, self.unpacker.placeholder, STAMP]
        return f"{script}assemble {names} {zstd} {python} {quoting.join(receiver)}\n"

    def _seeds_to_send(self) -> list[_Seed]:
        first_with_key = {seed.key: seed for seed in reversed(self._seeds)}
        missing = (seed for seed in self._seeds if seed.key in self._missing)
        return [seed for seed in missing if first_with_key[seed.key] is seed]

    def _seed_chunks(self) -> Iterator[bytes]:
        tree = self._tree
        for seed in self._seeds_to_send():
            yield from tree.frames([seed.key]) if seed.is_compressed else tree.content(seed.key)

    def _tables(self) -> bytes:
        # Those that are begun come first, in the order of `_blobs`.
        blobs = sorted(self._rest.items(), key=lambda blob: not blob[1])
        tables = _table([(key, str(here)) for key, here in blobs]) + _table(self._tree.entries)
        return zstandard.compress(tables) if self.unpacker.zstd else tables

    def _blobs(self) -> Iterator[bytes]:
        is_compressed = bool(self.unpacker.zstd)
        for key, here in self._rest.items():
            for chunk in self._tree.content(key, here) if here else ():
                yield zstandard.compress(chunk) if is_compressed else chunk
        whole = [key for key, here in self._rest.items() if not here]
        if is_compressed:
            yield from self._tree.frames(whole)
        else:
            yield from itertools.chain.from_iterable(map(self._tree.content, whole))

    def _failure(self, said: list[str]) -> HostError:
        title = self.to.title
        if any(map(_NO_ROOM.search, said)):
            message = f"the disk or the quota under {self.folder} filled up as {title} came"
            return HostError("disk-space", message, f"Make room, or {self.to.how_to_move}.", said)
        fix = "That folder has to take files and run programs. Correct that, or "
        message = f"{title} cannot be unpacked in {self.folder}"
        return TransientError("ship", message, f"{fix}{self.to.how_to_move}.", said)


def _find_seeds(tree: Tree, unpacker: Unpacker) -> list[_Seed]:
    by_path = {entry.path: entry for entry in tree.entries}
    seeds = []
    for path in (*unpacker.plain_seeds, *unpacker.seeds):
        entry = by_path[path]
        while entry.kind == "link":
            entry = by_path[posixpath.join(posixpath.dirname(entry.path), entry.value)]
        seeds.append(_Seed(path, entry.value, is_compressed=path in unpacker.seeds))
    return seeds


def _table(rows: Iterable[Sequence[str]]) -> bytes:
    fields = fsencode("".join(f"{field}\0" for row in rows for field in row))
    return b"%d\n%s" % (len(fields), fields)
