"""One host for the length of one command: its shells, and what we have seen of it so far."""

import time
from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Any

from sshcluster import quoting
from sshcluster.events import Event, Output, Progress
from sshcluster.model import ClusterSpec, NodeReport, NodeSpec
from sshcluster.probes.environment import Environment
from sshcluster.probes.host import HostFacts
from sshcluster.probes.processes import Snapshot, take_snapshot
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
        self.token_path: str | None = None  # where that is not Ray's default
        self.failed = False
        self._emit = emit
        self._began = time.monotonic()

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
