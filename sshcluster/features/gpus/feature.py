"""`gpus: free`: each start takes only the cards on which no other user computes."""

from collections import defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import replace

from sshcluster.base.model import ClusterSpec, Finding, Usage
from sshcluster.cluster.engine.node import Node
from sshcluster.cluster.engine.parallel import ONCE, on_each
from sshcluster.cluster.facts.ray_environment import Environment
from sshcluster.cluster.feature import Feature
from sshcluster.cluster.launch import Installation, Launch, RunningHead
from sshcluster.cluster.observe.judge import Observation
from sshcluster.cluster.observe.observer import Observer
from sshcluster.features.gpus import checks
from sshcluster.features.gpus.cards import CHOSEN, START_HOOK, VISIBLE, DriverError, read_cards
from sshcluster.features.gpus.choice import cards_for_ray, is_ours_to_choose
from sshcluster.features.gpus.follow import CAUSE, CardFollower
from sshcluster.features.gpus.nccl import with_interfaces
from sshcluster.features.gpus.status import report_cards
from sshcluster.features.keep_alive.folder import is_keeper_running, keeper_name


class FreeGpus(Feature):
    def __init__(self, observer: Observer) -> None:
        super().__init__(observer)
        self._followers = defaultdict[str, CardFollower](lambda: CardFollower(self.spec.watch))

    @staticmethod
    def configure(spec: ClusterSpec) -> ClusterSpec:
        if spec.gpus == "all":
            return spec
        return spec.with_each_node(
            lambda node: replace(node, start_hooks=(*node.start_hooks, START_HOOK))
        )

    def check(
        self, node: Node, found: Environment | None, installed: Installation
    ) -> Iterable[Finding]:
        if not (found and found.machine.gpus) or self.spec.gpus == "all" or node.spec.shares_host:
            return ()
        try:
            cards = read_cards(node.upcoming_shell())
        except DriverError as error:
            message = f"{error.message}, so it is not known which cards are free"
            return [Finding("gpus", "warning", (node.name,), message, error.fix)]
        if is_ours_to_choose(node, found):
            return checks.left_out(node.name, cards)
        fix = f"To have only free cards taken, remove its `gpus`, --num-gpus or {VISIBLE}."
        return checks.shared(node.name, cards_for_ray(node, found, cards), fix)

    def prepare(
        self, launches: Mapping[Node, Launch], running: RunningHead | None, token: str | None
    ) -> Mapping[Node, Launch]:
        prepared = with_interfaces(launches, running)
        for node, launch in prepared.items():
            if launch.environment and is_ours_to_choose(node, launch.environment):
                prepared[node] = replace(launch, added={**launch.added, CHOSEN: "free"})
        return prepared

    def report_status(self, seen: Mapping[Node, Observation], usage: Mapping[Node, Usage]) -> None:
        def report(node: Node) -> None:
            try:
                report_cards(node, seen[node], usage.get(node))
            except DriverError as error:
                node.check([Finding("gpus", "warning", (node.name,), error.message, error.fix)])

        nodes = [node for node in seen if not seen[node].failure]
        on_each(nodes, "status", report, ONCE, optional=nodes)

    def release_for_restart(self, node: Node, seen: Observation) -> str | None:
        if is_keeper_running(keeper_name(node.facts.place, self.spec.identity), seen):
            return None
        return CAUSE if self._followers[node.name].release_if_due(node.ray_shell(), seen) else None
