"""`exec` and `attach`: a user's command or terminal on nodes. Nothing here is ever tried twice."""

import contextlib
import threading
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Protocol

from sshcluster import quoting, threads
from sshcluster.commands.activation import activation, not_activated
from sshcluster.commands.context import Run
from sshcluster.engine.node import Node
from sshcluster.engine.parallel import ONCE, on_each
from sshcluster.errors import HostError
from sshcluster.model import State
from sshcluster.remote.command import NotBegunError, StreamedCommand
from sshcluster.remote.tunnel import Tunnel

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
class Where:
    on_host: bool = False
    multiplexer: str | None = None  # tmux or screen
    ports: Sequence[int] = ()  # to forward meanwhile


def execute(
    run: Run, nodes: Sequence[Node], text: str, where: Where, streams: Streams
) -> dict[str, int]:
    """The exit code on each host where the command was seen to end."""
    script = f"exec bash -c {quoting.quote(text)}"
    if name := where.multiplexer:
        inner = quoting.quote(f"({script}); interactive")
        script = f'needs {name}; {_DETACH[name]} bash "$(staged {inner})"'

    def command(node: Node) -> StreamedCommand:
        way = activation(run.head, node, where.on_host)
        forward(run, node, where.ports)
        return StreamedCommand(way.shell, script, way.script)

    return run_on_each(nodes, command, streams)


def run_on_each(
    nodes: Sequence[Node], make: Callable[[Node], StreamedCommand], streams: Streams
) -> dict[str, int]:
    """The first Ctrl-C goes to the commands, which decide when to end. The second ends them."""
    running: dict[Node, StreamedCommand] = {}
    codes: dict[str, int] = {}
    ended: set[Node] = set()
    interrupted = threading.Event()

    def run_one(node: Node) -> None:
        out, err = (partial(streams.write, node.name, is_error) for is_error in (False, True))
        try:
            command = running[node] = make(node)
            if not interrupted.is_set():
                codes[node.name] = command.run(out, err, streams.stdin())
        except NotBegunError as error:
            raise not_activated(error.output) from error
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


def terminal_command(run: Run, node: Node, where: Where, is_new: bool) -> list[str]:
    """What to run on the operator's own terminal. It works for as long as the session lasts."""
    script = "interactive"
    if name := where.multiplexer:
        rejoin = "" if is_new else _ATTACH[name]
        script = f'needs {name}; {rejoin} {_NEW[name]} bash "$(staged interactive)"'
    way = activation(run.head, node, where.on_host)
    result = way.shell.run(
        f"{way.script} && echo && staged {quoting.quote(script)}", 3 * node.timeouts.probe
    )
    if result.status:
        raise not_activated(result.lines)
    forward(run, node, where.ports)
    return way.shell.link().terminal(f"exec bash {quoting.quote(result.lines[-1])}")
