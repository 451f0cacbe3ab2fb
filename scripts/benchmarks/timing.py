"""What the benchmarks share."""

import statistics
import time

from tests.lab.cluster import ACTIVATE, NEW_RAY, Cluster

ROUNDS = 5
HEAD = f"{ACTIVATE} && ray start --head --port=6379"
WORKER = f"{ACTIVATE} && ray start --address=$RAY_HEAD_IP:6379"


def measure(rounds=ROUNDS, **contenders):
    """Runs them in turn, so that a slow spell falls on all. One may be (preparation, work)."""
    seconds = {name: [] for name in contenders}
    for _ in range(rounds):
        for name, steps in contenders.items():
            for step in steps if isinstance(steps, tuple) else [steps]:
                began = time.monotonic()
                step()
            seconds[name].append(time.monotonic() - began)
    medians = {name: statistics.median(times) for name, times in seconds.items()}
    for name, times in seconds.items():
        print(f"\n{name}: median {medians[name]:.2f} s ({min(times):.2f}-{max(times):.2f})", end="")
    return medians


def ratios(medians, *pairs):
    for ours, theirs in pairs:
        print(f"\n{ours} / {theirs} = {medians[ours] / medians[theirs]:.2f}", end="")


def quietly(cluster, *arguments, code=0, program=None):
    def work():
        run = cluster.start(*arguments, program=program)
        assert run.process.wait() == code, run.stderr

    return work


def as_users_have_it(lab):
    """1 + 3 hosts with Ray's defaults, in a file that `ray up` takes too."""
    cluster = Cluster(lab, 3, NEW_RAY)
    stop = f"{ACTIVATE} && ray stop"
    head, *workers = (host.address for host in cluster.hosts)
    cluster.config["provider"] |= {"head_ip": head, "worker_ips": workers}
    cluster.config["auth"]["ssh_private_key"] = "~/.ssh/id_ed25519"
    autoscaling = "--autoscaling-config=~/ray_bootstrap_config.yaml"
    cluster.config["head_start_ray_commands"] = [stop, f"{HEAD} {autoscaling}"]
    cluster.config["worker_start_ray_commands"] = [stop, WORKER]
    return cluster


def ray_up(cluster, is_working_mode, seconds):
    """Runs `ray up`, and returns how many nodes have a raylet in the end."""
    before, start = cluster.raylets(), cluster.config["head_start_ray_commands"]
    written = start[1]
    if is_working_mode:
        start[1] = written.replace("ray start", "RAY_enable_autoscaler_v2=0 ray start")
    cluster.write()
    start[1] = written
    words = [NEW_RAY / "bin/ray", "up", "-y", "--disable-usage-stats", "--no-config-cache"]
    cluster.lab.laptop.sh([*words, cluster.file], "ada", timeout=300)
    deadline = time.monotonic() + seconds
    while True:
        new = sum(bool(set(now) - set(before[name])) for name, now in cluster.raylets().items())
        if new == len(cluster.hosts) or time.monotonic() > deadline:
            return new
        time.sleep(0.5)
