"""One node's attempt: stop, start, prove. This is the unit that is retried."""

import contextlib
import re
import time
from collections.abc import Callable
from concurrent.futures import FIRST_COMPLETED, Future, wait
from dataclasses import replace
from typing import Any

from sshcluster.base import threads
from sshcluster.base.errors import (
    CrashError,
    HostError,
    LinkLostError,
    TransientError,
    UnreachableError,
)
from sshcluster.base.model import State
from sshcluster.cluster.checks import host, signatures
from sshcluster.cluster.control import Control
from sshcluster.cluster.engine.node import Node
from sshcluster.cluster.facts.host import is_listening_within
from sshcluster.cluster.facts.session_files import read_daemon_logs
from sshcluster.cluster.launch import Launch
from sshcluster.cluster.observe import ownership
from sshcluster.cluster.observe.judge import SEE_LOGS, Observation
from sshcluster.cluster.observe.observer import Depth
from sshcluster.cluster.recipe import StartRecipe
from sshcluster.cluster.reconcile.stop import Stopping, stop_ray
from sshcluster.config import commands

_LOOK_SECONDS = 2.5
_POLL_SECONDS = 0.5
_EARLY_SECONDS = 6
# Later raylets of one session get a number.
_RAYLET_LOG = re.compile(r"raylet(\.\d+)?\.out")
# The warnings of pre-flight that can explain a failed start, the likeliest first.
_SUSPECTS = ("localhost", "threads", "address-space", "open-files", "temp-dir-length", "proxy")


class Starter:
    def __init__(self, control: Control, node: Node, launch: Launch) -> None:
        self._control = control
        self._observer = control.observer
        self._node = node
        self._launch = launch
        self._silent_deaths = 0

    def attempt(
        self,
        recipe: StartRecipe,
        on_started: Callable[[], object],
        on_listening: Callable[[], object] | None = None,
    ) -> Observation:
        """Returns the node's proof. `on_listening` may be called earlier, when its GCS is."""
        node = self._node
        output: list[str] = []
        if node.is_head:
            self._observer.close_prover()
        began = self.stop()  # whatever the last attempt left, known or not, goes first
        node.runtime.switch()
        try:
            node.say("starting Ray")
            output = self._start(recipe, on_listening)
            on_started()
            call = commands.start_call(node.spec.start)
            seen = self._prove(may_be_starting=call is None or call.command.background)
            recipe.finish(node.upcoming_shell(), seen)
        except (LinkLostError, UnreachableError):
            raise
        except TransientError as error:
            error.output = error.output or tuple(output[-4:])
            raise self._diagnose(error, recipe, began) from error
        if self._launch.measured and (listed := seen.verdict.listed):
            in_ray = listed.resources.get("GPU", 0)
            node.check(host.check_joined_gpus(self._launch.measured, in_ray, seen.variables))
        return seen

    def stop(self) -> int:
        """Stops the node's Ray. Returns the time by the node's clock."""
        return stop_ray(self._control, self._node, Stopping(not self._node.is_head)).now

    def _start(
        self, recipe: StartRecipe, on_listening: Callable[[], object] | None = None
    ) -> list[str]:
        """`ray start` waits for half a minute or more for a daemon that has died, so we look."""
        self._node.record(state=State.UNKNOWN)
        starting = threads.background(
            lambda: recipe.run(self._node.upcoming_shell(), self._node.log)
        )
        trouble = None
        known: set[str] = set()
        if on_listening and self._has_gcs_soon(starting):
            on_listening()
        # Most starts have ended before the first look.
        while not wait([starting], _LOOK_SECONDS if trouble else 2 * _LOOK_SECONDS).done:
            if (seen := self._observer.observe(self._node, Depth.PROCESSES)).failure:
                continue  # the start command's own end will say why
            pids = {process.pid for process in seen.ours}
            known |= {process.name for process in seen.ours}
            known |= {name for name, parent in seen.snapshot.zombies if parent in pids}
            gone = known - {process.name for process in seen.ours if not process.frozen}
            before = trouble
            trouble = next((n for n in ownership.DAEMONS if n in gone), None)
            if trouble and trouble == before:
                stop_ray(self._control, self._node, Stopping(head_stays=False))
                said = [s for s in getattr(starting.exception(), "output", ()) if "Killed" not in s]
                message = f"its {trouble} died or froze as it started"
                raise TransientError("start", message, SEE_LOGS, said)
        return starting.result()

    def _has_gcs_soon(self, starting: Future[list[str]]) -> bool:
        """False where workers may depend on something that follows the head's `ray start`."""
        node = self._node
        address = self._launch.address
        port = self._observer.port
        if not (address and port and commands.ends_with_start(node.spec.start)):
            return False
        waiting = threads.background(
            lambda: is_listening_within(node.host, address, port, _EARLY_SECONDS)
        )
        either: list[Future[Any]] = [starting, waiting]
        wait(either, return_when=FIRST_COMPLETED)
        return not (starting.done() or waiting.exception()) and waiting.result()

    def _prove(self, may_be_starting: bool = False) -> Observation:
        deadline = threads.Deadline(self._node.timeouts.join)
        while not (seen := self._observer.observe(self._node, Depth.FIRST_TASK)).verdict.is_proven:
            has_no_raylet = not (seen.raylets or seen.failure)
            may_be_starting &= has_no_raylet
            awaits_listing = isinstance(seen.listing, list) and seen.task is None
            if deadline.passed or not (may_be_starting or awaits_listing):
                message = "the start commands ended, but no raylet is running"
                fix = f"The start commands have to start Ray as the user who logs in. {SEE_LOGS}"
                raise TransientError("join", message, fix) if has_no_raylet else seen.error
            time.sleep(_POLL_SECONDS)
        return seen

    def _diagnose(self, error: HostError, recipe: StartRecipe, began: int) -> HostError:
        logs = self._logs_since(began)
        found = signatures.explain(error, logs)
        had_raylet = any(map(_RAYLET_LOG.fullmatch, logs))
        if (
            found.check == error.check
            and had_raylet
            and not self._observer.processes(self._node).raylets
        ):
            self._silent_deaths += 1
            # That is slow, so it is done once: at the second such death, or the only one.
            if self._silent_deaths == min(2, self._node.cluster.retry.attempts):
                found = signatures.explain(error, self._unrotated_logs(recipe) or logs)
            if found.check == error.check:
                found = CrashError(found.check, found.message, found.fix, found.output)
        warnings = {warning.check: warning for warning in self._launch.warnings}
        likely = next((warnings[name] for name in _SUSPECTS if name in warnings), None)
        found.is_unknown = error.is_unknown and found.check == error.check != "task"
        if likely and found.check == error.check:
            found.fix = f"The likely cause: {likely.message}. {likely.fix}"
        return found

    def _unrotated_logs(self, recipe: StartRecipe) -> dict[str, list[str]]:
        """Starts Ray without log rotation, with which a raylet that aborts loses its last lines."""
        self._node.say("starting Ray without log rotation, to see why it died")
        began = self.stop()
        with contextlib.suppress(HostError):
            self._start(
                replace(recipe, variables={**recipe.variables, "RAY_ROTATION_MAX_BYTES": "0"})
            )
            self._prove()
        logs = self._logs_since(began)
        self.stop()
        return logs

    def _logs_since(self, began: int) -> dict[str, list[str]]:
        logs = read_daemon_logs(self._node.upcoming_shell(), self._launch.temp_dir, began)
        for name, lines in logs.items():
            self._node.log("\n".join(f"{name}: {line}" for line in lines[-40:]))
        return logs
