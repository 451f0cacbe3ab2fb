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

from sshcluster.base import quoting, threads
from sshcluster.base.errors import HostError
from sshcluster.base.events import Notice, Operator
from sshcluster.base.model import ClusterSpec, Outcome, Report
from sshcluster.cluster.engine.parallel import ONCE, on_one
from sshcluster.cluster.run import Command, MakeSource, Run
from sshcluster.commands.execute import Streams, activation, run_with_streams
from sshcluster.commands.features import FEATURES
from sshcluster.commands.watch import Watcher
from sshcluster.remote.command import StreamedCommand

WARNINGS = (signal.SIGUSR1, signal.SIGUSR2, signal.SIGXCPU)
ENDINGS = (signal.SIGTERM, signal.SIGINT, signal.SIGHUP)
_GRACE_SECONDS = 25  # SLURM's SIGKILL comes after 30
_DRIVERS_OWN = ("OMP_NUM_THREADS", "PYTHONWARNINGS")
_HAS_HEARD = 'sleep 0.3; rm "$SSHCLUSTER_TEMP"/heard-'
# The agent's children ignore the warnings, and bash cannot undo that.
_HEED_SIGNALS = """\
import os, signal, sys
for name in "USR1", "USR2", "XCPU", "PIPE", "XFSZ":
    signal.signal(signal.Signals["SIG" + name], signal.SIG_DFL)
os.execvp("bash", ["bash", "-c", 'exec "$@"', "sshcluster", *sys.argv[1:]])
"""


def keep_watch(spec: ClusterSpec, source: MakeSource, notify: Callable[[Notice], None]) -> None:
    def conclude(spec: ClusterSpec, command: Command) -> Report:
        return Run(spec, Operator(), FEATURES, source).conclude(command)

    def tell_of_its_end(watch: Future[Outcome]) -> None:
        if error := watch.exception():
            message = f"nothing is repaired from now on: {error!r}"
            notify(Notice("watch-failed", spec.head.name, message, Report(Outcome.FAILED)))

    quiet = replace(spec, watch=replace(spec.watch, restart_head=False))
    watcher = Watcher(quiet, notify, conclude, conclude)
    threads.background(watcher.run).add_done_callback(tell_of_its_end)


def run_on_head(
    argv: Sequence[str],
    address: str,
    streams: Streams,
    signals: "queue.SimpleQueue[int | Future[int]]",
    run: Run,
) -> int:
    """Every signal that we get goes to the command. After one that ends us, it has a while."""
    shell, activate = activation(run.head, run.head, on_host=False)
    variables = {name: os.environ[name] for name in _DRIVERS_OWN if name in os.environ}
    variables |= {"RAY_ADDRESS": address, "PYTHONUNBUFFERED": "1"}
    words = quoting.join([sys.executable, "-Ic", _HEED_SIGNALS, *argv])
    script = f"unset {' '.join(_DRIVERS_OWN)}\n{quoting.exports(variables)}exec {words}"
    command = StreamedCommand(shell, script, activate)

    def relay() -> int:
        running = threads.background(lambda: run_with_streams(command, run.head.name, streams))
        running.add_done_callback(signals.put)
        ending = 0
        deadline = None
        passed_on: dict[int, float] = {}
        with contextlib.suppress(queue.Empty):
            while isinstance(
                heard := signals.get(timeout=deadline.left if deadline else None), int
            ):
                if heard in ENDINGS and not ending:
                    ending = heard
                    deadline = threads.Deadline(_GRACE_SECONDS if command.is_begun else 0)
                # It may reach us twice: directly, and from the head's agent.
                if time.monotonic() > passed_on.get(heard, 0) + 2:
                    passed_on[heard] = time.monotonic()
                    with contextlib.suppress(HostError):
                        command.signal(signal.Signals(heard).name, f"{_HAS_HEARD}{heard}")
            if not (ending and heard.exception()):
                return heard.result()
        return 128 + ending

    return on_one(run.head, "run", relay, ONCE)
