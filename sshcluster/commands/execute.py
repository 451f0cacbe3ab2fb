"""`exec` and `attach`: a user's command or terminal on nodes. Nothing here is ever tried twice."""

import contextlib
import threading
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import Protocol

from sshcluster.base import quoting, threads
from sshcluster.base.amounts import size
from sshcluster.base.errors import HostError
from sshcluster.base.model import ExecResult, State
from sshcluster.base.scripts import Scripts
from sshcluster.cluster.engine.node import Node
from sshcluster.cluster.engine.parallel import ONCE, on_each
from sshcluster.cluster.observe.rehearse import likely_address
from sshcluster.cluster.run import Run
from sshcluster.config import commands
from sshcluster.config.ray_variables import CLUSTER_VARIABLE, ray_variables
from sshcluster.config.rehearsal import rehearsal
from sshcluster.features.jobs.privacy import keep_private
from sshcluster.features.jobs.project import variables
from sshcluster.remote.command import NotBegunError, StreamedCommand
from sshcluster.remote.login_shell import in_login_shell
from sshcluster.remote.shell import Shell
from sshcluster.remote.tunnel import Tunnel

_SCRIPTS = Scripts(__file__)
MAX_GATHERED = 50_000_000  # from all hosts together; as JSON it takes five times that
_DETACH = {"tmux": "tmux new-session -d", "screen": "screen -L -dm"}
_ATTACH = {
    "tmux": "tmux attach 2>/dev/null ||",
    "screen": "screen -ls | grep -q tached && exec screen -xRR;",
}
_NEW = {"tmux": "tmux new-session", "screen": "screen -L"}


class Streams(Protocol):
    def stdin(self) -> Iterable[bytes]: ...

    def write(self, host: str, is_error: bool, data: bytes) -> None: ...


@dataclass(frozen=True)
class Placement:
    on_host: bool = False
    multiplexer: str | None = None  # tmux or screen
    ports: Sequence[int] = ()  # to forward meanwhile
    variables: Mapping[str, str] = field(default_factory=dict, repr=False)


class Gathered:
    """Streams that keep all output, up to a limit, and give no input."""

    def __init__(self) -> None:
        self.held: dict[tuple[str, bool], bytearray] = defaultdict(bytearray)
        self._length = 0

    def stdin(self) -> Iterable[bytes]:
        return ()

    def write(self, host: str, is_error: bool, data: bytes) -> None:
        self._length += len(data)
        if self._length > MAX_GATHERED:
            message = (
                f"the command was cut off: --json and --fold hold {size(MAX_GATHERED)} of output"
            )
            fix = "Leave those out to stream it. On many hosts, `exec` also needs --stream."
            raise HostError("output", message, fix)
        self.held[host, is_error] += data

    def result(self, host: str, exit_code: int | None) -> ExecResult:
        out, err = (self.held[host, each].decode(errors="replace") for each in (False, True))
        return ExecResult(host, exit_code, out, err)


def activation(head: Node, node: Node, on_host: bool) -> tuple[Shell, str]:
    """The shell and a script that take on the container and environment of the start commands.

    `on_host` asks for a plain login shell: no container, and no activation.
    """
    dump = _SCRIPTS.text("dump_environment.sh")
    probe = quoting.armoured(dump + _SCRIPTS.text("tell_environment.sh"))
    rays = ray_variables(node.cluster, node.spec, likely_address(head))
    tries = [probe]
    if not on_host:
        tries = [*filter(None, [rehearsal(node.spec.start, probe)]), probe]
        tries = [commands.activated(node.spec, each) for each in tries]
    logins = [in_login_shell(each, rays | dict(node.spec.env)) for each in tries]
    marker = "" if on_host else f"{CLUSTER_VARIABLE}={node.cluster.identity}"
    enter = quoting.join(["enter", node.timeouts.probe, marker or "-", *logins])
    script = "".join([dump, _SCRIPTS.text("terminal.sh"), _SCRIPTS.text("enter.sh"), enter])
    return node.host if on_host else node.ray_shell(), script


def _not_activated(output: list[str]) -> HostError:
    fix = "Repair it with `exec --run-env host`, which activates nothing."
    return HostError("environment", "the environment does not activate", fix, output[-6:])


def execute(
    run: Run, names: Sequence[str], text: str, place: Placement, streams: Streams
) -> dict[str, int]:
    if place.variables:
        on_each([run.head], "exec", lambda _: keep_private(run), optional=[run.head])
    command = partial(_user_command, run, text=text, place=place)
    return run_on_each(run.source.only(names), command, streams)


def _user_command(run: Run, node: Node, text: str, place: Placement) -> StreamedCommand:
    script = f"exec bash -c {quoting.quote(text)}"
    if place.variables:
        script = variables.setting_script(place.variables) + script
    if name := place.multiplexer:
        inner = quoting.quote(f"({script}); interactive")
        script = f'needs {name}; {_DETACH[name]} bash "$(staged {inner})"'
    shell, activate = activation(run.head, node, place.on_host)
    forward(run, node, place.ports)
    return StreamedCommand(shell, script, activate)


def run_with_streams(command: StreamedCommand, host: str, streams: Streams) -> int:
    out, err = (partial(streams.write, host, is_error) for is_error in (False, True))
    try:
        return command.run(out, err, streams.stdin())
    except NotBegunError as error:
        raise _not_activated(error.output) from error


def run_on_each(
    nodes: Sequence[Node], make: Callable[[Node], StreamedCommand], streams: Streams
) -> dict[str, int]:
    """The exit code on each host where the command was seen to end.

    The first Ctrl-C goes to the commands, which decide when to end. The second ends them.
    """
    running: dict[Node, StreamedCommand] = {}
    codes: dict[str, int] = {}
    ended: set[Node] = set()
    interrupted = threading.Event()

    def run_one(node: Node) -> None:
        try:
            command = running[node] = make(node)
            if not interrupted.is_set():
                codes[node.name] = run_with_streams(command, node.name, streams)
        finally:
            ended.add(node)
        node.record(state=State.UNTOUCHED)

    def signal(name: str) -> bool:
        with contextlib.suppress(TimeoutError, HostError):
            begun = list(running.values())
            threads.within(1.2, lambda: threads.each(begun, lambda command: command.signal(name)))
            return True
        return False

    finished = threads.background(lambda: on_each(nodes, "exec", run_one, ONCE))
    try:
        finished.result()
    except KeyboardInterrupt:
        interrupted.set()
        all_begun = all(n in ended or (n in running and running[n].is_begun) for n in nodes)
        if not (signal("INT") and all_begun):
            raise
        try:
            finished.result()
        except KeyboardInterrupt:
            signal("KILL")
            raise
    return codes


def forward(run: Run, node: Node, ports: Sequence[int]) -> None:
    for port in ports:
        run.cleanup.callback(Tunnel(node.host, port, ("localhost", port)).close)


def terminal_command(run: Run, node: Node, place: Placement, is_new: bool) -> list[str]:
    """What to run on the operator's own terminal. It works for as long as the session lasts."""
    script = "interactive"
    if name := place.multiplexer:
        rejoin = "" if is_new else _ATTACH[name]
        script = f'needs {name}; {rejoin} {_NEW[name]} bash "$(staged interactive)"'
    command = stage_terminal(run, node, script, place.on_host)
    forward(run, node, place.ports)
    return command


def stage_terminal(run: Run, node: Node, script: str, on_host: bool = False) -> list[str]:
    shell, activate = activation(run.head, node, on_host)
    staging = f"{activate} && echo && staged {quoting.quote(script)}"
    result = shell.run(staging, 3 * node.timeouts.probe)
    if result.status:
        raise _not_activated(result.lines)
    return shell.link().terminal(f"exec bash {quoting.quote(result.lines[-1])}")
