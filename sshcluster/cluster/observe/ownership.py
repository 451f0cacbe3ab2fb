"""Which of a user's processes are this cluster's Ray. Pure, and all that decides what we kill.

A process must first look like Ray; a marker or an address then says whose Ray it is.
"""

import re
from collections.abc import Collection, Iterable
from dataclasses import dataclass
from posixpath import basename

from sshcluster.cluster.facts.processes import Process, Snapshot
from sshcluster.config.hosts import split_address
from sshcluster.config.ray_variables import CLUSTER_VARIABLE, HOST_VARIABLE

START_TAG = "sshcluster-start"  # in a running start command, so later releases must know it

DAEMONS = ("gcs_server", "raylet")
_RAY_SCRIPT = re.compile(
    r".*/ray/(_private|dashboard|autoscaler|util)/.*\.py|ray\.(_private|util|dashboard)\..*"
)
_SESSION = re.compile(r"/[^=]*?/session_\d{4}-\d\d-\d\d_[\d_-]+(?=/|$)")


@dataclass(frozen=True)
class Claim:
    """What makes a Ray process ours, on one host."""

    identity: str
    host: str
    other_hosts: frozenset[str]  # of this cluster; they may share this process table
    head_addresses: frozenset[str]
    port: int | None
    is_head: bool

    def is_head_address(self, address: str) -> bool:
        host, port = split_address(address)
        return port is not None and port == self.port and host in self.head_addresses


def all_ray(snapshot: Snapshot) -> list[Process]:
    snapshot = snapshot.within_reach()
    return _with_dependants(snapshot, filter(_is_ray, snapshot.processes), set())


def owned(snapshot: Snapshot, claim: Claim, known_sessions: Iterable[str] = ()) -> list[Process]:
    snapshot = snapshot.within_reach()
    rays = [process for process in snapshot.processes if _is_ray(process)]
    others = [process for process in rays if _belongs_elsewhere(process, claim)]
    spared = {p.pid for p in _with_dependants(snapshot, others, set(), by_session=False)}
    ours = [process for process in rays if process.pid not in spared and _is_ours(process, claim)]
    folders = set(known_sessions)
    # A session that another cluster is using is not ours, whatever an old note says.
    if claim.is_head_address(snapshot.last_address):
        in_use = sessions(process for process in rays if _is_other_cluster(process, claim))
        folders |= {snapshot.last_session} - in_use
    return _with_dependants(snapshot, ours, spared, folders)


def raylets(processes: Iterable[Process]) -> list[Process]:
    """A worker that a raylet has just forked looks like one too, until it becomes Python."""
    found = {p.pid: p for p in processes if p.name == "raylet" and p.argv}
    return [process for process in found.values() if process.parent not in found]


def doing_work(processes: Iterable[Process]) -> list[Process]:
    """Tasks, actors and their children, as opposed to Ray's own machinery."""
    return [p for p in processes if not (_is_daemon(p) or _is_machinery(p))]


def _is_machinery(process: Process) -> bool:
    title = "".join(process.argv[:1])
    return (
        title.startswith(("ray-dashboard", "ray::IDLE", "ray::sshcluster_proof"))
        or title.endswith("Agent")
        or bool(process.our_program)
    )


def sessions(processes: Iterable[Process]) -> set[str]:
    """The session folders that these processes were given, or write their output to."""
    found = set()
    for process in processes:
        for text in process.outputs + (process.argv if _is_daemon(process) else ()):
            if match := _SESSION.search(text):
                found.add(match[0])
    return found


def other_clusters(snapshot: Snapshot, claim: Claim) -> list[str]:
    """What to call each Ray cluster that runs here and is not ours."""
    others = (p for p in raylets(snapshot.within_reach().processes) if _is_other_cluster(p, claim))
    return sorted({p.env.get(CLUSTER_VARIABLE) or _gcs_address(p) for p in others})


def _is_python(process: Process) -> bool:
    return bool(process.argv) and basename(process.argv[0]).startswith("python")


def _is_daemon(process: Process) -> bool:
    if process.name in DAEMONS:
        return True
    script = next((word for word in process.argv[1:] if not word.startswith("-")), "")
    starting = basename(script) in ("ray", "ray.scripts.scripts") and "start" in process.argv[2:6]
    return _is_python(process) and (starting or bool(_RAY_SCRIPT.fullmatch(script)))


def _has_ray_title(process: Process) -> bool:
    return "".join(process.argv[:1]).startswith(("ray::", "ray-dashboard"))


def _start_tag(process: Process) -> str | None:
    """A start command of ours that is still running, perhaps after a lost link."""
    if process.name == "bash" and process.argv[1:4] == ("--login", "-i", "-c"):
        return process.argv[-1].partition(f"#{START_TAG} ")[2] or None
    return None


def _is_ray(process: Process) -> bool:
    return (
        _is_daemon(process)
        or _has_ray_title(process)
        or "RAY_RAYLET_PID" in process.env
        or _start_tag(process) is not None
        or bool(process.our_program)
    )


def _marks(process: Process) -> tuple[str | None, str | None]:
    if tag := _start_tag(process):
        host, _, identity = tag.partition(" ")
        return identity, host
    return process.env.get(CLUSTER_VARIABLE), process.env.get(HOST_VARIABLE)


def _gcs_address(process: Process) -> str:
    return process.option("--gcs-address", "--address") or ""


def _belongs_elsewhere(process: Process, claim: Claim) -> bool:
    identity, host = _marks(process)
    if identity is None:
        return False
    # The head may be spelt another way than when it was started; a different name is deliberate.
    renamed = identity.rpartition("@")[0] != claim.identity.rpartition("@")[0]
    # Where a variable sets the port, two clusters can share a marker.
    port = process.option("--gcs_server_port") or split_address(_gcs_address(process))[1]
    other_port = _is_daemon(process) and port and claim.port and str(port) != str(claim.port)
    variable_port = not claim.identity.rpartition(":")[2].isdecimal()
    return (
        renamed
        or bool(variable_port and other_port)
        or (identity == claim.identity and host in claim.other_hosts)
    )


def _is_ours(process: Process, claim: Claim) -> bool:
    if _marks(process)[0] == claim.identity:
        return True
    if not _is_daemon(process):
        return False
    if process.name == "gcs_server":
        return claim.is_head and process.option("--gcs_server_port") == str(claim.port)
    if "--head" in process.argv and "start" in process.argv:
        return claim.is_head and (process.option("--port") or "6379") == str(claim.port)
    return claim.is_head_address(_gcs_address(process))


def _is_other_cluster(process: Process, claim: Claim) -> bool:
    if _marks(process)[0] == claim.identity:
        return _marks(process)[1] not in claim.other_hosts and _belongs_elsewhere(process, claim)
    return _belongs_elsewhere(process, claim) or (
        process.name in DAEMONS and not _is_ours(process, claim)
    )


def _log_pipes(processes: Collection[Process]) -> set[str]:
    """Where logs rotate, a worker prints into a pipe of its own, and so do its children."""
    own = {out for p in processes if _has_ray_title(p) for out in p.outputs}
    inherited = {out for p in processes if _is_daemon(p) for out in p.outputs}
    has_raylet = bool(raylets(processes))  # without it, we cannot tell what was inherited
    return {out for out in own - inherited if has_raylet and out.startswith("pipe:")}


def _with_dependants(
    snapshot: Snapshot,
    seeds: Iterable[Process],
    spared: set[int],
    folders: Iterable[str] = (),
    by_session: bool = True,
) -> list[Process]:
    """The seeds and all that they spawned, orphans included. Never our own ancestors."""
    by_pid = {process.pid: process for process in snapshot.processes}
    untouchable = set(spared)
    ancestor = by_pid.get(snapshot.own_pid)
    while ancestor and ancestor.pid not in untouchable:
        untouchable.add(ancestor.pid)
        ancestor = by_pid.get(ancestor.parent)
    found = {process.pid: process for process in seeds if process.pid not in untouchable}
    while True:
        logs = {*folders, *sessions(found.values())} if by_session else set()
        parents = set(map(str, found))
        pipes = _log_pipes(found.values())
        more = {
            process.pid: process
            for process in snapshot.processes
            if process.pid not in found
            and process.pid not in untouchable
            and (
                process.parent in found
                or process.session in found
                or process.env.get("RAY_RAYLET_PID") in parents
                or not pipes.isdisjoint(process.outputs)
                or bool(logs and sessions([process]) & logs)
            )
        }
        if not more:
            return list(found.values())
        found |= more
