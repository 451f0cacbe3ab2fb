"""`down` ends this cluster's Ray, all of it, and nothing else."""

from tests.lab.cluster import (
    ACTIVATE,
    BARE_RAY,
    HEAD_START,
    SMALL,
    WORKER_START,
    Cluster,
    leftovers,
)
from tests.lab.hosts import poll

BUSY = """
import subprocess, ray
ray.init(address="auto")

@ray.remote(num_cpus=1)
class Busy:
    def spawn(self):
        subprocess.Popen(["sleep", "1001"])
        subprocess.run("setsid sleep 1002 >/dev/null 2>&1 &", shell=True)
        subprocess.run("env -i setsid sleep 1003 &", shell=True)
        subprocess.Popen(["bash", "-c", "trap '' TERM HUP; sleep 1004; true"])
    def spin(self):
        while True:
            pass

actors = [Busy.options(lifetime="detached").remote() for _ in ray.nodes()]
ray.get([actor.spawn.remote() for actor in actors])
actors[-1].spin.remote()
"""
SLEEPER = "import time; time.sleep(1000)"


def start_by_hand(host, command, user="lab", env=None):
    """From a shell that stays, as a user's does; Ray shares its session."""
    host.start(f"{ACTIVATE}; {command} && touch by-hand; sleep 2000; true", user, env)
    poll((host.home(user) / "by-hand").exists, f"{command} on {host.name}", 120)
    (host.home(user) / "by-hand").unlink()


def a_busy_cluster_goes_and_the_bystanders_stay(lab, ray, by_hand):
    cluster = Cluster(lab, ray=ray)
    head, worker = cluster.hosts
    no_auth = {"RAY_AUTH_MODE": "disabled"}
    other = f"ray start --head --include-dashboard=false {SMALL} --dashboard-agent-listen-port=0"
    (worker.home("bob") / "env").symlink_to(ray)
    start_by_hand(
        head,
        f"{other} --port=6380 --temp-dir=/tmp/other --min-worker-port=21000 "
        "--max-worker-port=22000",
        env=no_auth,
    )
    start_by_hand(
        worker,
        f"{other} --port=6379 --temp-dir=/tmp/bob --min-worker-port=21000 --max-worker-port=22000",
        "bob",
        no_auth,
    )
    for host in cluster.hosts:
        host.write("lab", "gpu_monitor.py", SLEEPER)
        host.start("exec env/bin/python gpu_monitor.py --gcs-address=10.9.0.10:6379 raylet")
        poll(lambda host=host: "gpu_monitor" in str(host.processes()), "the monitor")

    def lasting(host, user="lab"):
        """Ray's idle workers and helpers come and go by themselves."""
        names = ("raylet", "gcs_server", "monitor.py", "sleep 2000", "tail -f")
        return {pid for pid, args in host.processes(user).items() if any(n in args for n in names)}

    spared = {head: lasting(head), worker: lasting(worker)}
    bobs = lasting(worker, "bob")
    if by_hand:
        start_by_hand(head, HEAD_START)
        start_by_hand(worker, WORKER_START, env={"RAY_HEAD_IP": head.address})
    else:
        cluster.run("up")
    worker.start("exec tail -f /tmp/ray/session_latest/logs/raylet.out")
    head.write("lab", "busy.py", BUSY)
    head.sh("RAY_ADDRESS=10.9.0.10:6379 env/bin/python busy.py")
    assert all("sleep 1003" in host.processes().values() for host in cluster.hosts)

    run = cluster.run("down", "-y")

    assert run.by_host("state") == {"head": "stopped", "w1": "stopped"}
    assert run.findings("warning") == {"other-cluster": ["head"]}
    assert all(pids <= set(host.processes()) for host, pids in spared.items())
    assert bobs == lasting(worker, "bob")
    left = [args for pid, args in leftovers(worker).items() if pid not in spared[worker]]
    assert [args for args in left if "sleep 2000" not in args] == [
        "tail -f /tmp/ray/session_latest/logs/raylet.out"
    ]
    assert len(left) == (3 if by_hand else 1)  # the user's shell and its sleep
    assert not [
        args for args in head.processes().values() if "sleep 100" in args or "/tmp/ray/" in args
    ]
    assert (
        head.sh("ss -Hltn sport = :6379; ls /tmp/ray/ray_current_cluster 2>/dev/null; true") == ""
    )
    assert list(cluster.judge("10.9.0.10:6380", "RAY_AUTH_MODE=disabled env/bin/python")) == [
        "head"
    ]

    cluster.run("down", "--all-ray")
    assert [args for args in leftovers(head).values() if "sleep 2000" not in args] == [
        "env/bin/python gpu_monitor.py --gcs-address=10.9.0.10:6379 raylet"
    ]
    assert bobs == lasting(worker, "bob")


def test_a_busy_cluster_goes_and_the_bystanders_stay(lab):
    a_busy_cluster_goes_and_the_bystanders_stay(lab, BARE_RAY, by_hand=False)
