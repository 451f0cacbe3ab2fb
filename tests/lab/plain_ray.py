"""Ray without sshcluster, to show that what `verify` calls an error is one."""

from concurrent.futures import ThreadPoolExecutor

PATIENCE = 75
# Uses what the nodes advertise: their CPUs, their object stores and the links between them.
WORK = """
import ray
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy as On
ray.init(address="auto", log_to_driver=False)
nodes = [node for node in ray.nodes() if node["Alive"]]
assert len(nodes) == 3, f"{len(nodes)} nodes joined"
on = lambda what, node: what.options(scheduling_strategy=On(node["NodeID"], False))
make = ray.remote(num_cpus=0, max_retries=0)(lambda size: bytes(size))
take = ray.remote(num_cpus=0, max_retries=0)(lambda data: len(data))
ray.get([on(take, b).remote(on(make, a).remote(10**6)) for a in nodes for b in nodes])
for node in nodes:
    half = int(node["Resources"]["object_store_memory"] / 2 / 10**7)
    kept = []
    for _ in range(half):
        kept.append(on(make, node).remote(10**7))
        ray.get(on(take, node).remote(kept[-1]))
Actor = ray.remote(num_cpus=1)(type("Actor", (), {"ping": lambda self: 1}))
actors = [on(Actor, n).remote() for n in nodes for _ in range(min(40, int(n["Resources"]["CPU"])))]
ray.get([actor.ping.remote() for actor in actors])
"""


def first_failure(cluster):
    """Start Ray the way a hand-made SSH loop does. Returns what went wrong, if anything."""

    def over_ssh(host, what, command):
        host.write("lab", "step.sh", f"source ~/.bashrc\nexport RAY_HEAD_IP=10.9.0.10\n{command}")
        ssh = f"timeout {PATIENCE} ssh -o StrictHostKeyChecking=no lab@{host.name} bash step.sh"
        output = cluster.lab.laptop.sh(f"{ssh}; echo exit $?", user="ada").splitlines()
        return None if output[-1] == "exit 0" else f"{what} on {host.name}: {output[-3:]}"

    for host in cluster.hosts:
        host.write("lab", ".ray/auth_token", "shared")
        host.sh("touch .bashrc")
    cluster.head.write("lab", "work.py", WORK)
    if failure := over_ssh(cluster.head, "start", cluster.config["head_start_ray_commands"][-1]):
        return failure
    start = cluster.config["worker_start_ray_commands"][-1]
    with ThreadPoolExecutor() as pool:
        failures = list(pool.map(lambda host: over_ssh(host, "start", start), cluster.hosts[1:]))
    return next(filter(None, failures), None) or over_ssh(
        cluster.head, "work", "env/bin/python work.py"
    )
