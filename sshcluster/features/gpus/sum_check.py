"""Sees that a new environment's torch computes on each card that Ray will get."""

import re
from collections.abc import Iterator, Mapping, Sequence

from sshcluster.base import quoting, script_output
from sshcluster.base.model import Finding
from sshcluster.base.scripts import Scripts
from sshcluster.cluster.engine.node import Node
from sshcluster.cluster.observe.rehearse import read_environment
from sshcluster.config import commands
from sshcluster.features.gpus.cards import VISIBLE, Card, DriverError, read_cards
from sshcluster.features.gpus.choice import cards_for_ray
from sshcluster.remote.login_shell import in_login_shell

_SCRIPTS = Scripts(__file__)
# The Ray that is about to be replaced may still be at work on the card.
_BUSY = re.compile("out of memory|busy or unavailable")
_FIX = (
    "Choose a torch that has code for this card and fits its driver, or have it chosen: leave its "
    "version out, and run `sshcluster up --upgrade`. `gpus: 0` for this host leaves its cards out."
)


def check_torch(node: Node, head_address: str, variables: Mapping[str, str]) -> Iterator[Finding]:
    """`variables` are those by which the start commands enter that environment."""
    try:
        cards = read_cards(node.host)
    except DriverError:  # pre-flight tells of it, and Ray gets no card
        return
    found = read_environment(node, head_address, False, variables)[0] if cards else None
    if not (found and (cards := cards_for_ray(node, found, cards))):
        return
    node.say("computing on its GPUs")
    told = {name: value for name, value in found.variables.items() if name == "LD_LIBRARY_PATH"}
    told[VISIBLE] = ",".join(card.uuid for card in cards)
    probe = quoting.exports(told) + _SCRIPTS.python("sum_on_cards.py", "python", str(len(cards)))
    command = commands.activated(node.spec, quoting.armoured(probe))
    script = in_login_shell(command, {**variables, **node.spec.env})
    yield from _findings(node.name, cards, node.host.run(script, node.timeouts.start).lines)


def _findings(host: str, cards: Sequence[Card], said: Sequence[str]) -> Iterator[Finding]:
    if not (answer := script_output.answer(said)):
        message = "torch does not load, or crashes on its GPUs"
        yield Finding("gpus", "error", (host,), message, _FIX, output=tuple(said[-6:]))
    elif not answer["cuda"]:
        message = (
            f"torch {answer['torch']} is built without CUDA, so it cannot use this host's GPUs"
        )
        yield Finding("gpus", "warning", (host,), message, _FIX)
    else:
        for card, problem in zip(cards, answer["problems"], strict=True):
            if _BUSY.search(problem):
                message = f"{card} is too busy for torch to be tried on it"
                yield Finding("gpus", "warning", (host,), message, "`sshcluster test` tries it.")
            elif problem:
                message = f"torch {answer['torch']} cannot compute on {card}"
                yield Finding("gpus", "error", (host,), message, _FIX, output=(problem,))
