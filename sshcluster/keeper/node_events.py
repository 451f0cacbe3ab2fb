"""On the head: turns the changes in Ray's list of nodes into `node-lost` and `node-back`."""

from collections.abc import Iterator, Mapping

from sshcluster.base.threads import Deadline

_REJOIN_SECONDS = 60  # after a start of the head, before a worker counts as lost
_LOST = ""


class NodeEvents:
    def __init__(self, names: Mapping[str, str], head_address: str) -> None:
        self._names = names
        self._head_address = head_address
        self._node_ids: dict[str, str] = {}  # by address
        self._rejoining = Deadline(_REJOIN_SECONDS)

    def after_head_restart(self) -> None:
        """Every worker has to join anew, which is no news unless it was lost or stays away."""
        self._node_ids = {address: id for address, id in self._node_ids.items() if id == _LOST}
        self._rejoining = Deadline(_REJOIN_SECONDS)

    def changes(self, alive: Mapping[str, str]) -> Iterator[tuple[str, str, str]]:
        """Each event, with its host and its message. `alive` has Ray's ids, by address."""
        for address in {*self._names, *alive, *self._node_ids} - {self._head_address}:
            now = alive.get(address, _LOST)
            before = self._node_ids.get(address)
            if before is None and now == _LOST and not self._rejoining.passed:
                continue
            self._node_ids[address] = now
            name = self._names.get(address, address)
            if (before and now != before) or (before is None and now == _LOST):
                yield "node-lost", name, f"{name} is lost"
            if now != _LOST and before not in (None, now):
                yield "node-back", name, f"{name} is back"
