"""`environment`: one Python and one set of packages, built here and put on every node."""

from collections.abc import Iterable, Mapping
from dataclasses import replace

from sshcluster.base import quoting
from sshcluster.base.amounts import counted, size
from sshcluster.base.model import Finding, Usage
from sshcluster.cluster.engine.node import Node
from sshcluster.cluster.engine.parallel import ONCE, on_each
from sshcluster.cluster.facts.ray_environment import Environment
from sshcluster.cluster.feature import Cleaning, Feature, InstallRequest
from sshcluster.cluster.launch import Installation
from sshcluster.cluster.observe.judge import Observation
from sshcluster.config.environment import ENVIRONMENT_VARIABLE, activation
from sshcluster.content.store import remove_unused
from sshcluster.features.environment.checks import check_use
from sshcluster.features.environment.lock import pinned_name
from sshcluster.features.environment.ship import destination, environment_drift, ship


class ShippedEnvironment(Feature):
    def install(self, so_far: Installation, request: InstallRequest) -> Installation:
        if not (spec := self.spec.environment):
            return so_far
        name = request.running.variables.get(ENVIRONMENT_VARIABLE) if request.running else None
        nodes = lacking = list(so_far.nodes)
        if nodes and self.head.is_reached:
            name, nodes, lacking = ship(self.head, spec, nodes, request)
        return Installation(
            nodes,
            lacking=[*so_far.lacking, *lacking],
            variables={**so_far.variables, **({ENVIRONMENT_VARIABLE: name} if name else {})},
            activation=activation(spec),
            # A queue's nodes may have their home elsewhere than the head.
            python=quoting.quote_path(f"{spec.path}/{name}/bin/python") if name else "",
        )

    def check(
        self, node: Node, found: Environment | None, installed: Installation
    ) -> Iterable[Finding]:
        name = installed.variables.get(ENVIRONMENT_VARIABLE)
        return check_use(node.name, found, name) if name and found and found.is_rays_python else ()

    def report_status(self, seen: Mapping[Node, Observation], usage: Mapping[Node, Usage]) -> None:
        if self.head in seen and seen[self.head].verdict.is_proven:
            name = seen[self.head].variables.get(ENVIRONMENT_VARIABLE)
            self.head.reporter.describe(environment=name)
            self.head.check(environment_drift(self.head, name))

    def clean(self, cleaning: Cleaning) -> Mapping[Node, str]:
        """A host may share its folder with one whose Ray it cannot see, so all are asked first."""
        if not (spec := self.spec.environment) or self.head not in cleaning.nodes:
            return {}
        cleaning.lock()
        seen = on_each(cleaning.nodes, "clean", self.observer.processes, ONCE)
        if self.head not in seen:
            return {}
        running = (each.variables.get(ENVIRONMENT_VARIABLE) for each in seen.values())
        kept = set(filter(None, [pinned_name(spec), *running]))
        old = replace(destination(spec, "py3*"), title="old environments")

        def remove(node: Node) -> tuple[list[str], int]:
            return remove_unused(
                node.host, old, kept, "CONDA_PREFIX", cleaning.dry_run, node.timeouts.setup
            )

        removed = cleaning.remove_on(seen, remove)
        return {
            node: f"{cleaning.verb} {counted(len(names), 'old environment')} ({size(freed)})"
            for node, (names, freed) in removed.items()
            if names or freed
        }
