"""Whether any of the nodes could ever give what a job needs."""

import contextlib
import json
import math
from dataclasses import asdict, replace

from sshcluster.base import quoting
from sshcluster.base.errors import HostError
from sshcluster.base.model import Finding
from sshcluster.cluster.engine.node import Node
from sshcluster.cluster.engine.parallel import ONCE, on_each
from sshcluster.cluster.facts.host import is_loopback
from sshcluster.cluster.notes import taken_down
from sshcluster.cluster.observe import ownership
from sshcluster.cluster.observe.judge import Observation
from sshcluster.cluster.run import Run
from sshcluster.features.gpus.cards import chosen_by_us, read_cards
from sshcluster.features.jobs.dispatcher.order import Needs, Offer

_FIX = "Ask for less. A host's `gpus`, `resources` and `labels` are set in the cluster file."
_WAITS = "To take it out of the queue, give its id to `sshcluster jobs --stop`."


def with_addresses(run: Run, needs: Needs) -> Needs:
    """Ray knows a host by one of its addresses."""
    named = [node for node in run.source.listed if node.name in needs.hosts]
    addresses = on_each(named, "submit", lambda node: node.connect().addresses, ONCE, named)
    if named and len(addresses) < needs.count:
        message = f"too few of {', '.join(needs.hosts)} can be reached"
        raise HostError("resources", message, "Name other hosts, or try again once they are on.")
    found = (each for its in addresses.values() for each in its if not is_loopback(each))
    return replace(needs, addresses=sorted(found))


def require_possible(run: Run, head: Observation, needs: Needs) -> None:
    """Asking Ray takes seconds. So its answer is kept, and is enough for a job that fits it."""
    if not needs or run.spec.pool:  # a queue's workers come and go
        return
    shell = run.head.ray_shell()
    kept = quoting.quote(f"{min(ownership.sessions(head.raylets))}/sshcluster-offers")
    with contextlib.suppress(ValueError, TypeError):
        if needs.can_be_met_by(
            [Offer(**each) for each in json.loads(shell.ask(f"cat {kept}").output)]
        ):
            return
    nodes = [each for each in run.observer.prover().nodes() if each.alive]
    offers = [Offer(each.address, each.resources, each.labels) for each in nodes]
    shell.ask(f"printf %s {quoting.quote(json.dumps(list(map(asdict, offers))))} >{kept}")
    if needs.can_be_met_by(offers):
        return
    whole, absent = _once_all_is_back(run, offers)
    if not needs.can_be_met_by(whole):
        raise _refusal(needs, whole, absent)
    message = f"the job waits for {needs}, which others are using"
    run.reporter.note(Finding("resources", "warning", (), message, _WAITS))


def _refusal(needs: Needs, offers: list[Offer], absent: list[str]) -> HostError:
    message = f"no node has what the job asks for ({needs})"
    if absent := [name for name in absent if name in needs.hosts or not needs.hosts]:
        fix = "`sshcluster status` says why. Submit again once that is mended, or ask for less."
        return HostError("resources", f"{message}; Ray is not running on {', '.join(absent)}", fix)
    most = {name: max(each.resources.get(name, 0) for each in offers) for name in needs.resources}
    if short := {name: most[name] for name in most if most[name] < needs.resources[name]}:
        message += f"; the most on one node is {Needs(short)}"
    return HostError("resources", message, _FIX)


def _once_all_is_back(run: Run, offers: list[Offer]) -> tuple[list[Offer], list[str]]:
    """With the cards that others compute on, and the workers that were given back for a time.

    It also names the other listed hosts that Ray lacks now.
    """
    away = taken_down.read(run.head).until
    by_address = {each.address: each for each in offers}

    def whole_offer(node: Node) -> Offer | None:
        seen = run.observer.processes(node)
        offer = by_address.get(seen.address or "")
        if node.name in away:
            # Only its Ray would know how many CPUs and how much memory it may give.
            amounts = {"CPU": math.inf, "memory": math.inf, "GPU": len(read_cards(node.host))}
            address = next((a for a in node.facts.addresses if not is_loopback(a)), "")
            return Offer(address, {**amounts, **node.spec.resources}, node.spec.labels)
        if offer and chosen_by_us(seen.variables) is not None:
            return replace(offer, resources={**offer.resources, "GPU": len(read_cards(node.host))})
        return offer

    listed = run.source.listed
    answers = on_each(listed, "submit", whole_offer, ONCE, optional=listed)
    whole = {each.address: each for each in answers.values() if each}
    absent = [node.name for node in listed[: 1 + run.spec.max_workers] if not answers.get(node)]
    return [*(each for each in offers if each.address not in whole), *whole.values()], absent
