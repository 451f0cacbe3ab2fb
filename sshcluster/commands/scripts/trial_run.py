"""trial_run.py NAME GCS_ADDRESS NODE_IP PLAN: a Ray driver that tries what training will need.

It answers with a line for each result. Nodes are known by their places in the plan's list.
"""

from __future__ import annotations

import datetime
import importlib.util
import json
import os
import socket
import sys
import time
from typing import Any

import ray
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

PLAN = json.loads(sys.argv[4])
PATIENCE = PLAN["patience"]
ENOUGH_SECONDS = 0.2  # of one transfer, for a steady figure


class Agent:
    def ping(self) -> None:
        pass

    def latency(self, other: Any) -> float:
        def once() -> float:
            began = time.perf_counter()
            ray.get(other.ping.remote(), timeout=PATIENCE)
            return time.perf_counter() - began

        return min(once() for _ in range(8))

    def offer(self, size: int) -> bytes:
        return bytes(size)

    def fetch(self, objects: list[Any]) -> float:
        began = time.perf_counter()
        if not ray.wait(objects, timeout=PATIENCE)[0]:
            raise TimeoutError("the object did not arrive")
        return time.perf_counter() - began

    def save(self, name: str, data: bytes) -> None:
        """As Tune and Train do it. Their default is a path that the head spells out."""
        storage = os.environ.get("SSHCLUSTER_STORAGE", PLAN["folder"])
        if "://" not in storage:
            os.makedirs(storage, exist_ok=True)
            with open(os.path.join(storage, name), "wb") as file:
                file.write(data)
            return
        import pyarrow.fs

        system, top = pyarrow.fs.FileSystem.from_uri(storage)
        system.create_dir(top)
        with system.open_output_stream(f"{top}/{name}") as stream:
            stream.write(data)

    def remove(self, path: str) -> None:
        os.unlink(path)

    def has_torch(self) -> bool:
        return bool(importlib.util.find_spec("torch"))

    def load_torch(self) -> tuple[str, int]:
        """Returns a place for the ranks to meet."""
        import torch.distributed  # noqa: F401

        with socket.socket() as free:
            free.bind(("", 0))
            return ray.util.get_node_ip_address(), free.getsockname()[1]

    def gpu_sum(self) -> str:
        import torch

        if (total := int(torch.arange(1001, device="cuda").sum())) != 500500:
            raise ArithmeticError(f"the sum came out as {total}")
        return str(torch.cuda.get_device_name())

    def is_mig_slice(self) -> bool:
        return os.environ.get("CUDA_VISIBLE_DEVICES", "").startswith("MIG-")

    def all_reduce(self, backend: str, rank: int, size: int, host: str, port: int) -> float:
        import torch
        import torch.distributed as group

        os.environ.update(MASTER_ADDR=host, MASTER_PORT=str(port))
        limit = datetime.timedelta(seconds=PATIENCE)
        group.init_process_group(backend, rank=rank, world_size=size, timeout=limit)
        for count in 1, PLAN["numbers"]:  # the first only makes the connections
            numbers = torch.full([count], rank + 1.0, device="cuda" if backend == "nccl" else "cpu")
            began = time.perf_counter()
            group.all_reduce(numbers)
            if not bool((numbers == size * (size + 1) / 2).all()):
                raise ArithmeticError("the sum came out wrong")
        return time.perf_counter() - began


def tell(test: str, **result: object) -> None:
    sys.stdout.write(f"\nsshcluster-answer {json.dumps({'test': test, **result})}\n")
    sys.stdout.flush()


def start_agent(node: int, gpus: int = 0) -> Any:
    pinned = NodeAffinitySchedulingStrategy(PLAN["nodes"][node], soft=False)
    return ray.remote(num_cpus=0, num_gpus=gpus, scheduling_strategy=pinned)(Agent).remote()


def gather(test: str, nodes: list[int], calls: list[Any], seconds: float) -> list[Any] | None:
    """Every call's value, or None after telling of those that failed."""
    ray.wait(calls, num_returns=len(calls), timeout=seconds)
    values = []
    errors = {}
    late = {}
    for node, call in zip(nodes, calls):
        try:
            values.append(ray.get(call, timeout=0.1))
        except ray.exceptions.GetTimeoutError:
            late[node] = f"no answer came in {seconds:g} s"
        except Exception as error:
            errors[node] = str(getattr(error, "cause", error)) or type(error).__name__
    for node, said in (errors or late).items():  # the others were only waiting for these
        tell(test, node=node, error=said)
    return None if errors or late else values


def test_link(agents: list[Any], giver: int, taker: int) -> None:
    def ask(node: int, call: Any) -> Any:
        tell("link", giver=giver, taker=taker)  # whose the error is, if one follows
        return (gather("link", [node], [call], PATIENCE + 5) or [None])[0]

    latency = ask(taker, agents[taker].latency.remote(agents[giver]))
    size = 1 << 20
    rate = 0.0
    while latency is not None:
        offered = agents[giver].offer.remote(size)
        ray.wait([offered], timeout=PATIENCE, fetch_local=False)
        if (seconds := ask(taker, agents[taker].fetch.remote([offered]))) is None:
            return
        rate = max(rate, size / seconds)
        if seconds > ENOUGH_SECONDS or size >= PLAN["largest"]:
            return tell("link", giver=giver, taker=taker, rate=rate, latency=latency)
        size = min(PLAN["largest"], 4 * size)


def test_checkpoints(agents: list[Any]) -> None:
    os.makedirs(PLAN["folder"], exist_ok=True)
    data = os.urandom(90_000)
    name = f".sshcluster-test-{os.urandom(8).hex()}"
    calls = [agent.save.remote(f"{name}-{node}", data) for node, agent in enumerate(agents)]
    for node, call in enumerate(calls):
        path = os.path.join(PLAN["folder"], f"{name}-{node}")
        if gather("checkpoint", [node], [call], PATIENCE) is None:
            continue
        try:
            with open(path, "rb") as file:
                problem = None if file.read() == data else "the head reads something else"
            os.unlink(path)
        except FileNotFoundError:
            problem = "the head does not see it"
            ray.wait([agents[node].remove.remote(path)], timeout=PATIENCE)
        tell("checkpoint", node=node, error=problem)


def test_torch(backend: str, nodes: list[int], agents: list[Any]) -> None:
    places = gather(
        "torch", nodes, [agent.load_torch.remote() for agent in agents], PLAN["loading"]
    )
    if places and backend == "nccl":
        names = gather("gpu", nodes, [agent.gpu_sum.remote() for agent in agents], PLAN["loading"])
        if not names:
            return
        tell("gpu", names=names)
        # NCCL does not support MIG. A card that is split gives a task its first slice.
        slices = gather("gpu", nodes, [agent.is_mig_slice.remote() for agent in agents], PATIENCE)
        whole = [n for n, name in enumerate(names) if slices and not (slices[n] or " MIG " in name)]
        if slices and len(whole) < len(agents):
            tell("mig", slices=len(agents) - len(whole))
        nodes = [nodes[n] for n in whole]
        agents = [agents[n] for n in whole]
        places = [places[n] for n in whole]
    if places:
        ranks = enumerate(agents)
        calls = [agent.all_reduce.remote(backend, n, len(agents), *places[0]) for n, agent in ranks]
        if seconds := gather(backend, nodes, calls, PATIENCE + 10):
            tell(backend, ranks=len(agents), seconds=max(seconds))


def main() -> None:
    ray.init(sys.argv[2], _node_ip_address=sys.argv[3], log_to_driver=False, logging_level="error")
    PLAN["folder"] = os.path.expanduser(PLAN["folder"])
    nodes = list(range(len(PLAN["nodes"])))
    agents = list(map(start_agent, nodes))
    has_torch = gather("start", nodes, [a.has_torch.remote() for a in agents], PLAN["loading"])
    if has_torch is not None:
        for giver, taker in PLAN["pairs"]:
            test_link(agents, giver, taker)
        if PLAN["checkpoints"]:
            test_checkpoints(agents)
        tell("torch", lacking=[node for node in nodes if not has_torch[node]])
        if all(has_torch):
            test_torch("gloo", nodes, agents)
        if ranks := [node for node in nodes if has_torch[node] for _ in range(PLAN["gpus"][node])]:
            test_torch("nccl", ranks, [start_agent(node, gpus=1) for node in ranks])
    tell("end")
    ray.shutdown()
    os._exit(0)


main()
