"""A host's NVIDIA cards, as nvidia-smi tells of them. scripts/cards.sh decides which are taken."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from sshcluster.base import script_output
from sshcluster.base.errors import HostError
from sshcluster.base.scripts import Scripts
from sshcluster.remote.shell import Shell

_SCRIPTS = Scripts(__file__)
START_HOOK = _SCRIPTS.text("cards.sh") + _SCRIPTS.text("choose.sh")
# Any value asks the start hook to choose. A raylet then has the UUIDs of its cards in it.
CHOSEN = "SSHCLUSTER_GPUS"
VISIBLE = "CUDA_VISIBLE_DEVICES"
HIDDEN_PROCESS = "a process that is hidden from us"


@dataclass(frozen=True)
class CardProcess:
    pid: int
    user: str  # empty if the process cannot be seen
    program: str
    is_stranger: bool

    def __str__(self) -> str:
        if not self.user:
            return HIDDEN_PROCESS
        return f"{self.user}'s {self.program} (pid {self.pid})"


@dataclass(frozen=True)
class Card:
    """Sizes are in bytes. What the driver does not tell is None."""

    uuid: str
    index: int
    model: str
    driver: int
    capability: float | None = None
    memory_used: int | None = None
    memory_total: int | None = None
    load: int | None = None  # in percent
    is_taken: bool = False
    processes: Sequence[CardProcess] = ()

    def __str__(self) -> str:
        return f"card {self.index} ({self.model})"

    @property
    def strangers(self) -> list[str]:
        named = [str(process) for process in self.processes if process.is_stranger]
        return list(dict.fromkeys(named)) or ([HIDDEN_PROCESS] if self.is_taken else [])


class DriverError(HostError):
    """nvidia-smi fails or hangs."""


def read_cards(shell: Shell) -> list[Card]:
    script = f"""{_SCRIPTS.text("cards.sh")}printf '\\0cards:%s\\0' "$(sshcluster_cards)" """
    return parse_cards(shell.ask(script).output)


@script_output.reading("its GPUs")
def parse_cards(output: bytes) -> list[Card]:
    rows = [line.split("\t") for line in dict(script_output.records(output))["cards"].splitlines()]
    for _, status, *said in (row for row in rows if row[0] == "error"):
        cause = " ".join(said).strip() or f"exit status {status}"
        raise DriverError("gpus", f"nvidia-smi fails ({cause})", "Reboot or repair the driver.")
    processes = [
        (uuid, CardProcess(int(pid), user, program, is_stranger == "1"))
        for _, uuid, is_stranger, pid, user, program, *_ in (r for r in rows if r[0] == "process")
    ]
    return [
        Card(
            uuid,
            int(index),
            model,
            int(driver.partition(".")[0]),
            float(capability) if capability[:1].isdecimal() else None,
            int(used) << 20 if used.isdecimal() else None,
            int(total) << 20 if total.isdecimal() else None,
            int(load) if load.isdecimal() else None,
            is_taken == "1",
            [process for card, process in processes if card == uuid],
        )
        for _, uuid, is_taken, index, used, total, load, driver, capability, model in (
            row for row in rows if row[0] == "card"
        )
    ]


def given_to_ray(
    cards: Sequence[Card], variables: Mapping[str, str], count: float | None
) -> list[Card]:
    """The cards of a Ray that has these variables, and is told of `count` GPUs."""
    # CUDA counts from the fastest card. The capability is the nearest that nvidia-smi has to that.
    by_cuda = sorted(cards, key=lambda card: -(card.capability or 0))
    if variables.get("CUDA_DEVICE_ORDER") == "PCI_BUS_ID":
        by_cuda = list(cards)
    if VISIBLE in variables:
        by_cuda = [
            card
            for name in filter(None, map(str.strip, variables[VISIBLE].split(",")))
            for number, card in enumerate(by_cuda)
            if name == str(number) or card.uuid.startswith(name)
        ]
    return by_cuda if count is None else by_cuda[: int(count)]


def chosen_by_us(variables: Mapping[str, str]) -> set[str] | None:
    """The UUIDs that the start hook gave this raylet. None where the choice was the user's."""
    chosen = variables.get(CHOSEN)
    if chosen is None or variables.get(VISIBLE, chosen) != chosen:
        return None
    return set(filter(None, chosen.split(",")))


def free_ones(cards: Sequence[Card]) -> set[str]:
    return {card.uuid for card in cards if not card.is_taken}
