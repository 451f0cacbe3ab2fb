"""Gathers what the checks need, and runs them. Nothing here changes a host."""

import contextlib
import secrets
from collections.abc import Iterator, Sequence

from sshcluster import quoting
from sshcluster.checks import auth, environment, head_address
from sshcluster.cluster import launch, ownership
from sshcluster.cluster.node import Node
from sshcluster.cluster.session import Session
from sshcluster.config import commands
from sshcluster.config.hosts import is_address, split_address
from sshcluster.errors import HostError
from sshcluster.model import Finding, RetryPolicy, State
from sshcluster.probes import source
from sshcluster.probes.environment import Environment, parse_environment, probe_command
from sshcluster.probes.host import OPEN, REFUSED, is_loopback, reach
from sshcluster.probes.processes import take_snapshot
from sshcluster.remote.conversation import Conversation
from sshcluster.remote.fanout import Deadline
from sshcluster.remote.login_shell import in_login_shell
from sshcluster.remote.shell import Result, Shell

STEP = "pre-flight"


def preflight(
    session: Session, nodes: Sequence[Node], setup_has_run: bool, retry: RetryPolicy | None = None
) -> None:
    """Marks each node ready or failed, and settles the head's address."""
    head = session.head
    session.step(STEP, nodes, lambda node: _examine(session, node, setup_has_run), retry)
    _check_distinct(session, nodes)
    workers = [node for node in nodes if not node.is_head]
    if head.environment:
        for worker in workers:
            if worker.environment:
                session.judge(
                    worker,
                    environment.check_versions(worker.name, worker.environment, head.environment),
                )
                session.judge(
                    worker, auth.check_token(worker.name, worker.environment, head.environment)
                )
    if head in nodes and session.ray_port:
        session.step(STEP, [head], lambda _: _check_network(session, workers, retry), retry)
    for node in nodes:
        if not node.failed and node.report.state is not State.JOINED:
            node.update(state=State.READY)
            node.say("ready")


def read_environment(session: Session, node: Node, setup_has_run: bool) -> None:
    shell = node.runtime.upcoming()
    if shell is None:
        message = "its container is not running yet, so the environment in it was not checked"
        fix = "`sshcluster up` checks it before it stops anything."
        session.note(Finding("environment", "warning", (node.name,), message, fix, STEP))
        return
    found = None
    if rehearsal := commands.rehearsal(node.spec.start, probe_command()):
        found, result = _probe(session, node, shell, rehearsal)
        if not found and (result.status or environment.lacks_ray(result.lines)):
            raise environment.activation_failure(node.spec, result.lines, setup_has_run)
        if not found:
            session.note(environment.not_rehearsed(node.name))
    if not found:
        plain, _ = _probe(session, node, shell, f"{probe_command()} ''")
        node.environment = plain and plain.without_ray()
        return
    node.environment = found
    if node.is_head and session.ray_port is None:
        port = found.flags.get("--port", "")
        if not port.isdecimal() or not int(port):
            raise HostError(
                "head-port", f"--port comes out as {port!r}", "Set that variable on the head."
            )
        session.ray_port = int(port)


def _probe(
    session: Session, node: Node, shell: Shell, command: str
) -> tuple[Environment | None, Result]:
    variables = launch.variables(session.spec, node.spec, _likely_head_address(session))
    script = in_login_shell(
        commands.activated(node.spec, command), {**variables, **node.spec.env}, launch.DEFAULTS
    )
    result = shell.run(script, node.timeouts.probe)
    found = parse_environment(result.lines)
    if found and found.token:
        session.secrets.add(found.token)
    for line in result.lines:
        node.log(f"environment: {found}" if source.ANSWER in line else line)
    return found, result


def _examine(session: Session, node: Node, setup_has_run: bool) -> None:
    node.say("checking")
    assert node.facts is not None
    if (interface := node.spec.interface) and not node.address:
        node.address = next(
            (a for a, name in node.facts.addresses.items() if name == interface), None
        )
        if node.address is None:
            known = ", ".join(dict.fromkeys(node.facts.addresses.values()))
            raise HostError(
                "node-address", f"it has no address on {interface}", f"Its interfaces: {known}."
            )
    read_environment(session, node, setup_has_run)
    if node.environment and node.environment.is_rays:
        session.judge(node, environment.check_ray(node.name, node.environment))
    if (pinned := _pinned_address(node)) is not None:
        session.judge(node, head_address.check_node_address(node.name, pinned, node.facts))


def _pinned_address(node: Node) -> str | None:
    if node.address or not node.environment:
        return node.address
    written = node.environment.flags.get("--node-ip-address")
    resolved = [] if not written or is_address(written) else node.environment.resolved[written]
    return next(iter(resolved), written)


def _check_distinct(session: Session, nodes: Sequence[Node]) -> None:
    seen: dict[tuple[str, str | None], Node] = {}
    for node in nodes:
        assert node.facts is not None
        first = seen.setdefault((node.facts.network, _pinned_address(node)), node)
        if first is not node:
            message = f"it is the same machine as {first.name}"
            session.fail(node, HostError("same-host", message, "List each machine once."))


def _likely_head_address(session: Session) -> str:
    facts = session.head.facts
    found = head_address.candidates(facts, [session.spec.head_name]) if facts else []
    return session.spec.head.address or next(iter(found), session.spec.head_name)


def _check_network(session: Session, workers: Sequence[Node], retry: RetryPolicy | None) -> None:
    head, port = session.head, session.ray_port
    assert head.facts is not None
    assert port is not None
    preferred = [session.spec.head_name]
    for worker in workers:
        assert worker.facts is not None
        if worker.environment and worker.environment.is_rays:
            heads = session.head_addresses(worker) | {_pinned_address(head) or ""}
            session.judge(
                worker,
                head_address.check_worker_target(worker.name, worker.environment, heads, port),
            )
        preferred = [*_written_target(worker), *preferred, *worker.facts.head_addresses]
    pinned = session.head_address or _pinned_address(head)
    addresses = [pinned] if pinned else head_address.candidates(head.facts, preferred)
    workers = [worker for worker in workers if not worker.failed]
    port_is_free = _check_port(session, port)
    if not addresses:
        if workers:
            fix = "Connect it to the workers' network."
            raise HostError("head-address", "it has no address but loopback", fix)
        return
    outcomes: dict[str, dict[str, str]] = {}
    with (
        _stand_in(head, port)
        if port_is_free and workers
        else contextlib.nullcontext("") as greeting
    ):

        def try_head(worker: Node) -> None:
            assert worker.facts is not None
            assert head.facts is not None
            elsewhere = worker.facts.network != head.facts.network
            found = dict.fromkeys(addresses, "that address means this worker itself")
            foreign = [
                a for a in addresses if not (elsewhere and head_address.is_own(a, worker.facts))
            ]
            for (address, _), outcome in reach(
                worker.host, [(a, port) for a in foreign], greeting
            ).items():
                # With nothing listening yet, a refusal is as far as anyone could get.
                unanswered = port_is_free and not greeting and outcome == REFUSED
                found[address] = OPEN if unanswered else outcome
            outcomes[worker.name] = found

        workers = session.step(STEP, workers, try_head, retry)
    open_to = {
        name: {a for a, outcome in found.items() if outcome == OPEN}
        for name, found in outcomes.items()
    }
    session.head_address = chosen = head_address.choose(addresses, open_to)
    if _pinned_address(head) is None:
        head.address = chosen
    for worker in workers:
        if chosen not in open_to[worker.name]:
            finding = head_address.unreachable_head(
                worker.name, chosen, port, outcomes[worker.name][chosen]
            )
            session.judge(worker, [finding])


def _written_target(worker: Node) -> list[str]:
    """The head's address as this worker's command has it, where that is not $RAY_HEAD_IP."""
    if not worker.environment or any("RAY_HEAD_IP" in entry for entry in worker.spec.start):
        return []
    name = split_address(worker.environment.address or "")[0]
    return [a for a in worker.environment.resolved.get(name, ()) if not is_loopback(a)]


def _check_port(session: Session, port: int) -> bool:
    """Whether nothing answers on the head's port. It may be ours, but not anyone else's."""
    head = session.head
    snapshot, ours = session.observe(head)
    mine = snapshot.listeners_of(ours)
    if head.runtime.current() is not head.host:
        snapshot = take_snapshot(head.host, head.timeouts.probe)
    for listener in snapshot.listeners:
        if listener.port == port and listener.inode not in {each.inode for each in mine}:
            holder = next((p for p in snapshot.processes if listener.inode in p.sockets), None)
            who = str(holder) if holder else f"a process of the user with id {listener.uid}"
            fix = "Stop that, or choose another port with --port and --address."
            if holder and (cluster := holder.env.get(ownership.CLUSTER_VARIABLE)):
                who = f"the cluster {cluster.rpartition('@')[0]!r}"
                fix = (
                    "Take that down (`down -n NAME`), "
                    "or choose another port with --port and --address."
                )
            raise HostError("head-port", f"port {port} is held by {who}", fix)
    # A frozen GCS stops answering once its backlog is full, but that is ours to mend.
    return not any(listener.port == port for listener in mine)


@contextlib.contextmanager
def _stand_in(head: Node, port: int) -> Iterator[str]:
    """Listen on the head's port for a moment. Yields its greeting, or "" if it cannot."""
    shell, found = head.runtime.upcoming(), head.environment
    if shell is None or found is None:
        yield ""
        return
    greeting = secrets.token_hex(8)
    libraries = {k: v for k, v in found.variables.items() if k == "LD_LIBRARY_PATH"}
    script = source.python("listen.py", quoting.quote(found.python), quoting.join([greeting, port]))
    said: list[str] = []
    listener = Conversation(shell, quoting.exports(libraries) + script, said.append)
    with contextlib.closing(listener):
        deadline = Deadline(head.timeouts.probe)
        while "listening" not in said and not deadline.passed and not listener.ended.wait(0.01):
            pass
        yield greeting if "listening" in said else ""
        if not listener.ended.is_set():
            listener.send("done")
            listener.ended.wait(head.timeouts.silence)
