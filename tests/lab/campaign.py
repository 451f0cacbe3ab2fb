"""Rounds of `up` and `down` under seeded random faults, judged by Ray and the process tables."""

import collections
import random
import shlex
import signal
import subprocess
import time
from concurrent.futures import ThreadPoolExecutor

from tests.lab.boot_services import with_cron
from tests.lab.cluster import ACTIVATE, BUG, HEAD_START, SMALL, WORKER_START, Cluster, leftovers
from tests.lab.hosts import poll
from tests.lab.indexes import Indexes, python_of_raylet
from tests.lab.lab_work import LabWork

DEADLINE = 300  # far above what the default time-outs and retries add up to
# A seed's cluster has the features that its remainder picks.
FEATURES = ["", "keepers", "storage", "", "keepers storage", "environment keepers storage"]
FIRST_SEED_WITH_WORK = 30  # earlier seeds stay as they were when a round of theirs failed
# Each outage lasts 1 to 5 s. The default retries span at least 7.
OUTAGES = {
    "refused": "tcp dport 22 reject with tcp reset",
    "dropped": "tcp dport 22 drop",
    "loss": "numgen random mod 100 < 30 drop",
}
DESTRUCTIVE = ("frozen", "killed", "gcs", "reboot")
BEFOREHAND = ("edit", "release", "leftovers")
LASTING = ("full", "read-only")  # until the command has ended, so it may have to fail
KINDS = [*OUTAGES, *DESTRUCTIVE, *BEFOREHAND, *LASTING, "clock", "second", "ourselves"]
STATE = "/home/lab/.local/state"
NEIGHBOUR = (
    f"{ACTIVATE} && RAY_AUTH_MODE=disabled ray start --head --port=6380 --temp-dir=/tmp/other "
    f"{SMALL} --include-dashboard=false --min-worker-port=21000 --max-worker-port=22000"
)
# The hosts share one kernel and so one clock. These move what sshcluster and its probes read of it.
_DATE = """#!/bin/sh
[ "$*" = +%s ] && echo $(($(/bin/date +%s) + $(cat ~/clock))) || exec /bin/date "$@"
"""
_TIME = """
import pathlib, time
time.time = lambda now=time.time: now() + int(pathlib.Path("/home/ada/clock").read_text() or 0)
"""


class Bystanders:
    """On every host, a script and a shell; on the last, another Ray cluster of the same user."""

    def __init__(self, hosts):
        self.hosts, self.pids = hosts, {}
        for host in hosts:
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
        return [
            a for p, a in leftovers(host).items() if p in sessions and sessions[p] not in spared
        ]


class Campaign:
    """One seed's lab. The seed fixes the faults, but not how they fall among Ray's steps."""

    def __init__(self, lab, release, seed, report=print):
        self.lab, self.release, self.seed, self.report = lab, release, seed, report
        self.features, self.tally = FEATURES[seed % len(FEATURES)].split(), collections.Counter()
        for name in ("head", "w1", "w2", "w3"):
            lab.small_disk(name, "16m")
        self.cluster = cluster = Cluster(lab, workers=3)
        self.plain = Cluster(lab, workers=3, file="plain.yaml")
        for host in cluster.hosts:
            host.sh(f"mkdir -p {STATE}")
            host.attach(lab.folder / f"disk-{host.name}", STATE)
            host.write("lab", "clock", "0")
            host.write("root", "date", _DATE, 0o755)
            with_cron(host)
        lab.laptop.write("ada", "clock", "0")
        lab.laptop.write("ada", "site/sitecustomize.py", _TIME)
        cluster.settings["keep_alive"] = "keepers" in self.features
        if "storage" in self.features:
            cluster.settings["storage"] = "~/results"
        if "environment" in self.features:
            Indexes(lab)
            cluster.settings["environment"] = {"packages": []}
            cluster.config["head_start_ray_commands"] = [HEAD_START]
            cluster.config["worker_start_ray_commands"] = [WORKER_START]
        self.work = LabWork(cluster, seed) if seed >= FIRST_SEED_WITH_WORK else None
        for host in cluster.hosts:  # on top of what the cards' stand-in has put there
            keep = "mkdir -p /run/kept && cp -a /usr/local/bin/nvidia-smi /run/kept 2>/dev/null"
            cover = "mount -t tmpfs none /usr/local/bin && cp -a date /run/kept/. /usr/local/bin"
            host.at_boot(f"{keep}; {cover}")
        self.bystanders, self.windows = Bystanders(cluster.hosts), {}
        for command in ("up", "down"):
            began = time.monotonic()
            cluster.run(command, "-y")
            self.windows[command] = min(20, time.monotonic() - began)

    def play(self, rounds):
        verdict = None
        for number in rounds:
            for command in ("up", "down"):
                if self.work and command == "up":
                    self.work.before_up()
                elif self.work and verdict == "ok":
                    self.work.before_down(self.listed)
                chance = random.Random(f"{self.seed} {number} {command}")
                faults, turn = self.draw(chance, self.windows[command]), Turn(self, command, chance)
                verdict = turn.play(faults)
                if self.work and command == "up" and verdict == "ok":
                    self.work.check_the_queue()
                struck = [kind for kind, _, _ in turn.struck]
                self.tally.update([f"{command}: {verdict}", *(f"fault: {kind}" for kind in struck)])
                self.tally["bystanders killed"] += self.bystanders.killed()
                drawn = [(k, host.name, round(at, 1), round(s, 1)) for k, host, at, s in faults]
                details = [] if verdict == "ok" else [*turn.notes, *(r.stderr for r in turn.runs)]
                title = f"seed {self.seed} round {number} {command}: {verdict} {drawn}"
                self.report(title, *details)

    def assert_all_right(self):
        assert not self.tally["bystanders killed"]
        assert not [key for key in self.tally if key.endswith(("false success", "hang", "failed"))]

    def draw(self, chance, window):
        """One to three faults, on a host each, at moments within the window."""
        cluster, faults = self.cluster, []
        kinds = chance.sample(KINDS, chance.randint(1, 3))
        hosts = chance.sample(cluster.hosts, len(kinds))
        for kind, host in zip(kinds, hosts, strict=True):
            if kind == "ourselves" and "second" in kinds:
                continue
            if kind == "gcs" and cluster.head in hosts and host is not cluster.head:
                continue
            where = cluster.head if kind == "gcs" else host
            faults.append((kind, where, chance.random() * window, chance.uniform(1, 5)))
        return faults

    @property
    def listed(self):
        return sorted(["head", *self.cluster.config["provider"]["worker_ips"]])


class Turn:
    """One command, its faults and its verdict."""

    def __init__(self, campaign, command, chance):
        self.campaign, self.command, self.chance = campaign, command, chance
        self.cluster, self.bystanders = campaign.cluster, campaign.bystanders
        self.runs, self.struck, self.killed_runs, self.notes = [], [], [], []

    def start(self):
        env = {"PYTHONPATH": "/home/ada/site"}
        self.runs.append(self.cluster.start(self.command, "-y", "--json", env=env))

    def is_running(self):
        return any(run.process.poll() is None for run in self.runs)

    def play(self, faults):
        for kind in BEFOREHAND:
            for _, host, _, seconds in (fault for fault in faults if fault[0] == kind):
                getattr(self, f"before_{kind}")(host, seconds)
                self.struck.append((kind, host.name, ""))
        self.start()
        began = time.monotonic()
        with ThreadPoolExecutor() as pool:
            during = (fault for fault in faults if fault[0] not in BEFOREHAND)
            list(pool.map(lambda fault: self.strike(began, *fault), during))
        verdict, lasting = self.judge(began), self.mend()
        named = (
            {host for hosts in self.last_word().findings().values() for host in hosts}
            if verdict == "failed"
            else set()
        )
        if named and named <= lasting:
            self.start()
            if (again := self.judge(time.monotonic())) != "ok":
                return again
            return "named the disk, and then succeeded"
        return verdict

    def before_edit(self, *_):
        config, features = self.cluster.config, self.campaign.features
        settings, provider = self.cluster.settings, config["provider"]
        edits = ["workers", "order", "labels", *sorted({"keepers", "environment"} & {*features})]
        self.notes.append(edit := self.chance.choice(edits))
        if edit == "workers":
            provider["worker_ips"] = sorted({*provider["worker_ips"]} ^ {"w2"})
        elif edit == "order":
            provider["worker_ips"].reverse()
        elif edit == "labels":
            settings["hosts"] = {"w1": {"labels": {"edit": str(self.chance.randrange(99))}}}
        elif edit == "keepers":
            settings["keep_alive"] = not settings["keep_alive"]
        else:
            packages = settings["environment"]["packages"]
            packages[:] = [] if packages else ["ujson"]

    def before_release(self, *_):
        """The cluster is as the first release left it."""
        plain = self.campaign.plain
        if self.command == "down":
            self.cluster.run("down", "-y")
        plain.config["provider"]["worker_ips"] = self.campaign.listed[1:]
        plain.start("up", "-y", program=self.campaign.release / "bin/sshcluster").process.wait()

    def before_leftovers(self, host, seconds):
        """A worker started by hand: for `up`, a second raylet, or one that waits for no head."""
        name = host.name if host.name in self.campaign.listed[1:] else "w1"
        variables = {"RAY_HEAD_IP": self.cluster.head.address}
        self.cluster.lab[name].start(f"{ACTIVATE}; exec {WORKER_START}", env=variables)
        time.sleep(seconds / 2)

    def strike(self, began, kind, host, moment, seconds):
        while self.is_running() and time.monotonic() < began + moment:
            time.sleep(0.05)
        if not self.is_running():
            return
        if kind in OUTAGES:
            host.firewall(OUTAGES[kind])
            time.sleep(seconds)
            host.firewall()
        elif kind == "reboot":
            host.reboot()
        elif kind == "full":
            host.sh(f"head -c 32M /dev/zero > {STATE}/filler", "root", check=False)
        elif kind == "read-only":
            mounts = (f"mount -o remount,bind,ro {place}" for place in ("/home/lab", STATE))
            host.sh(" && ".join(["mount --rbind /home/lab /home/lab", *mounts]), "root")
        elif kind == "clock":
            jump = str(round((seconds - 3) * 50_000))
            host.write("lab", "clock", jump)
            self.cluster.lab.laptop.write("ada", "clock", str(-int(jump)))
        elif kind == "second":
            self.start()
        elif kind == "ourselves":
            self.killed_runs.append(self.runs[0])
            subprocess.run(["pkill", "-KILL", "-P", str(self.runs[0].process.pid)])
            self.runs[0].process.wait()
            self.start()
        else:
            name = "gcs_server" if kind == "gcs" else "raylet"
            if not (pids := set(host.pids(name)) - self.bystanders.pids[host]):
                return
            how = signal.SIGSTOP if kind == "frozen" else signal.SIGKILL
            host.sh(["kill", f"-{how.value}", *pids], check=False)
        self.struck.append((kind, host.name, "".join(run.stderr for run in self.runs)))

    def mend(self):
        """Returns the hosts that had a lasting fault."""
        for kind, name, _ in self.struck:
            host = self.cluster.lab[name]
            if kind == "reboot":
                self.bystanders.settle(host)
            elif kind in LASTING:
                host.sh(f"rm {STATE}/filler" if kind == "full" else "umount -l /home/lab", "root")
        return {name for kind, name, _ in self.struck if kind in LASTING}

    def last_word(self):
        ended = [run for run in self.runs if run not in self.killed_runs]
        return ([run for run in ended if "lock" not in run.findings()] or ended)[-1]

    def judge(self, began):
        while self.is_running() and time.monotonic() < began + DEADLINE:
            time.sleep(0.1)
        if self.is_running():
            for run in self.runs:
                subprocess.run(["pkill", "-KILL", "-P", str(run.process.pid)])
            return "hang"
        if (run := self.last_word()).process.returncode or BUG in run.stderr:
            return "failed"
        # A worker that has left the file and could not be stopped gets a warning.
        unseen = {host for host, state in run.by_host("state").items() if state == "unknown"}
        idle = [h for h in self.cluster.hosts if h.name not in unseen - {*self.campaign.listed}]
        if self.command == "up":
            idle = [host for host in idle if host.name not in self.campaign.listed]
        self.notes += (left := [args for host in idle for args in self.bystanders.others(host)])
        if not left and (self.command == "down" or self.is_whole()):
            return "ok"
        is_excused = not left and self.was_struck_after_the_last_look()
        return "struck after the last look" if is_excused else "false success"

    def is_whole(self):
        cluster, listed = self.cluster, self.campaign.listed
        try:
            python = (
                shlex.quote(python_of_raylet(cluster.head))
                if "environment" in cluster.settings
                else "env/bin/python"
            )
            python = f"timeout 100 {python}"
            if cluster.settings.get("tls"):
                python = (
                    f"env $(grep -zhs '^RAY_.*TLS' /proc/*/environ | sort -zu | xargs -0) {python}"
                )
            assert list(cluster.judge("10.9.0.10:6379", python)) == listed
            if self.campaign.work:
                self.campaign.work.check_after_up(listed)
            if "storage" in cluster.settings:
                cluster.lab["w1"].sh(": <>/dev/tcp/head/8270")
            for name in listed:
                keepers = str(cluster.lab[name].processes()).count("sshcluster.keeper.main")
                assert keepers == cluster.settings["keep_alive"], f"{keepers} keepers on {name}"
        except (AssertionError, ValueError) as error:
            self.notes.append(str(error)[-3000:])
            return False
        return True

    def was_struck_after_the_last_look(self):
        looks = sum(run.stderr.count("taking a last look") for run in self.runs)
        return any(
            kind in DESTRUCTIVE and said.count("taking a last look") == looks
            for kind, _, said in self.struck
        )
