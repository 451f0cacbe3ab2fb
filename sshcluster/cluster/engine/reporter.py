"""Builds one command's report as it goes, so that Ctrl-C can say where each host stands."""

import time
from collections.abc import Callable, Collection
from dataclasses import replace
from typing import Any

from sshcluster.base import quoting
from sshcluster.base.errors import CancelledError
from sshcluster.base.events import Event
from sshcluster.base.model import ClusterSpec, Finding, NodeReport, NodeSpec, Outcome, Report, fold
from sshcluster.base.script_output import ANSWER


class Reporter:
    """Steps write to it, and never read it: no decision depends on what is shown."""

    def __init__(self, spec: ClusterSpec, emit: Callable[[Event], object]) -> None:
        self._spec = spec
        self._emit = emit
        self.secrets: set[str] = set()
        self.is_closed = False
        self.reset()

    def reset(self) -> None:
        self._began = time.monotonic()
        self._findings = list(self._spec.warnings)
        self._details: dict[str, Any] = {"ray_port": self._spec.ray_port}
        self._rows: dict[str, NodeReport] = {}
        for node in self._spec.nodes:
            self.add(node)

    def add(self, node: NodeSpec) -> None:
        host = self._spec.head_name if node.role == "head" else node.login.host
        self._rows[node.name] = NodeReport(host, node.name, node.role)

    def keep_only(self, names: Collection[str]) -> None:
        self._rows = {name: row for name, row in self._rows.items() if name in names}

    def drop(self, name: str) -> None:
        del self._rows[name]

    def record(self, name: str, **fields: Any) -> None:
        if row := self._rows.get(name):
            seconds = round(time.monotonic() - self._began, 1)
            self._rows[name] = replace(row, seconds=seconds, **fields)

    def count_attempt(self, name: str, is_retry: bool) -> None:
        if row := self._rows.get(name):
            self.record(name, attempts=row.attempts + 1 if is_retry else max(1, row.attempts))

    def describe(self, **fields: Any) -> None:
        """Set fields of the report itself."""
        self._details |= fields

    def note(self, *findings: Finding) -> None:
        for finding in findings:
            # A probe that was cut off may have answered, with a token that we have not learnt yet.
            output = tuple(self._hide(line) for line in finding.output if ANSWER not in line)
            message = self._hide(finding.message)
            self._findings.append(replace(finding, message=message, output=output))

    def soften(self) -> None:
        """Turn the errors so far into warnings."""
        self._findings = [replace(each, severity="warning") for each in self._findings]

    def emit(self, event: Event) -> None:
        if self.is_closed:
            raise CancelledError
        self._emit(replace(event, text=self._hide(event.text)))

    @property
    def outcome(self) -> Outcome:
        """For a command that has succeeded unless something went wrong."""
        failed = any(finding.severity == "error" for finding in self._findings)
        return Outcome.FAILED if failed else Outcome.OK

    def report(self, outcome: Outcome = Outcome.OK) -> Report:
        # Threads finish in any order; the report follows the file's.
        rank = {name: index for index, name in enumerate(self._rows)}
        by_host = sorted(self._findings, key=lambda f: rank.get("".join(f.hosts[:1]), len(rank)))
        fields = {"nodes": tuple(self._rows.values()), "findings": fold(by_host), **self._details}
        return Report(outcome, self._spec.name, **fields)

    def _hide(self, text: str) -> str:
        for secret in tuple(self.secrets):
            text = text.replace(secret, "***")
        return quoting.without_tokens(text)
