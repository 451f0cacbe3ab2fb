"""Gives each node a certificate, if the storage or Ray is going to use one."""

from collections.abc import Mapping
from dataclasses import replace

from sshcluster.base.certificates import authority_key, issue
from sshcluster.base.model import ClusterSpec
from sshcluster.base.scripts import Scripts
from sshcluster.cluster.engine.node import Node
from sshcluster.cluster.engine.parallel import on_each, on_one
from sshcluster.cluster.feature import Feature
from sshcluster.cluster.launch import Launch, RunningHead
from sshcluster.cluster.observe.judge import Observation
from sshcluster.config.hosts import split_address
from sshcluster.features.storage import variables as storage
from sshcluster.features.tls import variables as tls
from sshcluster.features.tls.authority import cluster_secret, files_of, place_files

_SCRIPTS = Scripts(__file__)
_STEP = "tls"
_LOOPBACK = ("localhost", "127.0.0.1", "::1")


class Encryption(Feature):
    @staticmethod
    def configure(spec: ClusterSpec) -> ClusterSpec:
        if not (pool := spec.pool):
            return spec
        hooks = (*pool.template.start_hooks, _SCRIPTS.text("issue_in_job.sh"))
        return replace(spec, pool=replace(pool, template=replace(pool.template, start_hooks=hooks)))

    def prepare(
        self, launches: Mapping[Node, Launch], running: RunningHead | None, token: str | None
    ) -> Mapping[Node, Launch]:
        head = self.head
        if running:
            is_for_ray = tls.FOR_RAY in running.variables
            is_needed = tls.FOLDER in running.variables
        else:
            is_for_ray = self.spec.tls and not any(map(_has_own_setting, launches.values()))
            is_needed = is_for_ray or any(storage.URL in each.added for each in launches.values())
        if not is_needed:
            return launches
        secret = on_one(head, _STEP, lambda: cluster_secret(head))
        found = filter(None, (launch.environment for launch in launches.values()))
        heads_names = [self.spec.head_name, *(split_address(e.address or "")[0] for e in found)]

        def certify(node: Node) -> Launch:
            launch = launches[node]
            names = [*_LOOPBACK, *node.facts.addresses, launch.ray_address or ""]
            holder = node.facts.place
            credential = issue(secret, holder, [*names, *(heads_names if node.is_head else ())])
            # A queue's job may run on the head's own machine, and must not replace its files.
            place = f"{holder} {node.spec.role}"
            folder = place_files(node.upcoming_shell(), secret, place, files_of(credential))
            added = {tls.FOLDER: folder}
            if is_for_ray:
                added |= {tls.FOR_RAY: "1", **tls.for_ray(folder)}
            return replace(launch, added={**launch.added, **added})

        return on_each(launches, _STEP, certify)

    def prepare_home(self, host: Node, running: RunningHead, python: str) -> Mapping[str, str]:
        if tls.FOLDER not in running.variables:
            return {}
        secret = cluster_secret(self.head)
        files = files_of(issue(secret, "queue"))
        variables = {}
        if tls.FOR_RAY in running.variables:
            files["authority-key.pem"] = authority_key(secret)
            variables[tls.FOR_RAY] = "1"
        return {**variables, tls.FOLDER: place_files(host.host, secret, "queue", files)}

    def report(self, head: Observation) -> None:
        variables = head.raylets[0].env
        is_on = variables.get("RAY_USE_TLS", "").lower() in ("1", "true")
        channels = {"transfers": True, "ray": is_on, "collectives": False}
        if url := variables.get(storage.URL):
            channels["storage"] = url.startswith("https:")
        self.head.reporter.describe(encrypted=channels)
        if self.spec.tls and not is_on:
            fix = "`sshcluster up` restarts it with TLS, unless you have set RAY_USE_TLS=0."
            self.head.warn("tls", "the file has `tls: true`, but Ray runs without TLS", fix)


def _has_own_setting(launch: Launch) -> bool:
    return bool(launch.environment and "RAY_USE_TLS" in launch.environment.variables)
