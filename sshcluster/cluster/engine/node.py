"""Who a host is, how to reach it, and how to tell of it. It knows nothing of the host's Ray."""

import contextlib
from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from typing import Any

from sshcluster.base.errors import HostError, as_host_error
from sshcluster.base.events import Measured, Output, Progress, Warned
from sshcluster.base.model import ClusterSpec, Finding, NodeSpec, State
from sshcluster.base.script_output import ANSWER
from sshcluster.cluster.engine.reporter import Reporter
from sshcluster.cluster.facts.host import HostFacts, read_host
from sshcluster.remote.container import ContainerRuntime
from sshcluster.remote.link import Link
from sshcluster.remote.runtime import Runtime
from sshcluster.remote.shell import Shell

_FEW_HOSTS = 32


class Node:
    def __init__(
        self, spec: NodeSpec, cluster: ClusterSpec, connect: Callable[[], Link], reporter: Reporter
    ) -> None:
        self.spec = spec
        self.cluster = cluster
        self.reporter = reporter
        self.name = spec.name
        self.is_head = spec.role == "head"
        self.timeouts = cluster.timeouts
        self.waived = cluster.waived | spec.waived
        self.host = Shell(connect, self.timeouts.silence, self.timeouts.probe)
        self.runtime = Runtime(self.host)
        if container := spec.container:
            self.runtime = ContainerRuntime(self.host, container, cluster.identity, self.timeouts)
        self._facts: HostFacts | None = None
        self._step = ""

    def connect(self, shells: int = 0) -> HostFacts:
        """`shells` is how many the command is going to need here."""
        if self._facts is None:
            self.say("connecting")
            # Opening shells early saves little in a large cluster, and would use up
            # the SSH sessions that a container needs.
            if len(self.cluster.workers) < _FEW_HOSTS and not self.spec.container:
                self.host.open_ahead(shells)
            facts = read_host(self.host, self.cluster.head_name)
            if facts.system != "Linux":
                raise HostError("system", f"it runs {facts.system}", "Nodes have to run Linux.")
            self._facts = facts
        self.record(state=State.UNTOUCHED)
        return self._facts

    @property
    def facts(self) -> HostFacts:
        return self._facts or self.connect()

    @property
    def is_reached(self) -> bool:
        return self._facts is not None

    def ray_shell(self) -> Shell:
        """Where Ray runs now."""
        if shell := self.runtime.current():
            return shell
        raise HostError("container", "its container is not running", "`sshcluster up` starts it.")

    def upcoming_shell(self) -> Shell:
        """Where Ray will be started."""
        return self.runtime.upcoming() or self.ray_shell()

    def say(self, text: str) -> None:
        self.reporter.emit(Progress(self.name, text))

    def show_progress(self, text: str) -> None:
        self.reporter.emit(Measured(self.name, text))

    def log(self, text: str) -> None:
        self.reporter.emit(Output(self.name, text))

    def record(self, **fields: Any) -> None:
        """Set fields of this node's row in the report."""
        self.reporter.record(self.name, **fields)

    def begin(self, step: str) -> None:
        self._step = step
        self.record(step=step)
        self.reporter.count_attempt(self.name, is_retry=False)

    def retry(self, error: HostError, pause: float = 0) -> None:
        for line in (line for line in error.output if ANSWER not in line):
            self.log(line)
        self.say(f"{error.message}; trying again in {pause:.0f} s")
        self.reporter.count_attempt(self.name, is_retry=True)

    def warn(self, check: str, message: str, fix: str) -> None:
        self.check([Finding(check, "warning", (self.name,), message, fix)])

    def check(self, findings: Iterable[Finding], is_optional: bool = False) -> list[Finding]:
        """Record the findings of checks, and return those that the user has not waived."""
        kept = []
        for finding in findings:
            if finding.check in self.waived:
                self.log(f"waived: {finding.message}")
            else:
                kept.append(replace(finding, severity="warning") if is_optional else finding)
                self._note(kept[-1])
        return kept

    def fail(self, error: HostError, is_optional: bool = False) -> None:
        finding = error.finding(self.name, self._step)
        self.reporter.note(replace(finding, severity="warning") if is_optional else finding)
        is_unknown = error.is_unknown or not self.is_reached
        self.record(state=State.UNKNOWN if is_unknown else State.FAILED)
        self.say(f"failed: {error.message}")

    @contextlib.contextmanager
    def tolerating(self) -> Iterator[None]:
        """Turns a failure into a warning, for work that the cluster can do without."""
        try:
            with as_host_error():
                yield
        except HostError as error:
            self._note(replace(error.finding(self.name, ""), severity="warning"))

    def _note(self, finding: Finding) -> None:
        self.reporter.note(replace(finding, step=self._step))
        if finding.severity == "error":
            self.record(state=State.FAILED)
            self.say(f"failed: {finding.message}")
        else:
            self.reporter.emit(Warned(self.name, f"warning: {finding.message}"))
