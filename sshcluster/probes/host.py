"""Who a host is, and where it can connect to."""

import ipaddress
import time
from collections.abc import Iterable, Mapping
from dataclasses import dataclass

from sshcluster.probes import source
from sshcluster.remote.shell import Shell

OPEN = "open"
REFUSED = "refused"
REACH_SECONDS = 3

Target = tuple[str, int]


@dataclass(frozen=True)
class HostFacts:
    system: str
    place: str  # tells this host from others that share its home
    network: str  # equal for two logins that share their ports and addresses
    addresses: Mapping[str, str]  # address -> interface
    ssh_address: str | None  # the one of them that we came in by
    head_addresses: tuple[str, ...]  # what the head's name means here
    clock: tuple[float, float]  # how far it is ahead of ours: at least, and at most

    @property
    def boot(self) -> str:
        return self.network.partition(" ")[0]


def is_loopback(address: str) -> bool:
    try:
        return ipaddress.ip_address(address).is_loopback
    except ValueError:
        return address == "localhost"


def read_host(shell: Shell, head_name: str, timeout: float) -> HostFacts:
    shell.link()
    asked = time.time()
    records = source.records(shell.run(source.bash("host.sh", head_name), timeout).output)
    one = dict(records)
    now = int(one["now"]) if one.get("now", "").isdecimal() else asked
    addresses = [value.partition(" ") for key, value in records if key == "address"]
    return HostFacts(
        clock=(now - time.time(), now + 1 - asked),
        system=one.get("system", "unknown"),
        place=f"{one.get('hostname')} {one.get('machine-id')}",
        network=one.get("network", ""),
        addresses={
            address: name for address, _, name in addresses if not address.startswith("fe80:")
        },
        ssh_address=next(iter(one.get("ssh", "").split()[2:]), None),
        head_addresses=tuple(dict.fromkeys(value for key, value in records if key == "head")),
    )


def reach(shell: Shell, targets: Iterable[Target], greeting: str = "") -> dict[Target, str]:
    """Each target's outcome: OPEN, or why not."""
    words = [word for target in targets for word in target]
    script = source.bash("reach.sh", REACH_SECONDS, greeting, *words)
    answers = source.records(
        shell.run(script, REACH_SECONDS * (1 + len(words) / 100) + 4 * shell.silence).output
    )
    outcomes = (value.split(" ", 2) for key, value in answers if key == "reach")
    return {(address, int(port)): outcome for address, port, outcome in outcomes}
