"""Rounds of `up` and `down` under seeded random faults, judged by Ray and the process tables."""

import collections
import json
import os
import random
import signal
import subprocess
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from scripts.benchmarks.timing import as_users_have_it, ray_up
from tests.lab.cluster import ACTIVATE, SMALL, WORKER_START, Cluster, leftovers
from tests.lab.hosts import poll

FIRST_SEED = int(os.environ.get("FIRST_SEED", "0"))
SEEDS = range(FIRST_SEED, FIRST_SEED + int(os.environ.get("SEEDS", "10")))
ROUNDS = 10  # for each seed
DEADLINE = 300  # far above what the default time-outs and retries add up to
# Each outage lasts 1 to 5 s. The default retries span at least 7.
OUTAGES = {
    "refused": "tcp dport 22 reject with tcp reset",
    "dropped": "tcp dport 22 drop",
    "loss": "numgen random mod 100 < 30 drop",
}
KINDS = [*OUTAGES, "frozen", "killed", "gcs", "reboot", "leftovers", "second", "ourselves"]
DESTRUCTIVE = ("frozen", "killed", "gcs", "reboot")
NEIGHBOUR = (
    f"{ACTIVATE} && RAY_AUTH_MODE=disabled ray start --head --port=6380 --temp-dir=/tmp/other "
    f"{SMALL} --include-dashboard=false --min-worker-port=21000 --max-worker-port=22000"
)


class Bystanders:
    """On every host, a script and a shell; on the last, another Ray cluster of the same user."""

    def __init__(self, cluster):
        self.hosts, self.pids = cluster.hosts, {}
        for host in self.hosts:
            self.settle(host)

    def settle(self, host):
        host.write("lab", "gpu_monitor.py", "import time; time.sleep(1e6)")
        host.start("python3 gpu_monitor.py raylet; true")
        if host is self.hosts[-1]:
            host.sh(NEIGHBOUR)
        poll(lambda: str(host.processes()).count("gpu_monitor") == 2, "the monitor")
        names = ("gpu_monitor", "raylet/raylet", "gcs/gcs_server")
        theirs = {
            p: a for p, a in host.processes().items() if "gpu_monitor" in a or "/tmp/other" in a
        }
        self.pids[host] = {pid for pid, args in theirs.items() if any(n in args for n in names)}

    def killed(self):
        return sum(len(pids - set(host.processes())) for host, pids in self.pids.items())

    def others(self, host):
        """What runs there and is neither a bystander nor a child of one."""
        table = host.sh("ps -u lab -o pid=,sid=", "root", check=False).split()
        sessions = dict(zip(map(int, table[::2]), table[1::2], strict=True))
        spared = {sessions.get(pid) for pid in self.pids[host]}
        return {
            p: a for p, a in leftovers(host).items() if p in sessions and sessions[p] not in spared
        }


class Round:
    """One command and its faults."""

    def __init__(self, cluster, bystanders, command):
        self.cluster, self.bystanders, self.command = cluster, bystanders, command
        self.runs, self.struck, self.killed_runs = [], [], []

    def start(self):
        self.runs.append(self.cluster.start(self.command, "-y", "--json"))

    def is_running(self):
        return any(run.process.poll() is None for run in self.runs)

    def play(self, faults):
        """Returns the exit code and the run that had the last word; None for a hang."""
        for fault in (fault for fault in faults if fault[0] == "leftovers"):
            self.leave_something(*fault)
        self.start()
        began = time.monotonic()
        with ThreadPoolExecutor() as pool:
            list(pool.map(lambda fault: self.strike(began, *fault), faults))
        while self.is_running() and time.monotonic() < began + DEADLINE:
            time.sleep(0.1)
        if self.is_running():
            return None
        ended = [run for run in self.runs if run not in self.killed_runs]
        with_lock = [run for run in ended if "lock" not in run.findings()]
        return (with_lock or ended)[-1]

    def leave_something(self, _, host, moment, seconds):
        """A worker started by hand: for `up`, a second raylet, or one that waits for no head."""
        self.cluster.lab["w1" if host is self.cluster.head else host.name].start(
            f"{ACTIVATE}; exec {WORKER_START}", env={"RAY_HEAD_IP": self.cluster.head.address}
        )
        time.sleep(seconds / 2)
        self.struck.append(("leftovers", host.name, ""))

    def strike(self, began, kind, host, moment, seconds):
        while self.is_running() and time.monotonic() < began + moment:
            time.sleep(0.05)
        if kind == "leftovers" or not self.is_running():
            return
        if kind in OUTAGES:
            host.firewall(OUTAGES[kind])
            time.sleep(seconds)
            host.firewall()
        elif kind == "reboot":
            host.reboot()
        elif kind == "second":
            self.start()
        elif kind == "ourselves":
            self.killed_runs.append(self.runs[0])
            subprocess.run(["pkill", "-KILL", "-P", str(self.runs[0].process.pid)])
            self.runs[0].process.wait()
            self.start()
        else:
            name, how = ("gcs_server" if kind == "gcs" else "raylet"), signal.SIGKILL
            pids = set(host.pids(name)) - self.bystanders.pids[host]
            if not pids:
                return
            how = signal.SIGSTOP if kind == "frozen" else how
            host.sh(["kill", f"-{how.value}", *pids], check=False)
        self.struck.append((kind, host.name, "".join(run.stderr for run in self.runs)))

    def was_struck_after_the_last_look(self):
        looks = sum(run.stderr.count("taking a last look") for run in self.runs)
        return any(
            kind in DESTRUCTIVE and said.count("taking a last look") == looks
            for kind, _, said in self.struck
        )


def draw(chance, cluster, window):
    """One to three faults, on a host each, at moments within the window."""
    kinds = chance.sample(KINDS, chance.randint(1, 3))
    hosts = chance.sample(cluster.hosts, len(kinds))
    faults = []
    for kind, host in zip(kinds, hosts, strict=True):
        if kind == "ourselves" and "second" in kinds:
            continue
        if kind == "gcs" and cluster.head in hosts and host is not cluster.head:
            continue
        where = cluster.head if kind == "gcs" else host
        faults.append((kind, where, chance.random() * window, chance.uniform(1, 5)))
    return faults


def is_whole(cluster):
    try:
        return list(cluster.judge("10.9.0.10:6379", "timeout 100 env/bin/python")) == cluster.names
    except AssertionError:
        return False


@pytest.mark.parametrize("seed", SEEDS)
def test_campaign(lab, seed):
    chance, cluster, tally = random.Random(seed), Cluster(lab, workers=3), collections.Counter()
    bystanders, windows = Bystanders(cluster), {}
    for command in ("up", "down"):
        began = time.monotonic()
        cluster.start(command, "-y").process.wait()
        windows[command] = time.monotonic() - began
    for number in range(ROUNDS):
        for command in ("up", "down"):
            faults = draw(chance, cluster, windows[command])
            played = Round(cluster, bystanders, command)
            run = played.play(faults)
            verdict = judge(cluster, bystanders, played, run)
            tally.update(
                [f"{command}: {verdict}", *(f"fault: {kind}" for kind, _, _ in played.struck)]
            )
            rebooted = [lab[name] for kind, name, _ in played.struck if kind == "reboot"]
            for host in rebooted:
                bystanders.settle(host)
            tally["bystanders killed"] += bystanders.killed()
            if verdict != "ok":
                drawn = [
                    (kind, host.name, round(at, 1), round(s, 1)) for kind, host, at, s in faults
                ]
                report(
                    f"seed {seed} round {number} {command}: {verdict} {drawn}",
                    *(r.stderr for r in played.runs),
                )
    report(f"tally {seed} {json.dumps(tally)}")
    assert not tally["bystanders killed"]
    assert not [key for key in tally if key.endswith(("false success", "hang", "failed"))]


def judge(cluster, bystanders, played, run):
    if run is None:
        for each in played.runs:
            subprocess.run(["pkill", "-KILL", "-P", str(each.process.pid)])
        return "hang"
    if run.process.returncode:
        return "failed"
    if played.command == "down":
        left = [a for host in cluster.hosts for a in bystanders.others(host).values()]
        if left:
            report(str(left))
        return "false success" if left else "ok"
    if is_whole(cluster):
        return "ok"
    return (
        "struck after the last look" if played.was_struck_after_the_last_look() else "false success"
    )


def report(*texts):
    """Parallel runs capture what is printed, so this goes to a file if one is named."""
    with open(os.environ.get("CAMPAIGN_LOG", "/dev/stdout"), "a") as file:
        print(*texts, sep="\n", file=file)


@pytest.mark.parametrize("is_working_mode", [False, True], ids=["as-shipped", "autoscaler-v1"])
def test_ray_up_without_faults(lab, is_working_mode):
    cluster, nodes = as_users_have_it(lab), []
    for _ in range(10):
        started = ray_up(cluster, is_working_mode, seconds=45)
        nodes.append(
            poll(lambda n=started: len(cluster.judge()) >= n and n, "its nodes to run tasks")
        )
        for host in cluster.hosts:
            host.reboot()
        lab.laptop.sh("rm -rf /tmp/ray", "ada")  # its own note of what is running
    report(f"ray up, working mode {is_working_mode}: nodes of 4 in each round: {nodes}")
