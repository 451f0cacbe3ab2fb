"""Timings on test hosts. They print figures and hold no limit, so they only run on request:

scripts/test tests/benchmarks -n 0 -s
"""

import statistics
import time
from concurrent.futures import ThreadPoolExecutor

from tests.lab.cluster import ACTIVATE, NEW_RAY, Cluster

ROUNDS = 5
HEAD = f"{ACTIVATE} && ray start --head --port=6379"
WORKER = f"{ACTIVATE} && ray start --address=10.9.0.10:6379"


def measure(**contenders):
    """Runs them in turn, so that a slow spell of the machine falls on all."""
    seconds = {name: [] for name in contenders}
    for _ in range(ROUNDS):
        for name, work in contenders.items():
            began = time.monotonic()
            work()
            seconds[name].append(time.monotonic() - began)
    for name, times in seconds.items():
        print(
            f"\n{name}: median {statistics.median(times):.2f} s ({min(times):.2f}-{max(times):.2f})"
        )


def quietly(cluster, *arguments, code=0):
    def work():
        run = cluster.start(*arguments)
        assert run.process.wait() == code, run.stderr

    return work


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
    measure(verify_dead_and_firewalled=quietly(cluster, "verify", code=1))


def test_up_against_a_hand_made_script(lab):
    cluster = Cluster(
        lab, 3, NEW_RAY, head_start_ray_commands=[HEAD], worker_start_ray_commands=[WORKER]
    )

    def ssh(names, command):
        with ThreadPoolExecutor() as pool:
            list(
                pool.map(lambda name: lab.laptop.sh(["ssh", f"lab@{name}", command], "ada"), names)
            )

    def script():
        ssh(cluster.names, f"{ACTIVATE} && ray stop --force")
        ssh(cluster.names[:1], HEAD)
        ssh(cluster.names[1:], WORKER)
        cluster.assert_whole()

    quietly(cluster, "up")()
    measure(
        script=script,
        up=quietly(cluster, "up", "-y"),
        status=quietly(cluster, "status"),
        up_no_restart=quietly(cluster, "up", "--no-restart"),
    )
