"""The log budget's part of `status`, `watch` and `clean`."""

from collections.abc import Mapping

from sshcluster.base.amounts import size
from sshcluster.base.model import Finding, Usage
from sshcluster.cluster.engine.node import Node
from sshcluster.cluster.engine.parallel import ONCE, on_each
from sshcluster.cluster.feature import Cleaning, Feature
from sshcluster.cluster.observe.judge import Observation
from sshcluster.cluster.observe.rehearse import find_temp_dir
from sshcluster.features.logs.budget import Trimmed, trim_logs


class LogBudget(Feature):
    def report_status(self, seen: Mapping[Node, Observation], usage: Mapping[Node, Usage]) -> None:
        budget = self.spec.log_budget
        for node in (node for node in usage if usage[node].log_bytes > budget):
            taken = size(usage[node].log_bytes)
            message = f"its logs take {taken}, over the budget of {size(budget)}"
            fix = "Run `sshcluster clean`, or leave `sshcluster watch` running."
            node.reporter.note(Finding("logs", "warning", (node.name,), message, fix))

    def tend(self, node: Node) -> str | None:
        trimmed = self._trim(node, dry_run=False)
        return trimmed.describe("removed") if trimmed.files else None

    def clean(self, cleaning: Cleaning) -> Mapping[Node, str]:
        def trim(node: Node) -> str:
            return self._trim(node, cleaning.dry_run).describe(cleaning.verb)

        return on_each(cleaning.nodes, "clean", trim, ONCE)

    def _trim(self, node: Node, dry_run: bool) -> Trimmed:
        if (shell := node.runtime.current()) is None:
            return Trimmed(files=0, freed=0, left=0)
        temp_dir = find_temp_dir(self.observer, node)
        return trim_logs(shell, self.spec.identity, temp_dir, self.spec.log_budget, dry_run)
