"""sshcluster beside a hand-made script and `ray up`, on 1 + 3 hosts."""

import collections
import functools
import re
import statistics
import subprocess
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from scripts.benchmarks.timing import (
    HEAD,
    ROUNDS,
    WORKER,
    as_users_have_it,
    measure,
    quietly,
    ratios,
    ray_up,
)
from tests.lab.cluster import ACTIVATE, Cluster, verdict
from tests.lab.hosts import poll


def test_verify(lab):
    cluster = Cluster(lab, workers=3)
    measure(
        help=quietly(cluster, "up", "--help"),
        config=quietly(cluster, "config"),
        verify_sound=quietly(cluster, "verify"),
    )
    lab["w1"].power_off()
    lab["w2"].firewall("tcp flags == syn tcp dport != 22 drop")
    lab["head"].firewall(f"ip saddr {lab['w3'].address} tcp dport 6379 drop")
    lab["w4"].firewall("drop")
    cluster.config["provider"]["worker_ips"].append("w4")
    measure(3, verify_dead_and_firewalled=quietly(cluster, "verify", code=1))


def test_up_and_down_against_a_script(lab):
    cluster = as_users_have_it(lab)
    addresses = [host.address for host in cluster.hosts]

    def ssh(hosts, command):
        with ThreadPoolExecutor() as pool:
            list(
                pool.map(lambda host: lab.laptop.sh(["ssh", f"lab@{host}", command], "ada"), hosts)
            )

    def stop():
        ssh(addresses, f"{ACTIVATE} && ray stop --force")

    def script():
        stop()
        ssh(addresses[:1], HEAD)
        ssh(addresses[1:], WORKER.replace("$RAY_HEAD_IP", addresses[0]))
        cluster.assert_whole()

    def rays_own():
        """The limit: no SSH, no stop and no check."""
        cluster.head.sh(HEAD)
        start = WORKER.replace("$RAY_HEAD_IP", addresses[0])
        assert not any([each.wait() for each in [h.start(start) for h in cluster.hosts[1:]]])  # noqa: C419
        assert len(verdict(cluster.head.sh("env/bin/python judge.py auto"))) == 4

    up = quietly(cluster, "up", "-y")
    up()
    medians = measure(
        script=script,
        up=up,
        status=quietly(cluster, "status"),
        up_no_restart=quietly(cluster, "up", "--no-restart"),
        script_stop=stop,
        down=(up, quietly(cluster, "down", "-y")),
        rays_own=rays_own,
    )
    pairs = (
        ("up", "script"),
        ("up", "rays_own"),
        ("down", "script_stop"),
        ("status", "up"),
        ("up_no_restart", "up"),
    )
    ratios(medians, *pairs)


def test_against_the_last_release(lab, install_release):
    cluster = as_users_have_it(lab)

    def commands(venv):
        run = functools.partial(quietly, cluster, program=venv / "bin/sshcluster")
        return {
            "up": (run("up", "-y"), run("up", "-y")),  # the second finds a running cluster
            "status": run("status"),
            "up_no_restart": run("up", "--no-restart"),
            "verify": run("verify"),
            "down": run("down", "-y"),
        }

    ours = commands(lab.product)
    released = commands(install_release("5160425"))
    medians = measure(**ours, **{f"released_{name}": work for name, work in released.items()})
    ratios(medians, *((name, f"released_{name}") for name in ours))


def test_the_steps_of_up_no_restart(lab):
    cluster, steps = as_users_have_it(lab), collections.defaultdict(list)
    quietly(cluster, "up")()
    quietly(cluster, "status")()  # uses up the workers that Ray starts in advance

    def counts():
        ticks = Path("/proc/stat").read_text().split()
        log = "grep -c 'Started worker process' /tmp/ray/session_latest/logs/raylet.out; true"
        workers = sum(int(host.sh(log)) for host in cluster.hosts)
        return {
            "CPU seconds": sum(int(ticks[n]) for n in (1, 2, 3, 6, 7)) / 100,
            "workers": workers,
        }

    for _ in range(ROUNDS):
        before, began, reached = counts(), time.monotonic(), {}
        argv = [lab.product / "bin/sshcluster", "up", cluster.file, "--no-restart"]
        process = lab.laptop.start(argv, "ada", stderr=subprocess.PIPE)
        for line in process.stderr:
            reached.setdefault(line.decode().split(None, 1)[1].strip(), time.monotonic() - began)
        assert process.wait() == 0
        reached["the end"] = time.monotonic() - began
        for name, value in (reached | {k: n - before[k] for k, n in counts().items()}).items():
            steps[name].append(value)
    for name, values in steps.items():
        print(f"\n{name}: {statistics.median(values):.2f}", end="")


def test_up_against_ray_up(lab):
    cluster = as_users_have_it(lab)

    def theirs():
        assert ray_up(cluster, is_working_mode=True, seconds=180) == 4
        poll(lambda: len(cluster.judge()) == 4, "every node to run a task")

    theirs()
    ratios(measure(ray_up=theirs, up=quietly(cluster, "up", "-y")), ("up", "ray_up"))


WORKLOAD = """
import time, ray
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy as On

ray.init()
here = ray.get_runtime_context().get_node_id()
there = On(next(node["NodeID"] for node in ray.nodes() if node["NodeID"] != here), False)
make = ray.remote(lambda size: bytes(size)).options(scheduling_strategy=there)
for name, size, count in ("warm", 1, 200), ("tasks", 1, 3000), ("object", 1 << 30, 1):
    began = time.monotonic()
    assert len(ray.get([make.remote(size) for _ in range(count)])[0]) == size
    print("took", name, time.monotonic() - began)
"""


def test_the_cost_of_tls(lab):
    cluster = as_users_have_it(lab)
    cluster.head.write("lab", "workload.py", WORKLOAD)
    seconds = collections.defaultdict(list)
    quietly(cluster, "up")()
    for _ in range(ROUNDS):
        for is_on in (False, True):
            cluster.settings["tls"] = is_on
            began = time.monotonic()
            quietly(cluster, "up", "-y")()
            seconds["up", is_on].append(time.monotonic() - began)
            argv = [lab.product / "bin/sshcluster", "exec", "python workload.py"]
            said = lab.laptop.sh(argv, "ada")
            for name, took in re.findall(r"^took (\w+) (\S+)", said, re.M):
                seconds[name, is_on].append(float(took))
    for name in ("up", "tasks", "object"):
        off, on = (statistics.median(seconds[name, is_on]) for is_on in (False, True))
        print(f"\n{name}: {off:.2f} s without, {on:.2f} s with, {on / off:.2f}", end="")
    plain = "timeout 60 env/bin/python -c 'import ray; ray.init()'; echo exit $?"
    print("\na plain ray.init():", cluster.head.sh(plain).splitlines()[-1])
