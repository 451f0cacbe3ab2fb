"""Kills a cluster's Ray on one host until a look finds none. It needs no library."""

from collections.abc import Callable, Sequence
from posixpath import dirname

from sshcluster.base import quoting
from sshcluster.base.errors import TransientError
from sshcluster.base.events import ignore
from sshcluster.base.threads import Deadline
from sshcluster.cluster.facts.processes import (
    Listener,
    Process,
    Snapshot,
    signal_script,
    take_snapshot,
)
from sshcluster.cluster.facts.session_files import mark_script
from sshcluster.cluster.observe import ownership
from sshcluster.remote.shell import Shell

_GOODBYE_SECONDS = 3
_STOP_SECONDS = 20


def end_ray(
    snapshot: Snapshot,
    rays_shell: Callable[[], Shell | None],
    claim: ownership.Claim,
    head_stays: bool,
    all_ray: bool = False,
    tell: Callable[[Sequence[Process]], object] = ignore,
) -> Snapshot:
    """Returns the snapshot in which its processes were gone and their ports free."""
    sessions: set[str] = set()
    ports: set[Listener] = set()
    deadline = Deadline(_STOP_SECONDS)
    done = {""}
    while True:
        ours = ownership.owned(snapshot, claim, sessions)
        processes = ownership.all_ray(snapshot) if all_ray else ours
        held = ports.intersection(snapshot.listeners)
        sessions |= ownership.sessions(processes)
        closing = _closing(claim, snapshot, processes, sessions, all_ray)
        if not (processes or held):
            break
        if deadline.passed:
            left = [*map(str, processes), *(f"port {listener.port}" for listener in held)]
            fix = "What outlives SIGKILL is stuck in the kernel: check its disks, or reboot."
            raise TransientError("stop", "its Ray is still there after SIGKILL", fix, left[:8])
        if (shell := rays_shell()) is None:
            return Snapshot()  # its container has ended, and all that was in it
        tell(processes)
        raylets = [raylet for raylet in ownership.raylets(processes) if not raylet.frozen]
        script = signal_script("KILL", processes, 5)
        if head_stays and raylets and not ports:
            # After SIGTERM, Ray drops a raylet from its list at once. After SIGKILL it waits.
            script = signal_script("TERM", raylets, _GOODBYE_SECONDS) + script
        ports.update(snapshot.listeners_of(processes))
        snapshot = take_snapshot(shell, f"{script}(:\n{closing}) &>/dev/null\n")
        done.add(closing)
    if closing not in done and (shell := rays_shell()):
        shell.ask(closing)
    return snapshot


def _closing(
    claim: ownership.Claim,
    snapshot: Snapshot,
    doomed: Sequence[Process],
    sessions: set[str],
    all_ray: bool,
) -> str:
    """Marks its sessions for `clean`, and drops the note that would make address="auto" hang."""
    pids = {process.pid for process in doomed}
    in_use = ownership.sessions(p for p in ownership.all_ray(snapshot) if p.pid not in pids)
    marks = "" if all_ray else mark_script(sorted(sessions), claim.identity)
    if (all_ray or claim.is_head_address(snapshot.last_address)) and snapshot.last_address:
        sessions = sessions | {snapshot.last_session}
    return marks + "".join(
        f"cd {quoting.quote(dirname(folder))} && [ session_latest -ef {quoting.quote(folder)} ]"
        " && rm -f ray_current_cluster\n"
        for folder in sorted(sessions - in_use)
    )
