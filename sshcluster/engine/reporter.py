"""One command's hold on a cluster: its nodes, its findings, and steps that run on many nodes."""

import contextlib
import threading
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from typing import Any, TypeVar

from sshcluster import quoting, threads
from sshcluster.checks.head_address import candidates
from sshcluster.cluster.node import Node
from sshcluster.errors import (
    AbortError,
    BugError,
    CancelledError,
    HostError,
    LinkLostError,
    TransientError,
    UnreachableError,
    containing_bugs,
)
from sshcluster.events import Event, Operator
from sshcluster.model import (
    ClusterSpec,
    Finding,
    NodeSpec,
    Outcome,
    Report,
    RetryPolicy,
    State,
    fold,
)
from sshcluster.observe import ownership
from sshcluster.probes.host import is_loopback, read_host
from sshcluster.probes.processes import Process, Snapshot
from sshcluster.probes.prover import NoAnswerError, Prover
from sshcluster.probes.source import ANSWER
from sshcluster.remote.connector import Connector
from sshcluster.remote.link import Link
from sshcluster.remote.retry import with_retries

T = TypeVar("T")
Mark = tuple[int, dict[Node, tuple[bool, State]]]
Connect = Callable[[NodeSpec], Link]

ONCE = RetryPolicy(attempts=1)


def sound(nodes: Iterable[Node]) -> list[Node]:
    return [node for node in nodes if not node.failed]


class Session:
    def __init__(
        self, spec: ClusterSpec, operator: Operator, connect: Connect | None = None
    ) -> None:
        """`connect` takes the place of SSH."""
        self._connect = connect
        self._side_nodes: dict[str, Node] = {}
        self.spec = spec
        self.operator = operator
        self.ray_port = spec.ray_port
        self.head_address: str | None = None
        self.secrets: set[str] = set()
        self.cleanup = contextlib.ExitStack()
        self._connector = Connector(spec.ssh, spec.timeouts, operator.ask_secret)
        self._findings = list(spec.warnings)
        self._details: dict[str, Any] = {}
        self._prover: Prover | None = None
        self._prover_lock = threading.Lock()
        self._optional: set[Node] = set()
        self._closed = False
        self.nodes: list[Node] = []
        self.listed = [self.add_node(node) for node in spec.nodes]
        self.head, *self.workers = self.listed

    def add_node(self, spec: NodeSpec, connect: Callable[[], Link] | None = None) -> Node:
        self.nodes.append(self._make_node(spec, connect))
        return self.nodes[-1]

    def side_node(self, spec: NodeSpec) -> Node:
        """A host that we use, and that runs no Ray."""
        return self._side_nodes.setdefault(spec.name, self._make_node(spec, None))

    def _make_node(self, spec: NodeSpec, connect: Callable[[], Link] | None) -> Node:
        through = None if spec.role == "head" else self.spec.head.login
        by_ssh = partial(self._connector.connect, spec.login, through)
        usual = partial(self._connect, spec) if self._connect else by_ssh
        return Node(spec, self.spec, connect or usual, self._emit)

    def conclude(self, command: Callable[["Session"], Outcome]) -> Report:
        """Run a command to its report, however it ends."""
        outcome = Outcome.FAILED
        try:
            with contextlib.suppress(AbortError):
                outcome = command(self)
        except KeyboardInterrupt:
            outcome = Outcome.INTERRUPTED
        except HostError as error:  # between two steps, where no host is known
            self.note(replace(error.finding("", ""), hosts=()))
        finally:
            # Closing wakes the threads, which would record failures that we caused ourselves.
            report = self.report(outcome)
            self._closed = True
            with contextlib.suppress(TimeoutError, KeyboardInterrupt):
                threads.within(1.5, self._close)
        return report

    def report(self, outcome: Outcome) -> Report:
        nodes = tuple(node.report for node in self.nodes)
        return Report(outcome, self.spec.name, self.ray_port, nodes, self.findings, **self._details)

    def start_afresh(self) -> None:
        """Forget what was seen, and keep the connections."""
        self._findings, self._details = list(self.spec.warnings), {}
        for node in set(self.nodes) - set(self.listed):
            node.host.close()
        self.nodes, self.workers = list(self.listed), self.listed[1:]
        for node in self.nodes:
            node.forget()

    def mark(self) -> Mark:
        return len(self._findings), {node: (node.failed, node.report.state) for node in self.nodes}

    def findings_since(self, mark: Mark) -> list[Finding]:
        return self._findings[mark[0] :]

    def rewind(self, mark: Mark, nodes: Iterable[Node]) -> None:
        """Take back what was concluded since the mark, before the work is done again."""
        del self._findings[mark[0] :]
        for node in nodes:
            node.failed, state = mark[1][node]
            node.update(state=state)

    def focus(self, hosts: Sequence[str]) -> None:
        """Leave out every worker but these."""
        self.workers = [node for node in self.workers if node.name in hosts]
        self.nodes = [self.head, *self.workers]

    def only(self, hosts: Sequence[str]) -> list[Node]:
        """Report on these nodes alone, and return them."""
        self.nodes = [node for node in self.listed if node.name in hosts]
        return self.nodes

    @property
    def findings(self) -> tuple[Finding, ...]:
        """Threads finish in any order; the report follows the file's."""
        rank = {node.name: index for index, node in enumerate(self.nodes)}
        by_host = sorted(self._findings, key=lambda f: rank.get("".join(f.hosts[:1]), len(rank)))
        return fold(by_host)

    def _close(self) -> None:
        self.drop_prover()
        self.cleanup.close()
        for node in {*self.listed, *self.nodes, *self._side_nodes.values()}:
            node.host.close()
        self._connector.close()

    def _hide(self, text: str) -> str:
        for secret in tuple(self.secrets):
            text = text.replace(secret, "***")
        return quoting.without_tokens(text)

    def _emit(self, event: Event) -> None:
        if self._closed:
            raise CancelledError
        self.operator.emit(replace(event, text=self._hide(event.text)))

    def describe(self, **details: Any) -> None:
        """Add fields to the report."""
        self._details |= details

    def note(self, finding: Finding) -> None:
        # A probe that was cut off may have answered, with a token that we have not learnt yet.
        hidden = tuple(self._hide(line) for line in finding.output if ANSWER not in line)
        self._findings.append(replace(finding, message=self._hide(finding.message), output=hidden))

    def check(self, node: Node, findings: Iterable[Finding]) -> None:
        """Record the findings of checks, less those that the user has waived."""
        for finding in findings:
            if finding.check in self.spec.waived | node.spec.waived:
                node.log(f"waived: {finding.message}")
            else:
                self._judge(node, finding)

    def _judge(self, node: Node, finding: Finding) -> None:
        severity = "warning" if node in self._optional else finding.severity
        self.note(replace(finding, step=node.report.step, severity=severity))
        if finding.severity == "error":
            node.failed = True
            node.update(state=State.FAILED)
            node.say(f"failed: {finding.message}")

    @contextlib.contextmanager
    def optional(self, nodes: Iterable[Node]) -> Iterator[None]:
        """The cluster does not need these nodes: each gets one try, and a failure only warns."""
        self._optional = set(nodes)
        try:
            yield
        finally:
            self._optional = set()

    def fail(self, node: Node, error: HostError) -> None:
        self._judge(node, error.finding(node.name, node.report.step))
        if node.facts is None or isinstance(
            error, UnreachableError | LinkLostError | NoAnswerError | BugError
        ):
            node.update(state=State.UNKNOWN)

    def step(
        self,
        name: str,
        nodes: Iterable[Node],
        work: Callable[[Node], object],
        retry: RetryPolicy | None = None,
    ) -> list[Node]:
        """Do one step on these nodes at once, each retried alone. Returns those that passed."""
        nodes, passed = list(nodes), set()

        def run(node: Node) -> None:
            def again(error: TransientError, pause: float) -> None:
                for line in (line for line in error.output if ANSWER not in line):
                    node.log(line)
                node.say(f"{error.message}; trying again in {pause:.0f} s")
                node.update(attempts=node.report.attempts + 1)

            node.update(step=name, attempts=max(1, node.report.attempts))
            try:
                policy = ONCE if node in self._optional else retry or self.spec.retry
                with containing_bugs():
                    with_retries(policy, lambda: work(node), again)
            except HostError as error:
                self.fail(node, error)
            else:
                passed.add(node)

        threads.each(nodes, run)
        return [node for node in nodes if node in passed]

    def on_head(self, step: str, work: Callable[[], T], retry: RetryPolicy | None = None) -> T:
        return self.on_node(self.head, step, work, retry)

    def on_node(
        self, node: Node, step: str, work: Callable[[], T], retry: RetryPolicy | None = None
    ) -> T:
        """A step without which nothing can go on."""
        results: list[T] = []
        if not self.step(step, [node], lambda _: results.append(work()), retry):
            raise AbortError
        return results[-1]

    @contextlib.contextmanager
    def tolerating(self, node: Node) -> Iterator[None]:
        """For extras, such as our notes on a node: a full home must not cost the cluster."""
        try:
            with containing_bugs():
                yield
        except HostError as error:
            self.note(replace(error.finding(node.name, node.report.step), severity="warning"))

    def connect(self, nodes: Iterable[Node], retry: RetryPolicy | None = None) -> list[Node]:
        return self.step("connect", nodes, self.greet, retry)

    def greet(self, node: Node) -> None:
        if node.facts is None:
            node.say("connecting")
            facts = read_host(node.host, self.spec.head_name, node.timeouts.probe)
            if facts.system != "Linux":
                raise HostError("system", f"it runs {facts.system}", "Nodes have to run Linux.")
            node.facts = facts
        node.update(state=State.UNTOUCHED)

    @property
    def likely_head_address(self) -> str:
        """For commands that run before pre-flight has chosen one."""
        found = candidates(self.head.facts, [self.spec.head_name]) if self.head.facts else []
        return self.head_address or self.spec.head.address or next(iter(found), self.spec.head_name)

    def head_addresses(self, node: Node) -> set[str]:
        """Everything that means the head, and only the head, when this node says it."""
        here, head = node.facts, self.head.facts
        assert here is not None
        names = {self.spec.head_name, self.spec.head.login.host, self.spec.head.address or ""}
        found = {*names, *here.head_addresses, *(head.addresses if head else ())}
        if head and head.network == here.network:
            return found | {"127.0.0.1", "127.0.1.1", "localhost"}
        return {a for a in found if a and a not in here.addresses and not is_loopback(a)}

    def claim(self, node: Node) -> ownership.Claim:
        return ownership.Claim(
            self.spec.identity,
            node.name,
            frozenset(other.name for other in self.spec.nodes) - {node.name},
            frozenset(self.head_addresses(node)),
            self.ray_port,
            node.is_head,
        )

    def observe(self, node: Node) -> tuple[Snapshot, list[Process]]:
        """The node's process table, and this cluster's part of it."""
        snapshot = node.snapshot()
        return snapshot, ownership.owned(snapshot, self.claim(node))

    def processes(self, node: Node) -> list[Process]:
        return self.observe(node)[1]

    def raylets(self, node: Node) -> list[Process]:
        return ownership.raylets(self.processes(node))

    def prover(self) -> Prover:
        with self._prover_lock:
            if self._prover is None or self._prover.ended:
                raylet, shell = self.working_raylet(), self.head.runtime.current()
                if not (shell and raylet):
                    message = "Ray on the head is not running, or is frozen"
                    raise NoAnswerError("ray", message, "`sshcluster up` restarts the cluster.")
                self._prover = Prover(shell, raylet, self.spec.timeouts.join, self._is_ray_gone)
            return self._prover

    def working_raylet(self) -> Process | None:
        """The head's, if its GCS runs too."""
        running = [process for process in self.processes(self.head) if not process.frozen]
        has_gcs = any(process.name == "gcs_server" for process in running)
        return next(iter(ownership.raylets(running)), None) if has_gcs else None

    def _is_ray_gone(self) -> bool:
        with contextlib.suppress(HostError):
            return self.working_raylet() is None
        return False

    def drop_prover(self) -> None:
        prover, self._prover = self._prover, None
        if prover:
            prover.close()
