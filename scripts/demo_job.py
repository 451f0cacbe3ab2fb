"""Estimates pi, with a share of the work on every node."""

import random

import ray
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

THROWS = 200_000


@ray.remote
def hits() -> int:
    return sum(random.random() ** 2 + random.random() ** 2 < 1 for _ in range(THROWS))


ray.init(address="auto", logging_level="error")
tasks = {
    node["NodeManagerAddress"]: hits.options(
        scheduling_strategy=NodeAffinitySchedulingStrategy(node["NodeID"], soft=False)
    ).remote()
    for node in ray.nodes()
    if node["Alive"]
}
for address, task in sorted(tasks.items()):
    print(f"{address} says pi is {4 * ray.get(task) / THROWS:.3f}")
