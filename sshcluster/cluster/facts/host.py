"""Who a host is, and where it can connect to."""

import ipaddress
import itertools
import re
import time
from collections.abc import Iterable, Mapping
from dataclasses import dataclass

from sshcluster.base import quoting, script_output
from sshcluster.base.scripts import Scripts
from sshcluster.remote.shell import Shell

_SCRIPTS = Scripts(__file__)
OPEN = "open"
REFUSED = "refused"
_SILENT = "no answer"
_REACH_SECONDS = 2
# What the levels 2, 3 and 4 of the x86-64 psABI each add, by the names in /proc/cpuinfo.
_CPU_LEVELS = (
    "cx16 lahf_lm popcnt sse4_1 sse4_2 ssse3",
    "abm avx avx2 bmi1 bmi2 f16c fma movbe xsave",
    "avx512bw avx512cd avx512dq avx512f avx512vl",
)

Target = tuple[str, int]


@dataclass(frozen=True)
class Logind:
    """What decides the fate of a user's processes at logout."""

    user: str
    lingers: bool
    settings: Mapping[str, str]


@dataclass(frozen=True)
class HostFacts:
    system: str
    place: str  # tells this host from others that share its home
    network: str  # equal for two logins that share their ports and addresses
    addresses: Mapping[str, str]  # address -> interface
    ssh_address: str | None  # the one of them that we came in by
    head_addresses: tuple[str, ...]  # what the head's name means here
    clock: tuple[float, float]  # how far it is ahead of ours: at least, and at most
    logind: Logind | None = None  # None where it does not look after our login
    cpu: str = ""
    glibc: tuple[int, ...] = ()  # empty for another C library
    cpu_level: int = 1  # of x86-64

    @property
    def boot(self) -> str:
        return self.network.partition(" ")[0]


def is_loopback(address: str) -> bool:
    try:
        return ipaddress.ip_address(address).is_loopback
    except ValueError:
        return address == "localhost"


def read_host(shell: Shell, head_name: str) -> HostFacts:
    shell.link()
    asked = time.time()
    records = script_output.records(shell.ask(_SCRIPTS.bash("host.sh", head_name)).output)
    one = dict(records)
    now = script_output.clock(records) or asked
    listed = [value.partition(" ") for key, value in records if key == "address"]
    addresses = {address: name for address, _, name in listed if not address.startswith("fe80:")}
    return HostFacts(
        clock=(now - time.time(), now + 1 - asked),
        system=one.get("system", "unknown"),
        place=f"{one.get('hostname')} {one.get('machine-id')}",
        network=one.get("network", ""),
        addresses=addresses,
        ssh_address=next(iter(one.get("ssh", "").split()[2:]), None),
        head_addresses=tuple(dict.fromkeys(value for key, value in records if key == "head")),
        logind=_logind(records),
        cpu=one.get("cpu", ""),
        glibc=tuple(map(int, re.findall(r"\d+", one.get("libc", ""))[:2])),
        cpu_level=_cpu_level(set(one.get("flags", "").split())),
    )


def _cpu_level(flags: set[str]) -> int:
    met = itertools.takewhile(lambda needed: flags.issuperset(needed.split()), _CPU_LEVELS)
    return 1 + len(list(met))


@script_output.reading("logind")
def _logind(records: list[tuple[str, str]]) -> Logind | None:
    one = dict(records)
    if "logind-user" not in one:
        return None
    # As in systemd: a file hides an earlier one of its name, and they apply in the names' order.
    files = dict(value.split("\n", 1) for key, value in records if key == "logind")
    text = "\n".join(files[name] for name in sorted(files))
    settings = re.findall(r"^[ \t]*(Kill\w+|RemoveIPC)[ \t]*=[ \t]*(.*?)\s*$", text, re.M)
    return Logind(one["logind-user"], "linger" in one, dict(settings))


@script_output.reading("connections")
def reach(shell: Shell, targets: Iterable[Target], greeting: str = "") -> dict[Target, str]:
    """Each target's outcome: OPEN, or why not. Silence may be a lost packet, so it is retried."""
    outcomes = dict(_connect(shell, list(targets), greeting, 1))
    silent = [target for target, outcome in outcomes.items() if outcome == _SILENT]
    copies = max(1, min(4, 100 // max(1, len(silent))))
    for target, outcome in _connect(shell, silent * copies, greeting, _REACH_SECONDS):
        if outcomes[target] == _SILENT:
            outcomes[target] = outcome
    return outcomes


def is_listening_within(shell: Shell, address: str, port: int, seconds: int) -> bool:
    """Whether that port, at one of the host's own addresses, opens in time."""
    loop = 'until (: <>"/dev/tcp/$0/$1"); do sleep 0.1; done'
    return not shell.ask(
        quoting.join(["timeout", seconds, "bash", "-c", loop, address, port])
    ).status


def _connect(
    shell: Shell, targets: list[Target], greeting: str, seconds: float
) -> list[tuple[Target, str]]:
    if not targets:
        return []
    script = _SCRIPTS.bash(
        "reach.sh", seconds, greeting, *(w for target in targets for w in target)
    )
    answer = shell.ask(script, seconds * (1 + len(targets) / 50) + shell.patience)
    records = script_output.records(answer.output)
    outcomes = (value.split(" ", 2) for key, value in records if key == "reach")
    return [((address, int(port)), outcome) for address, port, outcome in outcomes]
