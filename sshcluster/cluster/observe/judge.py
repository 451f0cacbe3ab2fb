"""What was seen on a node, and the one function that says what it means. Pure."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace
from enum import Enum

from sshcluster.base.errors import HostError, TransientError
from sshcluster.cluster.facts.host import is_loopback
from sshcluster.cluster.facts.processes import Process, Snapshot
from sshcluster.cluster.facts.prover import RayNode
from sshcluster.cluster.observe import ownership
from sshcluster.config.hosts import is_address

SEE_LOGS = "Look at its Ray logs, in Ray's temp dir under session_latest/logs."
REPAIR = "`sshcluster up --no-restart` starts what is missing."
_RESTART = "`sshcluster up --no-restart` restarts it."


class Health(Enum):
    HEALTHY = "healthy"  # as far as we looked
    BROKEN = "broken"  # some of its Ray runs, and was seen not to work
    ABSENT = "absent"  # none of its Ray runs
    UNKNOWN = "unknown"  # a look failed or came late

    @property
    def needs_start(self) -> bool:
        return self in (Health.BROKEN, Health.ABSENT)


@dataclass(frozen=True)
class Verdict:
    health: Health
    error: HostError | None = None  # why it is not healthy
    listed: RayNode | None = None  # Ray's entry for its raylet
    is_proven: bool = False


@dataclass(frozen=True)
class Observation:
    """A question that was not asked is None, and one that got no answer holds the error."""

    is_head: bool = False
    failure: HostError | None = None  # of the look at its processes
    snapshot: Snapshot = field(default_factory=Snapshot)
    ours: Sequence[Process] = ()  # this cluster's part of the snapshot
    addresses: Collection[str] = ()
    allows_strays: bool = False  # whether Ray may still list a dead raylet at its address
    head_is_down: bool = False  # its head was seen to be broken or absent
    listing: Sequence[RayNode] | HostError | None = None
    task: bool | HostError | None = None  # whether one that was pinned to it ran in time

    @property
    def raylets(self) -> list[Process]:
        return ownership.raylets(self.ours)

    @property
    def address(self) -> str | None:
        return next((raylet.option("--node_ip_address") for raylet in self.raylets), None)

    @property
    def variables(self) -> Mapping[str, str]:
        """Those of ours that its raylet was started with."""
        return next((raylet.env for raylet in self.raylets), {})

    @property
    def health(self) -> Health:
        return self.verdict.health

    @property
    def error(self) -> HostError:
        verdict = self.verdict
        assert verdict.error is not None
        verdict.error.is_unknown = verdict.health is Health.UNKNOWN
        return verdict.error

    @property
    def verdict(self) -> Verdict:
        return judge(self)


def judge(seen: Observation) -> Verdict:
    """Only what was seen makes a node broken or absent. A missing answer makes it unknown."""
    if seen.failure:
        return Verdict(Health.UNKNOWN, seen.failure)
    if not seen.ours:
        return Verdict(Health.ABSENT, HostError("not-running", "Ray is not running", REPAIR))
    if error := _daemon_fault(seen):
        return Verdict(Health.BROKEN, error)
    if seen.head_is_down:
        # A raylet never joins a new head.
        return _broken("its raylet runs, but the head does not work", "Mend the head first.")
    if seen.listing is None:
        return Verdict(Health.HEALTHY)
    if isinstance(seen.listing, HostError):
        address = seen.address or ""
        is_lost = is_address(address) and not (address in seen.addresses or is_loopback(address))
        if seen.is_head and is_lost and seen.listing.check == "ray":
            return _broken(f"its Ray uses {address}, an address that it no longer has", _RESTART)
        return Verdict(Health.UNKNOWN, seen.listing)
    return _judge_listing(seen, seen.listing)


def since_proof(proof: Observation, now: Observation) -> Observation:
    """A later look, which inherits the proof only if it shows the very same Ray node."""
    was = proof.verdict.listed
    listed = now.verdict.listed
    if was and listed and was.node_id == listed.node_id:
        return replace(now, task=proof.task)
    return replace(
        now,
        task=TransientError("join", "it joined, but another raylet has taken its place", SEE_LOGS),
    )


def _broken(message: str, fix: str) -> Verdict:
    return Verdict(Health.BROKEN, TransientError("join", message, fix))


def _daemon_fault(seen: Observation) -> HostError | None:
    raylets = seen.raylets
    if len(raylets) > 1:
        fix = "Call `ray start` once in the start commands; `sshcluster up` restarts it."
        return TransientError("join", f"it runs {len(raylets)} raylets, not one", fix)
    daemons = {"raylet": raylets}
    if seen.is_head:
        daemons["GCS"] = [process for process in seen.ours if process.name == "gcs_server"]
    for name, found in daemons.items():
        if not found:
            message = f"its {name} is gone, but other Ray processes are left"
            return TransientError("join", message, _RESTART, [*map(str, seen.ours)][:6])
        if found[0].frozen:
            return TransientError("join", f"its {name} is frozen", _RESTART)
    return None


def _judge_listing(seen: Observation, listing: Sequence[RayNode]) -> Verdict:
    here = [node for node in listing if node.alive and node.address == seen.address]
    own_ports = {listener.port for listener in seen.snapshot.listeners_of(seen.raylets)}
    open_ports = {listener.port for listener in seen.snapshot.listeners}
    own = [node for node in here if node.port in own_ports]
    if not own:
        return _broken("its raylet runs, but Ray does not list it", SEE_LOGS)
    if len(own) > 1 or not (seen.allows_strays or all(node.port in open_ports for node in here)):
        return _broken("Ray lists it more than once", SEE_LOGS)
    if isinstance(seen.task, HostError):
        return Verdict(Health.UNKNOWN if seen.task.is_unknown else Health.BROKEN, seen.task, own[0])
    if seen.task is False:
        message = "Ray lists it, but a task pinned to it had not run by the end of timeouts.join"
        fix = f"If it is not just busy, `sshcluster restart HOST` restarts it. {SEE_LOGS}"
        return Verdict(Health.UNKNOWN, TransientError("task", message, fix), own[0])
    return Verdict(Health.HEALTHY, listed=own[0], is_proven=seen.task is True)
