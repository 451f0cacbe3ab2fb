"""What to say of a host's cards. Pure."""

import math
from collections.abc import Iterator, Sequence

from sshcluster.base.amounts import counted
from sshcluster.base.model import Finding
from sshcluster.features.gpus.cards import HIDDEN_PROCESS, Card, free_ones

_IDLE_PERCENT = 5
_TAKE_ALL = "To take it all the same, set `gpus: all` under provider.sshcluster."


def left_out(host: str, cards: Sequence[Card]) -> Iterator[Finding]:
    for card in (card for card in cards if card.is_taken):
        message = f"{card} is left out of Ray, since it is in use by {' and '.join(card.strangers)}"
        fix = f"It joins at the next start that finds it free. {_TAKE_ALL}"
        if card.strangers == [HIDDEN_PROCESS] and card.memory_used:
            message += f", with {card.memory_used >> 20} MiB"
        yield Finding("gpu-taken", "warning", (host,), message, fix)


def shared(host: str, in_ray: Sequence[Card], fix: str) -> Iterator[Finding]:
    for card in (card for card in in_ray if card.is_taken):
        message = f"Ray has {card}, which is in use by {' and '.join(card.strangers)}"
        yield Finding("gpu-taken", "warning", (host,), message, fix)


def out_of_step(host: str, cards: Sequence[Card], chosen: set[str], fix: str) -> Iterator[Finding]:
    yield from shared(host, [card for card in cards if card.uuid in chosen], fix)
    for card in (card for card in cards if card.uuid in free_ones(cards) - chosen):
        yield Finding("gpu-taken", "warning", (host,), f"{card} is free, and not in Ray", fix)


def idle_count(reserved: float, looks: Sequence[Sequence[Card]]) -> int:
    """Ray does not say which cards are reserved, only how many."""
    cards = (card for look in looks for card in look)
    busy = {card.uuid for card in cards if card.load is None or card.load >= _IDLE_PERCENT}
    return max(0, min(math.ceil(reserved), *map(len, looks)) - len(busy))


def idle(host: str, count: int, seconds: int) -> Finding:
    message = f"Ray has reserved {counted(count, 'GPU')} that did no work in {seconds} s"
    fix = (
        "A task may be loading, or waiting for its data. If it lasts, see that the code moves its "
        "model to the GPU, and that no leftover actor holds one."
    )
    return Finding("gpu-idle", "warning", (host,), message, fix)
