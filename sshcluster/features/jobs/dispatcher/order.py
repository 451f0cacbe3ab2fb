"""What a job needs, and which of the waiting jobs may ask Ray for it. Pure."""

from __future__ import annotations

import re
from dataclasses import dataclass, field
from typing import Iterator, Mapping, Sequence


@dataclass(frozen=True)
class Offer:
    """One of Ray's nodes."""

    address: str
    resources: Mapping[str, float]
    labels: Mapping[str, str] = field(default_factory=dict)


@dataclass(frozen=True)
class Needs:
    """With none of these, a job runs on the head at once."""

    resources: Mapping[str, float] = field(default_factory=dict)  # on each node, by Ray's names
    nodes: int = 0
    hosts: Sequence[str] = ()  # as the user named them
    addresses: Sequence[str] = ()  # of those hosts
    labels: Mapping[str, str] = field(default_factory=dict)

    def __bool__(self) -> bool:
        return bool(self.resources or self.nodes or self.hosts or self.labels)

    def __str__(self) -> str:
        parts = [_amount(name, amount) for name, amount in self.resources.items()]
        parts += (f"the label {name}={selector}" for name, selector in self.labels.items())
        places = [f"each of {self.nodes} nodes"] if self.nodes > 1 else []
        places += [" or ".join(self.hosts)] if self.hosts else []
        where = " among ".join(places)
        return " on ".join(filter(None, [", ".join(parts) or "room", where]))

    @property
    def count(self) -> int:
        return max(1, self.nodes)

    def fits(self, offer: Offer) -> bool:
        """A selector of labels is `[!]x` or `[!]in(x,y)`, as in Ray."""
        for name, selector in self.labels.items():
            is_negated = selector.startswith("!")
            listed = re.sub(r"^in\((.*)\)$", r"\1", selector[is_negated:]).split(",")
            if (offer.labels.get(name) in [each.strip() for each in listed]) == is_negated:
                return False
        has_all = all(offer.resources.get(n, 0) >= amount for n, amount in self.resources.items())
        return has_all and (not self.addresses or offer.address in self.addresses)

    def can_be_met_by(self, offers: Sequence[Offer]) -> bool:
        return sum(map(self.fits, offers)) >= self.count


def _amount(name: str, amount: float) -> str:
    if name == "memory":
        return f"{amount / 2**30:.3g} GiB of memory"
    plural = "s" if name in ("CPU", "GPU") and amount != 1 else ""
    return f"{amount:g} {name}{plural}"


def may_ask(waiting: Mapping[str, Needs], offers: Sequence[Offer]) -> Iterator[str]:
    """`waiting` is in order. No job passes an earlier one that wants the same thing on a node.

    So small jobs cannot starve a large one. A job whose nodes are away holds up no other.
    """
    wanted: set[tuple[int, str]] = set()
    for job, needs in waiting.items():
        places = [number for number, offer in enumerate(offers) if needs.fits(offer)]
        if len(places) >= needs.count:
            claims = {(place, name) for place in places for name in needs.resources}
            if wanted.isdisjoint(claims):
                yield job
            wanted |= claims
