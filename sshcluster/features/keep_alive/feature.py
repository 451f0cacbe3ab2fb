"""`keep_alive`: a keeper on each node that has joined. Stopping a node's Ray removes it first."""

import contextlib
from collections.abc import Iterable, Mapping
from dataclasses import replace

from sshcluster.base.errors import HostError
from sshcluster.base.model import Finding, Usage
from sshcluster.cluster.engine.node import Node
from sshcluster.cluster.engine.parallel import on_each
from sshcluster.cluster.facts.ray_environment import Environment
from sshcluster.cluster.feature import Feature, Joined
from sshcluster.cluster.launch import Installation
from sshcluster.cluster.observe.judge import Observation
from sshcluster.config.ray_variables import CLUSTER_VARIABLE
from sshcluster.features.keep_alive.checks import check_keeper
from sshcluster.features.keep_alive.folder import (
    boot_service,
    is_keeper_running,
    keeper_name,
    read_keeper,
)
from sshcluster.features.keep_alive.install import install_keeper, remove_keepers


class KeepAlive(Feature):
    def check(
        self, node: Node, found: Environment | None, installed: Installation
    ) -> Iterable[Finding]:
        if not self.spec.keep_alive or node.spec.shares_host:
            return ()
        return check_keeper(node.name, boot_service(node.host), found)

    def describe(self) -> Iterable[str]:
        return ["leave a keeper, which starts at boot"] if self.spec.keep_alive else []

    def before_stop(self, node: Node, seen: Observation, all_ray: bool) -> bool:
        place = node.facts.place
        if all_ray:
            names = [name for name in seen.snapshot.notes if name.startswith(keeper_name(place))]
        else:
            # A running Ray's marker may spell the head in another way than the file does now.
            markers = {self.spec.identity, *(p.env.get(CLUSTER_VARIABLE) for p in seen.ours)}
            ours = {keeper_name(place, marker) for marker in markers if marker}
            names = sorted(ours.intersection(seen.snapshot.notes))
        if names:
            remove_keepers(node, names)
        return bool(names)

    def after_join(self, joined: Joined) -> None:
        node = joined.node
        if node.spec.shares_host:
            return
        if self.spec.keep_alive and "keep-alive" not in node.waived:
            node.begin("keeper")
            node.say("starting its keeper")
            install_keeper(self.observer, self._name(node), joined)
            node.say("joined")
        elif self._name(node) in joined.proof.snapshot.notes:
            node.begin("keeper")
            remove_keepers(node, [self._name(node)])

    def report_status(self, seen: Mapping[Node, Observation], usage: Mapping[Node, Usage]) -> None:
        if self.spec.keep_alive:
            nodes = [node for node in seen if not (node.spec.shares_host or seen[node].failure)]
            on_each(nodes, "status", lambda node: self._report(node, seen[node]), optional=nodes)

    def is_repairing(self, node: Node, seen: Observation) -> bool:
        """A keeper sees only processes, so a raylet that Ray has dropped looks well to it."""
        if not is_keeper_running(self._name(node), seen):
            return False
        with contextlib.suppress(HostError):
            keeper = read_keeper(node.host, self._name(node))
            by_processes = replace(seen, listing=None)
            is_unseen = by_processes.health != seen.health or len(seen.raylets) > 1
            return not keeper.is_out_of_date and (bool(keeper.state) or not is_unseen)
        return True

    def _name(self, node: Node) -> str:
        return keeper_name(node.facts.place, self.spec.identity)

    def _report(self, node: Node, seen: Observation) -> None:
        keeper = read_keeper(node.host, self._name(node))
        node.record(restarts=keeper.restarts)
        fix = "`sshcluster up --no-restart` mends that."
        if not is_keeper_running(self._name(node), seen):
            if seen.raylets:
                node.warn("keep-alive", "its keeper is not running", fix)
        elif keeper.is_out_of_date:
            message = "it is out of date: the cluster was changed while it was off"
            node.warn("out-of-date", message, fix)
        elif keeper.state:
            node.warn("keep-alive", f"its keeper says: {keeper.state}", f"If that lasts, {fix}")
