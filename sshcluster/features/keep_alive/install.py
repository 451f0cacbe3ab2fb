"""Puts a keeper on a node, with all that it has to know, and takes one away."""

import json
from collections.abc import Iterator, Sequence
from dataclasses import asdict
from functools import cache
from pathlib import Path

from sshcluster.base import quoting
from sshcluster.base.certificates import issue
from sshcluster.base.digest import digest
from sshcluster.base.errors import HostError
from sshcluster.base.scripts import Scripts
from sshcluster.cluster.engine.node import Node
from sshcluster.cluster.facts.raylet import python_of
from sshcluster.cluster.feature import Joined
from sshcluster.cluster.notes import taken_down
from sshcluster.cluster.notes import workers as noted_workers
from sshcluster.cluster.observe.observer import Observer
from sshcluster.cluster.services import detached
from sshcluster.config.environment import ENVIRONMENT_VARIABLE
from sshcluster.config.hosts import join_address
from sshcluster.content.unpack import unpack
from sshcluster.features.jobs.service import DISPATCHER
from sshcluster.features.keep_alive.folder import (
    RETIRED_STATUS,
    KeeperSettings,
    keeper_folder,
    keeper_name,
)
from sshcluster.features.storage import variables as storage
from sshcluster.features.tls import variables as tls
from sshcluster.features.tls.authority import cluster_secret

_SCRIPTS = Scripts(__file__)
# What a client needs in order to be let in, and to load.
_CLIENTS_VARIABLES = (
    "RAY_AUTH_[A-Z_]+|RAY_USE_TLS|RAY_TLS_[A-Z_]+|LD_LIBRARY_PATH|PYTHON(PATH|HOME)"
)


def install_keeper(observer: Observer, name: str, joined: Joined) -> None:
    node = joined.node
    raylet = joined.proof.raylets[0]
    client = _clients_variables(node, raylet.pid)
    folder = keeper_folder(name)
    path = quoting.quote_path(folder)
    python = python_of(raylet)
    unpack(node.host, quoting.quote(python), f"{folder}/code", _version(), _own_code)
    libraries = quoting.exports({k: v for k, v in client.items() if k == "LD_LIBRARY_PATH"})
    files = {
        "orders": json.dumps(asdict(_settings(observer, joined, client))),
        "start": f"{libraries}caller=${{1-}}\n{_SCRIPTS.bash('keeper_start.sh', name, python)}",
    }
    script = f"umask 077; cd {path} || exit\n"
    for file, text in files.items():
        writing = f"printf %s {quoting.quote(text)} >{file}~"
        script += f"{writing} && sync {file}~ && mv {file}~ {file} || exit\n"
    start_now = detached(f"exec bash {path}/start")
    script += "umask 022; cd\n"
    script += _SCRIPTS.bash("keeper.sh", "install", name, RETIRED_STATUS, start_now)
    if (result := node.host.run(script)).status:
        fix = f"Ray runs, but nothing will restart it. {folder}/log may say more."
        raise HostError("keep-alive", "its keeper does not start", fix, result.lines[-5:])


def pause_keeper(node: Node, seconds: float) -> bool:
    """Whether it has a keeper, which will now start no Ray for that long."""
    name = keeper_name(node.facts.place, node.cluster.identity)
    return not node.host.ask(_SCRIPTS.bash("keeper.sh", "pause", name, round(seconds))).status


def remove_keepers(node: Node, names: Sequence[str]) -> None:
    if (result := node.host.run(_SCRIPTS.bash("keeper.sh", "remove", *names))).status:
        fix = "Check that `crontab -e` works there."
        raise HostError("keep-alive", "its keeper cannot be removed", fix, result.lines[-3:])


def _settings(observer: Observer, joined: Joined, client: dict[str, str]) -> KeeperSettings:
    node = joined.node
    claim = observer.claim(node)
    heads = joined.heads_proof
    address = heads.address or ""
    port = observer.port or 0
    # Keepers of earlier releases hold their own digest against the head's, so this cannot change.
    generation = digest(
        observer.prover().versions(),
        heads.variables.get(ENVIRONMENT_VARIABLE, ""),
        *sorted(storage.among(heads.variables).values()),
        *tls.shared_by_all(heads.variables),
    )
    variables = client | {"SSHCLUSTER_GCS": join_address(address, port)}
    dismissed = ""
    if node.is_head:
        variables["SSHCLUSTER_GENERATION"] = generation
        dismissed = f"{noted_workers.removed_script(node)}\n{taken_down.workers_script(node)}"
    raylet = joined.proof.raylets[0]
    python = quoting.quote(python_of(raylet))
    addresses = {other.name: launch.ray_address for other, launch in joined.launches.items()}
    return KeeperSettings(
        recipe=joined.recipe,
        # The dispatcher is told its raylet's pid, so the keeper makes that one anew each time.
        services=[each for each in joined.services if each.name != DISPATCHER],
        policy=node.cluster.watch,
        is_head=node.is_head,
        names={address: name for name, address in addresses.items() if address},
        other_hosts=sorted(claim.other_hosts),
        head_addresses=sorted(claim.head_addresses),
        head_address=address,
        port=port,
        generation=generation,
        admission_script=quoting.exports(variables) + _SCRIPTS.python("admission.py", python),
        dismissed_script=dismissed,
        log_budget=node.cluster.log_budget,
        on_event=node.cluster.on_event,
        credential=issue(cluster_secret(observer.head), node.facts.place),
        transfer_ports=node.cluster.transfer_ports,
        data_owner=node.cluster.data.owner,
    )


def _clients_variables(node: Node, pid: int) -> dict[str, str]:
    found = node.host.ask(f"grep -zE '^({_CLIENTS_VARIABLES})=' /proc/{pid}/environ").output
    return dict(
        each.partition("=")[::2] for each in found.decode(errors="replace").split("\0") if each
    )


def _own_code() -> Iterator[tuple[str, bytes]]:
    """The keeper stops and judges its Ray with the same code as we do."""
    top = Path(__file__).parents[2]
    for file in sorted(top.rglob("*")):
        if file.suffix in (".py", ".sh"):
            yield str(file.relative_to(top.parent)), file.read_bytes()


@cache
def _version() -> str:
    return digest(*(content.decode() for _, content in _own_code()), length=12)
