"""A keeper's folder on its node: what `up` tells it, and what it has to tell."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from sshcluster.base import paths, quoting, script_output
from sshcluster.base.digest import digest
from sshcluster.base.model import Restart
from sshcluster.base.scripts import Scripts
from sshcluster.remote.shell import Shell

_SCRIPTS = Scripts(__file__)
OUT_OF_DATE = "out of date"
RETIRES_AFTER = 7 * 86400


@dataclass(frozen=True)
class KeeperSettings:
    """It is kept as JSON, beside the very code that reads it."""

    identity: str
    host: str
    is_head: bool
    names: Mapping[str, str]  # of the nodes, by address
    other_hosts: Sequence[str]
    head_addresses: Sequence[str]
    head_address: str
    port: int
    scripts: Sequence[str]  # that start Ray
    generation: str  # a digest of what has to be the same on all nodes
    compare: str  # shell that runs generation.py in Ray's environment
    patience: float
    on_event: str | None
    retires_after: float = RETIRES_AFTER


@dataclass(frozen=True)
class KeeperStatus:
    restarts: tuple[Restart, ...]
    state: str  # why its Ray does not run

    @property
    def is_out_of_date(self) -> bool:
        return self.state == OUT_OF_DATE


def keeper_name(place: str, identity: str = "") -> str:
    """Hosts may share a home. Without an identity, this begins the names of all on that host."""
    return f"keeper-{digest(place, length=8)}-{digest(identity, length=12) if identity else ''}"


def keeper_folder(name: str) -> str:
    return f"{paths.STATE}/{name}"


def boot_service(shell: Shell) -> str:
    """systemd, cron, or nothing."""
    return dict(script_output.records(shell.ask(_SCRIPTS.bash("keeper.sh", "service")).output)).get(
        "is", ""
    )


@script_output.reading("its keeper")
def read_keeper(shell: Shell, name: str) -> KeeperStatus:
    folder = quoting.quote_path(keeper_folder(name))
    script = f"""cd {folder} && printf '\\0restarts:%s\\0state:%s\\0' "$(<restarts)" "$(<state)" """
    answer = dict(script_output.records(shell.ask(script).output))
    restarts = json.loads(answer.get("restarts") or "[]")
    return KeeperStatus(tuple(Restart(*each) for each in restarts), answer.get("state", ""))
