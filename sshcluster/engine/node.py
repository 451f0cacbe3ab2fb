"""One host for the length of one command: its shells, and what we have seen of it so far."""

import time
from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Any

from sshcluster import quoting
from sshcluster.checks.subject import Subject
from sshcluster.events import Event, Output, Progress
from sshcluster.model import ClusterSpec, NodeReport, NodeSpec, State
from sshcluster.probes.host import HostFacts
from sshcluster.probes.processes import Process, Snapshot, take_snapshot
from sshcluster.probes.ray_environment import Environment
from sshcluster.remote.container import ContainerRuntime
from sshcluster.remote.link import Link
from sshcluster.remote.login_shell import in_login_shell
from sshcluster.remote.runtime import Runtime
from sshcluster.remote.shell import Result, Shell


class Node:
    def __init__(
        self,
        spec: NodeSpec,
        cluster: ClusterSpec,
        connect: Callable[[], Link],
        emit: Callable[[Event], None],
    ) -> None:
        self.spec = spec
        self.name = spec.name
        self.is_head = spec.role == "head"
        self.timeouts = cluster.timeouts
        self.host = Shell(connect, cluster.timeouts.silence)
        self.runtime = (
            ContainerRuntime(self.host, spec.container, cluster.identity, cluster.timeouts)
            if spec.container
            else Runtime(self.host)
        )
        host = cluster.head_name if self.is_head else spec.login.host
        self.report = NodeReport(host, spec.name, spec.role)
        self.facts: HostFacts | None = None
        self.environment: Environment | None = None
        self.address = spec.address  # for --node-ip-address
        self.added: dict[str, str] = {}  # the other flags and variables that we add to its start
        self.temp_dir = ""
        self.raylet: Process | None = None  # the one that Ray was last seen to list
        self.own_ports: set[int] = set()  # of this cluster's running Ray
        self.taken_ports: set[int] = set()  # by anyone
        self.ray_threads = self.other_threads = 0
        self.silent_deaths = 0
        self.failed = False
        self._emit = emit
        self._began = time.monotonic()

    @property
    def is_joined(self) -> bool:
        return self.report.state is State.JOINED

    @property
    def added_flags(self) -> dict[str, str]:
        address = {"--node-ip-address": self.address} if self.address else {}
        return {
            name: value for name, value in self.added.items() if name.startswith("--")
        } | address

    @property
    def added_variables(self) -> dict[str, str]:
        return {name: value for name, value in self.added.items() if not name.startswith("--")}

    @property
    def pinned_address(self) -> str | None:
        """The address that Ray is told to use here, by us or by the start command."""
        if self.address or not self.environment:
            return self.address
        written = self.environment.flags.get("--node-ip-address")
        return next(iter(self.environment.resolved.get(written or "", ())), written)

    @property
    def subject(self) -> Subject | None:
        if not (self.facts and self.environment):
            return None
        return Subject(
            self.name,
            self.is_head,
            self.facts,
            self.environment,
            self.added_flags,
            self.spec.resources,
            self.ray_threads,
            self.other_threads,
            self.spec.container.engine if self.spec.container else None,
        )

    def forget(self) -> None:
        self.report = NodeReport(self.report.host, self.name, self.spec.role)
        self.failed, self._began = False, time.monotonic()

    def update(self, **changes: Any) -> None:
        self.report = replace(
            self.report, seconds=round(time.monotonic() - self._began, 1), **changes
        )

    def say(self, text: str) -> None:
        self._emit(Progress(self.name, text))

    def log(self, text: str) -> None:
        self._emit(Output(self.name, text))

    def snapshot(self) -> Snapshot:
        """The processes where Ray would be running now."""
        shell = self.runtime.current()
        return take_snapshot(shell, self.timeouts.probe) if shell else Snapshot()

    def run_entry(
        self,
        shell: Shell,
        command: str,
        timeout: float,
        variables: Mapping[str, str],
        prelude: str = "",
        tag: str = "",
    ) -> Result:
        """Run one of the user's commands, with its output in this host's log."""
        self.log(f"$ {quoting.without_tokens(command)}")
        script = in_login_shell(command, {**variables, **self.spec.env}, prelude, tag)
        result = shell.run(script, timeout, self.log)
        self.log(f"[exit {result.status}]")
        return result
