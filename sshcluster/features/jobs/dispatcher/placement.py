"""The dispatcher's dealings with Ray, which is loaded only once a job needs something of it."""

from __future__ import annotations

import contextlib
import json
import os
import shutil
import tempfile
import threading
import time
from functools import partial
from pathlib import Path
from typing import Any, Callable, Mapping, Protocol

from sshcluster.features.jobs.dispatcher import rank
from sshcluster.features.jobs.dispatcher.order import Needs, Offer

_POLL_SECONDS = 0.1
_SAFE_TO_REPEAT = ("start", "read", "end")
_PINNED_SECONDS = 3  # after which the nodes are chosen anew


class LostError(Exception):
    """A rank's node or process has gone."""


class Ask(Protocol):
    """Calls a method of one JobRank."""

    def __call__(self, method: str, *arguments: object) -> Any: ...


class RayAccess:
    def __init__(self, gcs_address: str, own_address: str) -> None:
        self.gcs_address = gcs_address
        self.own_address = own_address
        self._ray: Any = None
        self._connecting = threading.Lock()

    @property
    def is_connected(self) -> bool:
        return self._ray is not None

    def connect(self) -> Any:
        with self._connecting:
            if self._ray is None:
                import ray

                ray.init(
                    self.gcs_address,
                    _node_ip_address=self.own_address,
                    log_to_driver=False,
                    logging_level="error",
                )
                ray.cloudpickle.register_pickle_by_value(rank)  # other nodes lack our code
                self._rank_actor = ray.remote(rank.JobRank)
                self._ray = ray
        return self._ray

    def offers(self, only_free: bool = False) -> list[Offer]:
        nodes = [node for node in self.connect().nodes() if node["Alive"]]
        amounts = {node["NodeID"]: node["Resources"] for node in nodes}
        if only_free:
            state = self._ray._private.state.state
            name = "available_resources_per_node"
            amounts = (getattr(state, name, None) or getattr(state, f"_{name}"))()
        return [
            Offer(n["NodeManagerAddress"], amounts.get(n["NodeID"], {}), n.get("Labels") or {})
            for n in nodes
        ]

    def reserve(self, needs: Needs, check: Callable[[], object]) -> Any:
        """A placement group that is ready. `check` is called meanwhile, and may raise."""
        ray = self.connect()
        is_pinned = bool(needs.addresses or needs.labels or not needs.resources)
        while True:
            check()
            bundles = [dict(needs.resources)] * needs.count
            if is_pinned:  # only a recent Ray can choose among a set of nodes by itself
                fitting = list(filter(needs.fits, self.offers(only_free=True)))[: needs.count]
                bundles = [{**needs.resources, f"node:{each.address}": 0.001} for each in fitting]
            if len(bundles) < needs.count:
                time.sleep(3 * _POLL_SECONDS)
                continue
            with contextlib.ExitStack() as cleanup:
                group = ray.util.placement_group(bundles, "STRICT_SPREAD")
                cleanup.callback(self.release, group)
                deadline = time.monotonic() + _PINNED_SECONDS
                while not is_pinned or time.monotonic() < deadline:
                    if self.is_reserved(group):
                        cleanup.pop_all()
                        return group
                    check()
                    time.sleep(_POLL_SECONDS)

    def is_reserved(self, group: Any) -> bool:
        return bool(self._ray.util.placement_group_table(group)["state"] == "CREATED")

    def release(self, group: Any) -> None:
        """This ends its actors too."""
        self._ray.util.remove_placement_group(group)

    def start_ranks(
        self,
        group: Any,
        runtime_env: Mapping[str, Any],
        arguments: tuple[str, str],
        check: Callable[[], object],
    ) -> list[tuple[str, Ask]]:
        """For each node, its address and its JobRank."""
        from ray.util.scheduling_strategies import PlacementGroupSchedulingStrategy

        nodes = {node["NodeID"]: node["NodeManagerAddress"] for node in self._ray.nodes()}
        places = self._ray.util.placement_group_table(group)["bundles_to_node_id"]
        ranks: list[tuple[str, Ask]] = []
        # Each takes all of its bundle. An old Ray puts an actor that needs nothing on any node.
        for number, bundle in enumerate(group.bundle_specs):
            others = dict(bundle)
            amounts = {"num_cpus": others.pop("CPU", 0), "num_gpus": others.pop("GPU", 0)}
            if "memory" in others:
                amounts["memory"] = others.pop("memory")
            actor = self._rank_actor.options(
                scheduling_strategy=PlacementGroupSchedulingStrategy(group, number),
                runtime_env=dict(runtime_env),
                resources=others,
                **amounts,
            ).remote(*arguments)
            ranks.append((nodes.get(places[number], ""), partial(self._ask, actor, check)))
        return ranks

    def _ask(self, actor: Any, check: Callable[[], object], method: str, *arguments: object) -> Any:
        errors = self._ray.exceptions
        answer = getattr(actor, method).remote(*arguments)
        while True:
            try:
                return self._ray.get(answer, timeout=0.5)
            except errors.GetTimeoutError:
                check()
            except errors.RayTaskError as error:
                raise error.cause from None
            except errors.RuntimeEnvSetupError:
                raise
            except errors.RayError as error:
                # Ray says so of a broken connection, and goes on to find out whether it has died.
                may_be_alive = type(error).__name__ == "ActorUnavailableError"
                if not (may_be_alive and method in _SAFE_TO_REPEAT):
                    raise LostError(str(error)) from error
                time.sleep(1)
                answer = getattr(actor, method).remote(*arguments)

    def actors_runtime_env(self, given: Mapping[str, Any], folder: Path) -> dict[str, Any]:
        """The part of a job's runtime environment that JobRank cannot give it by itself."""
        fields = {name: value for name, value in given.items() if name != "py_modules"}
        if remote := [each for each in given.get("py_modules", ()) if "://" in each]:
            fields["py_modules"] = remote
        variables = {name: v for name, v in given["env_vars"].items() if name != "PYTHONPATH"}
        fields["env_vars"] = {**variables, "RAY_worker_niceness": "0"}
        if "RAY_RUNTIME_ENV_CREATE_WORKING_DIR" in json.dumps(given):  # pip's list names a file
            fields["working_dir"] = _upload(folder / rank.SENT)
        return fields


def _upload(folder: Path) -> str:
    from ray._private.runtime_env import packaging

    uri = f"gcs://_ray_pkg_{os.urandom(8).hex()}.zip"
    with tempfile.TemporaryDirectory() as scratch:
        archive = shutil.make_archive(f"{scratch}/files", "zip", folder)
        packaging.pin_runtime_env_uri(uri)
        packaging.upload_package_to_gcs(uri, Path(archive).read_bytes())
    return uri
