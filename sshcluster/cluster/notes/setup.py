"""Which of a node's setup commands have succeeded: a digest for each, then `finished`."""

from collections.abc import Sequence

from sshcluster.base.digest import digest
from sshcluster.cluster.engine.node import Node
from sshcluster.cluster.notes.record import Record
from sshcluster.remote.shell import Shell

_FINISHED = "finished"


class SetupProgress:
    def __init__(self, node: Node, shell: Shell, kind: str, entries: Sequence[str], files: str):
        place = node.runtime.place if shell is not node.host else ""
        owner = (node.cluster.identity, node.facts.place, node.name, place)
        self._record = Record(shell, kind, *owner)
        self._marks = [digest(files, *entries[: index + 1]) for index in range(len(entries))]

    def first_to_run(self) -> int:
        return first_to_run(self._marks, self._record.read())

    def note(self, succeeded: int) -> None:
        done = self._marks[:succeeded]
        self._record.write([*done, _FINISHED] if done == self._marks else done)


def first_to_run(marks: list[str], recorded: list[str]) -> int:
    """Unfinished setup resumes after what succeeded. Finished setup is redone whole on a change."""
    if recorded[-1:] == [_FINISHED]:
        return len(marks) if recorded[:-1] == marks else 0
    return sum(mark in recorded for mark in marks)  # a mark covers the commands before it too
