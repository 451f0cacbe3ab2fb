"""Leaves a keeper on each node that has joined. Whoever stops a node's Ray removes it first."""

import json
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import asdict
from functools import cache
from pathlib import Path

from sshcluster.base import quoting
from sshcluster.base.digest import digest
from sshcluster.base.errors import HostError
from sshcluster.base.scripts import Scripts
from sshcluster.cluster.engine.node import Node
from sshcluster.cluster.engine.parallel import on_each
from sshcluster.cluster.facts.raylet import python_of
from sshcluster.cluster.launch import Launch, start_scripts
from sshcluster.cluster.observe.judge import Observation, lost_error
from sshcluster.cluster.observe.observer import Observer
from sshcluster.config.hosts import join_address
from sshcluster.content.unpack import unpack
from sshcluster.features.keep_alive.folder import KeeperSettings, keeper_folder, keeper_name

_SCRIPTS = Scripts(__file__)
_START = """\
cd "${{0%/*}}" && exec >>log 2>&1 || exit
! grep -qzsxF {name} "/proc/$(cat pid 2>/dev/null)/cmdline" || exit 0 # cron comes every minute
{exports}exec {python} -IS -c 'import os, sys; sys.path.insert(0, os.path.realpath("code"))
from sshcluster.keeper.main import main; main()' {name}
"""
# What a client needs in order to be let in, and to load.
_CLIENTS_VARIABLES = (
    "RAY_AUTH_[A-Z_]+|RAY_USE_TLS|RAY_TLS_[A-Z_]+|LD_LIBRARY_PATH|PYTHON(PATH|HOME)"
)


def keep(
    observer: Observer, proofs: Mapping[Node, Observation], launches: Mapping[Node, Launch]
) -> dict[Node, Observation]:
    """Returns the proofs, less those of nodes whose keeper has not started or whose Ray is gone."""
    nodes = [node for node in proofs if node in launches and not node.spec.shares_host]

    def work(node: Node) -> None:
        name = keeper_name(node.facts.place, node.cluster.identity)
        if node.cluster.keep_alive and "keep-alive" not in node.waived:
            client = _clients_variables(node, proofs[node].raylets[0].pid)
            orders = _orders(observer, node, launches[node], proofs, client)
            _install(node, name, orders, python_of(proofs[node].raylets[0]), client)
            if observer.lost_since({node: proofs[node]}):
                raise lost_error()
            node.say("joined")
        elif name in proofs[node].snapshot.notes:
            remove_keepers(node, [name])

    passed = on_each(nodes, "keeper", work) if observer.head in proofs else nodes
    return {node: seen for node, seen in proofs.items() if node in passed or node not in nodes}


def remove_keepers(node: Node, names: Sequence[str]) -> None:
    if (result := node.host.run(_SCRIPTS.bash("keeper.sh", "remove", *names))).status:
        fix = "Check that `crontab -e` works there."
        raise HostError("keep-alive", "its keeper cannot be removed", fix, result.lines[-3:])


def _orders(
    observer: Observer,
    node: Node,
    launch: Launch,
    proofs: Mapping[Node, Observation],
    client: dict[str, str],
) -> KeeperSettings:
    heads = proofs[observer.head]
    claim = observer.claim(node)
    raylet = proofs[node].raylets[0]
    address = heads.address or ""
    port = observer.port or 0
    storage = sorted(heads.storage.values())
    generation = digest(observer.prover().versions(), heads.environment or "", *storage)
    own = {"SSHCLUSTER_GCS": join_address(address, port)}
    own |= {"SSHCLUSTER_GENERATION": generation} if node.is_head else {}
    python = quoting.quote(python_of(raylet))
    return KeeperSettings(
        claim.identity,
        node.name,
        node.is_head,
        {
            seen.address or "": other.name
            for other, seen in proofs.items()
            if not other.spec.shares_host
        },
        sorted(claim.other_hosts),
        sorted(claim.head_addresses),
        address,
        port,
        [script for _, script in start_scripts(node, launch, address, {})],
        generation,
        quoting.exports(client | own) + _SCRIPTS.python("generation.py", python),
        node.timeouts.start,
        node.cluster.on_event,
    )


def _clients_variables(node: Node, pid: int) -> dict[str, str]:
    found = node.host.ask(f"grep -zE '^({_CLIENTS_VARIABLES})=' /proc/{pid}/environ").output
    return dict(
        each.partition("=")[::2] for each in found.decode(errors="replace").split("\0") if each
    )


def _install(
    node: Node, name: str, orders: KeeperSettings, python: str, client: dict[str, str]
) -> None:
    node.say("starting its keeper")
    folder = keeper_folder(name)
    python = quoting.quote(python)
    unpack(node.host, python, f"{folder}/code", _version(), _own_code)
    libraries = quoting.exports({k: v for k, v in client.items() if k == "LD_LIBRARY_PATH"})
    files = {
        "orders": json.dumps(asdict(orders)),
        "start": _START.format(exports=libraries, python=python, name=name),
    }
    script = f"umask 077; cd {quoting.quote_path(folder)} || exit\n" + "".join(
        f"printf %s {quoting.quote(text)} >{file}~ && sync {file}~ && mv {file}~ {file} || exit\n"
        for file, text in files.items()
    )
    if (
        result := node.host.run(
            script + "umask 022; cd\n" + _SCRIPTS.bash("keeper.sh", "install", name)
        )
    ).status:
        fix = f"Ray runs, but nothing will restart it. {folder}/log may say more."
        raise HostError("keep-alive", "its keeper does not start", fix, result.lines[-5:])


def _own_code() -> Iterator[tuple[str, bytes]]:
    """The keeper stops and judges its Ray with the same code as we do."""
    top = Path(__file__).parents[2]
    for file in sorted(top.rglob("*")):
        if file.suffix in (".py", ".sh"):
            yield str(file.relative_to(top.parent)), file.read_bytes()


@cache
def _version() -> str:
    return digest(*(content.decode() for _, content in _own_code()), length=12)
