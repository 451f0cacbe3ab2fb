"""Gives every node one place to write to: a folder that they share, or one that the head serves."""

import itertools
import secrets
from collections.abc import Mapping
from dataclasses import replace

from sshcluster.base import quoting
from sshcluster.base.digest import digest
from sshcluster.base.errors import HostError
from sshcluster.cluster.engine.node import Node
from sshcluster.cluster.engine.parallel import on_each, on_one
from sshcluster.cluster.launch import Launch, RunningHead
from sshcluster.cluster.notes.record import Record
from sshcluster.config.hosts import join_address
from sshcluster.features.storage import checks
from sshcluster.features.storage import variables as storage
from sshcluster.features.storage.client import install_client

SERVED = "fsspec+sshcluster://storage"
_FIRST_PORT = 8270
_STEP = "storage"


def set_up_storage(
    head: Node, launches: Mapping[Node, Launch], running: RunningHead | None, token: str | None
) -> dict[Node, Launch]:
    """Returns the launches of the nodes that can use it, with the variables that say how."""
    if not head.cluster.storage or not (
        storage.among(running.variables) if running else head in launches
    ):
        return dict(launches)
    if running:
        variables = storage.among(running.variables)
    else:
        variables = on_one(head, _STEP, lambda: _choose(head, launches, token))
    is_served = storage.URL in variables
    if is_served:
        head.reporter.secrets.add(variables[storage.SECRET])
    apart = (
        []
        if is_served or not running
        else _hosts_without_shared_folder(head, variables[storage.FOLDER], launches)
    )

    def equip(node: Node) -> Launch | None:
        launch = launches[node]
        if node in apart:
            message = f"it does not share {variables[storage.FOLDER]} with the head"
            raise HostError(_STEP, message, "Mount it there, or run `up`: the head then serves it.")
        if is_served and launch.measured:
            if any(
                each.severity == "error"
                for each in node.check(checks.check_client(launch.measured))
            ):
                return None
            install_client(node, quoting.quote(launch.measured.environment.python))
        return replace(launch, added={**launch.added, **variables})

    return {node: launch for node, launch in on_each(launches, _STEP, equip).items() if launch}


def _choose(head: Node, launches: Mapping[Node, Launch], token: str | None) -> dict[str, str]:
    spec = head.cluster
    launch = launches[head]
    path = quoting.quote_path(spec.storage or "")
    made = head.upcoming_shell().ask(f"mkdir -p {path} && cd {path} && [ -w . ] && pwd")
    if made.status:
        fix = "Correct provider.sshcluster.storage, or the folder's permissions."
        raise HostError(_STEP, f"{spec.storage} cannot be written", fix, made.lines[-2:])
    folder = made.lines[-1]
    noted = Record(head.host, "storage", spec.identity)
    # A queue's nodes cannot be asked beforehand. While a host is off, the last choice holds.
    is_served = bool(spec.pool or _hosts_without_shared_folder(head, folder, launches))
    is_served |= len(launches) <= spec.max_workers and noted.read() == ["served"]
    with head.tolerating():
        noted.write(["served"] if is_served else [])
    if not is_served:
        return {storage.PATH: folder, storage.FOLDER: folder}
    taken = set(launch.taken_ports).difference(launch.own_ports)
    port = (
        spec.ports[-1]
        if spec.ports
        else next(p for p in itertools.count(_FIRST_PORT) if p not in taken)
    )
    return {
        storage.PATH: SERVED,
        storage.FOLDER: folder,
        storage.URL: f"https://{join_address(launch.address or '', port)}",
        # A worker that was off during a restart comes back with the secret that it had.
        storage.SECRET: digest(token or secrets.token_hex(32), spec.identity, length=64),
    }


def _hosts_without_shared_folder(
    head: Node, folder: str, nodes: Mapping[Node, Launch]
) -> list[Node]:
    """The workers that cannot add to a file that the head has just made there."""
    file = quoting.quote(f"{folder}/.sshcluster-shared-{secrets.token_hex(8)}")
    workers = [node for node in nodes if not node.is_head]
    shell = head.upcoming_shell()
    shell.ask(f": >{file} && chmod --reference={quoting.quote(folder)} {file}")
    try:
        test = f"[ -f {file} ] && echo >>{file}"
        answers = on_each(workers, _STEP, lambda node: node.upcoming_shell().ask(test).status)
    finally:
        shell.ask(f"rm -f {file}")
    return [node for node in workers if answers.get(node, 1)]
