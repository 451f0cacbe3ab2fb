"""`run`: `up`, `watch` and one command, on the nodes of the job that we are in."""

import contextlib
import os
import queue
import signal
import sys
import time
from collections.abc import Callable, Sequence
from concurrent.futures import Future
from dataclasses import replace

from sshcluster import quoting, threads
from sshcluster.cluster.node import Node
from sshcluster.cluster.session import ONCE, Session
from sshcluster.cluster.watch import Surroundings, Watcher
from sshcluster.config.shared_host import in_allocation
from sshcluster.errors import HostError
from sshcluster.events import Notice, Operator
from sshcluster.model import ClusterSpec
from sshcluster.remote.command import NotBegunError, StreamedCommand
from sshcluster.schedulers.allocation import Agents, Allocation
from sshcluster.work.activation import entrance, not_entered
from sshcluster.work.execute import Streams

WARNINGS = (signal.SIGUSR1, signal.SIGUSR2, signal.SIGXCPU)
ENDINGS = (signal.SIGTERM, signal.SIGINT, signal.SIGHUP)
_GRACE_SECONDS = 25  # SLURM's SIGKILL comes after 30
_LAUNCH_SECONDS = 50
_DRIVERS_OWN = ("OMP_NUM_THREADS", "PYTHONWARNINGS")
_HAS_HEARD = 'sleep 0.3; rm "$SSHCLUSTER_TEMP"/heard-'
# The agent's children ignore the warnings, and bash cannot undo that.
_HEED_SIGNALS = """\
import os, signal, sys
for name in "USR1", "USR2", "XCPU", "PIPE", "XFSZ":
    signal.signal(signal.Signals["SIG" + name], signal.SIG_DFL)
os.execvp("bash", ["bash", "-c", 'exec "$@"', "sshcluster", *sys.argv[1:]])
"""


def fit(
    spec: ClusterSpec, allocation: Allocation, agents: Agents, flags: Sequence[str]
) -> ClusterSpec:
    """A host whose agent is missing gets made-up figures, and fails when `up` connects to it."""
    agents.wait(_LAUNCH_SECONDS)
    about = {host: link.about for host, link in agents.links.items()}
    shares = {host: (cpus, about[host].get("gpus", 0)) for host, cpus in allocation.cpus.items()}
    ports = about[spec.head.name].get("free_ports", range(1, 5))
    return in_allocation(spec, shares, ports, agents.temp, flags)


def keep_watch(spec: ClusterSpec, agents: Agents, notify: Callable[[Notice], None]) -> None:
    def session(spec: ClusterSpec) -> Session:
        return Session(spec, Operator(lambda event: None), agents.connect)

    quiet = replace(spec, watch=replace(spec.watch, restart_head=False))
    outside = Surroundings(lambda: None, lambda s, work: session(s).conclude(work), notify, session)
    threads.background(Watcher(quiet, outside, is_fresh=True).run)


def run_on_head(
    session: Session,
    argv: Sequence[str],
    address: str,
    streams: Streams,
    signals: "queue.SimpleQueue[int | Future[int]]",
) -> int:
    """Every signal that we get goes to the command. After one that ends us, it has a while."""
    head: Node = session.head
    way = entrance(session, head, on_host=False)
    variables = {name: os.environ[name] for name in _DRIVERS_OWN if name in os.environ}
    variables |= {"RAY_ADDRESS": address, "PYTHONUNBUFFERED": "1"}
    words = quoting.join([sys.executable, "-Ic", _HEED_SIGNALS, *argv])
    script = f"unset {' '.join(_DRIVERS_OWN)}\n{quoting.exports(variables)}exec {words}"
    command = StreamedCommand(way.shell, script, way.script)

    def run() -> int:
        try:
            return command.run(
                lambda data: streams.write(head.name, False, data),
                lambda data: streams.write(head.name, True, data),
                streams.stdin(),
            )
        except NotBegunError as error:
            raise not_entered(error.output) from error

    def relay() -> int:
        threads.background(run).add_done_callback(signals.put)
        ending, deadline, passed_on = 0, None, dict[int, float]()
        with contextlib.suppress(queue.Empty):
            while isinstance(
                heard := signals.get(timeout=deadline.left if deadline else None), int
            ):
                if heard in ENDINGS and not ending:
                    ending, deadline = heard, threads.Deadline(_GRACE_SECONDS * command.is_begun)
                # It may reach us twice: directly, and from the head's agent.
                if time.monotonic() > passed_on.get(heard, 0) + 2:
                    passed_on[heard] = time.monotonic()
                    with contextlib.suppress(HostError):
                        command.signal(signal.Signals(heard).name, f"{_HAS_HEARD}{heard}")
            if not (ending and heard.exception()):
                return heard.result()
        return 128 + ending

    return session.on_head("run", relay, ONCE)
