"""One node's attempt: stop, start, prove. This is the unit that is retried."""

import contextlib
import re
from collections.abc import Callable, Mapping
from concurrent.futures import wait

from sshcluster import threads
from sshcluster.checks import host, signatures
from sshcluster.cluster import launch
from sshcluster.cluster.join import SEE_LOGS, prove
from sshcluster.cluster.node import Node
from sshcluster.cluster.session import Session
from sshcluster.cluster.stop import stop_ray
from sshcluster.config import commands
from sshcluster.errors import (
    CrashError,
    HostError,
    LinkLostError,
    TransientError,
    UnreachableError,
    containing_bugs,
)
from sshcluster.model import State
from sshcluster.observe import ownership
from sshcluster.probes import source
from sshcluster.probes.session_files import mark_script
from sshcluster.remote.shell import Shell, clean_lines

_LOOK_SECONDS = 2.5
_DAEMONS = ("gcs_server", "raylet")
# Later raylets of one session get a number.
_RAYLET_LOG = re.compile(r"raylet(\.\d+)?\.out")


def start_workers(session: Session, workers: list[Node]) -> None:
    session.step("start", workers, lambda node: attempt(session, node))
    clear_failed(session, workers)


def clear_failed(session: Session, nodes: list[Node]) -> None:
    """A half-joined node would be handed tasks that never finish."""

    def clear(node: Node) -> None:
        with contextlib.suppress(HostError), containing_bugs():
            stop_ray(session, node, head_stays=not node.is_head)
        node.update(state=State.FAILED)

    threads.each([node for node in nodes if node.report.state is State.FAILED], clear)


def attempt(session: Session, node: Node, on_started: Callable[[], object] = bool) -> None:
    if node.is_head:
        session.drop_prover()
    # Whatever the last attempt left, known or not, goes first.
    began = stop_ray(session, node, head_stays=not node.is_head).now
    node.runtime.switch()
    shell = node.runtime.upcoming()
    assert shell is not None
    output: list[str] = []
    try:
        node.say("starting Ray")
        node.update(state=State.UNKNOWN)
        output = _start_under_watch(session, node, shell, {})
        on_started()
        call = commands.start_call(node.spec.start)
        prove(session, node, may_be_starting=call is None or call.command.background)
        folders = ownership.sessions(session.raylets(node))
        shell.ask(mark_script(folders, session.spec.identity), node.timeouts.probe)
        if node.subject:
            session.check(node, host.check_joined_gpus(node.subject, node.report.gpus or 0))
    except (LinkLostError, UnreachableError):
        raise
    except TransientError as error:
        error.output = error.output or tuple(output[-4:])
        raise _diagnose(session, node, shell, error, ray_logs(node, shell, began)) from error


def _diagnose(
    session: Session, node: Node, shell: Shell, error: HostError, logs: Mapping[str, list[str]]
) -> HostError:
    found = signatures.explain(error, logs)
    had_raylet = any(map(_RAYLET_LOG.fullmatch, logs))
    if found.check != error.check or not had_raylet or session.raylets(node):
        return found
    node.silent_deaths += 1
    # Once: the second time, or the first where there will be no second.
    if node.silent_deaths == min(2, session.spec.retry.attempts):
        found = signatures.explain(error, _unrotated_logs(session, node, shell) or logs)
    if found.check != error.check:
        return found
    return CrashError(found.check, found.message, found.fix, found.output)


def _unrotated_logs(session: Session, node: Node, shell: Shell) -> dict[str, list[str]]:
    """A raylet whose logs rotate loses its last words when it aborts, so it is started again."""
    node.say("starting Ray without log rotation, to see why it died")
    began = stop_ray(session, node, head_stays=not node.is_head).now
    node.update(state=State.UNKNOWN)
    with contextlib.suppress(HostError):
        _start_under_watch(session, node, shell, {"RAY_ROTATION_MAX_BYTES": "0"})
        prove(session, node)
    logs = ray_logs(node, shell, began)
    stop_ray(session, node, head_stays=not node.is_head)
    return logs


def _start_under_watch(
    session: Session, node: Node, shell: Shell, more: dict[str, str]
) -> list[str]:
    """`ray start` waits for half a minute or more for a daemon that has died."""
    starting = threads.background(lambda: _run_start_commands(session, node, shell, more))
    trouble, seen = None, set[str]()
    while not wait([starting], _LOOK_SECONDS).done:
        with contextlib.suppress(HostError):  # the start command's own end will say why
            snapshot, ours = session.observe(node)
            pids = {process.pid for process in ours}
            seen |= {p.name for p in ours} | {n for n, parent in snapshot.zombies if parent in pids}
            awake = {process.name for process in ours if not process.frozen}
            before, trouble = trouble, next((n for n in _DAEMONS if n in seen - awake), None)
            if trouble and trouble == before:
                stop_ray(session, node, head_stays=False)
                wait([starting])
                break
    else:
        return starting.result()
    node.update(state=State.UNKNOWN)
    said = [line for line in getattr(starting.exception(), "output", ()) if "Killed" not in line]
    raise TransientError("start", f"its {trouble} died or froze as it started", SEE_LOGS, said)


def _run_start_commands(
    session: Session, node: Node, shell: Shell, more: dict[str, str]
) -> list[str]:
    variables = (
        launch.variables(session.spec, node.spec, session.head_address)
        | node.added_variables
        | more
    )
    tag = f"{ownership.START_TAG} {node.name} {session.spec.identity}"
    output: list[str] = []
    for command in commands.start_commands(node.spec, node.added_flags):
        result = node.run_entry(
            shell, command, node.timeouts.start, variables, launch.DEFAULTS, tag
        )
        output = result.lines
        if result.status:
            fix = f"Run {node.spec.role}_start_ray_commands by hand on the host to see more."
            raise TransientError(
                "start", f"a start command exited with {result.status}", fix, output[-40:]
            )
    return output


def ray_logs(node: Node, shell: Shell, since: int) -> dict[str, list[str]]:
    answer = shell.ask(source.bash("ray_logs.sh", since - 1, node.temp_dir), node.timeouts.probe)
    logs = {name: clean_lines(text.encode()) for name, text in source.records(answer.output)}
    for name, lines in logs.items():
        node.log("\n".join(f"{name}: {line}" for line in lines[-40:]))
    return logs
