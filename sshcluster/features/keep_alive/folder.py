"""A keeper's folder on its node: what `up` tells it, and what it has to tell."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from sshcluster.base import paths, quoting, script_output
from sshcluster.base.digest import digest
from sshcluster.base.model import Restart, WatchPolicy
from sshcluster.base.scripts import Scripts
from sshcluster.cluster.observe.judge import Observation
from sshcluster.cluster.recipe import StartRecipe
from sshcluster.cluster.services import Service
from sshcluster.remote.shell import Shell

_SCRIPTS = Scripts(__file__)
OUT_OF_DATE = "out of date"
RETIRES_AFTER = 7 * 86400
RETIRED_STATUS = 3  # the one exit after which systemd does not start it again


@dataclass(frozen=True)
class KeeperSettings:
    """It is kept as JSON, beside the very code that reads it."""

    recipe: StartRecipe
    services: Sequence[Service]
    policy: WatchPolicy
    is_head: bool
    names: Mapping[str, str]  # of the nodes, by address
    other_hosts: Sequence[str]
    head_addresses: Sequence[str]
    head_address: str
    port: int
    generation: str  # a digest of what has to be the same on all nodes
    admission_script: str  # shell that runs admission.py in Ray's environment
    dismissed_script: str  # shell that names the workers that must not rejoin; on the head only
    log_budget: int
    on_event: str | None
    credential: Sequence[str] = field(repr=False)  # with which the keepers pass data on
    transfer_ports: Sequence[int]
    data_owner: str
    retires_after: float = RETIRES_AFTER

    @staticmethod
    def parse(text: str) -> "KeeperSettings":
        fields = json.loads(text)
        fields["recipe"] = StartRecipe(**fields["recipe"])
        fields["services"] = [Service(**each) for each in fields["services"]]
        fields["policy"] = WatchPolicy(**fields["policy"])
        return KeeperSettings(**fields)


@dataclass(frozen=True)
class KeeperStatus:
    restarts: tuple[Restart, ...]
    state: str  # why its Ray does not run

    @property
    def is_out_of_date(self) -> bool:
        return self.state == OUT_OF_DATE


def keeper_name(place: str, identity: str = "") -> str:
    """Unique to a host and a cluster. Without an identity, the prefix of that host's keepers."""
    return f"keeper-{digest(place, length=8)}-{digest(identity, length=12) if identity else ''}"


def keeper_folder(name: str) -> str:
    return f"{paths.STATE}/{name}"


def is_keeper_running(name: str, seen: Observation) -> bool:
    return any(name in each.argv and not each.frozen for each in seen.snapshot.processes)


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
