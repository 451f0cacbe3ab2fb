"""sshcluster as a user runs it, and a judge that does not take its word for anything."""

import contextlib
import json
import os
import re
import subprocess
import tempfile
import time

import yaml

from tests.lab.hosts import CACHE, first_child, poll

NEW_RAY, OLD_FULL_RAY = CACHE / "ray-new", CACHE / "ray-old"
# Without its extras Ray starts in two thirds of the time, so most tests take these.
BARE_RAY, OLD_RAY = CACHE / "ray-bare", CACHE / "ray-old-bare"
MIDDLE_RAY = CACHE / "ray-middle-bare"
# These check no token by themselves, so they are started only if the file says what it wants.
AUTH_MODES = {OLD_RAY: "disabled", OLD_FULL_RAY: "disabled", MIDDLE_RAY: "token"}
ACTIVATE = "source ~/env/bin/activate"
# Two cores have to carry every node.
SMALL = "--num-cpus=1 --object-store-memory=80000000"
HEAD_START = f"ray start --head --port=6379 --include-dashboard=false --no-monitor {SMALL}"
WORKER_START = f"ray start --address=$RAY_HEAD_IP:6379 {SMALL}"
# One process fewer to start, where Ray knows the flag.
LEAN = "--include-log-monitor=false"
WITH_DASHBOARD = [f"{ACTIVATE} && ray start --head {SMALL}"]

JUDGE = """
import json, socket, sys, ray
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy as On
ray.init(address=sys.argv[1], logging_level="error", log_to_driver=False)
alive = [node for node in ray.nodes() if node["Alive"]]
where = ray.remote(num_cpus=0)(lambda: socket.gethostname())
tasks = [where.options(scheduling_strategy=On(n["NodeID"], False)).remote() for n in alive]
names = ray.get(tasks, timeout=90)
print("verdict", json.dumps(sorted(zip(names, alive), key=lambda pair: pair[0])))
"""
BUG = "bug in sshcluster"  # it may come as a warning, or as the reason for an expected exit 1


class Run:
    """One sshcluster command, started on a host."""

    def __init__(self, host, argv, user, env):
        self._files = [tempfile.TemporaryFile() for _ in range(2)]  # noqa: SIM115
        self._began = time.monotonic()
        self.process = host.start(argv, user, env, stdout=self._files[0], stderr=self._files[1])

    def _read(self, index):
        return os.pread(self._files[index].fileno(), 1 << 24, 0).decode(errors="replace")

    @property
    def stdout(self):
        return self._read(0)

    @property
    def stderr(self):
        return self._read(1)

    def wait_for(self, text):
        def seen():
            ended = self.process.poll() is not None
            assert text in self.stderr or not ended, f"ended without {text!r}:\n{self.stderr}"
            return text in self.stderr

        poll(seen, repr(text), 180)

    def events(self):
        """What `watch --json` has said so far, as (event, host)."""
        said = self.stdout
        assert BUG not in said
        lines = said.splitlines()[: said.count("\n")]
        return [(each["event"], each["host"]) for each in map(json.loads, lines)]

    def wait_for_event(self, event, host=None, count=1):
        def seen():
            ended = self.process.poll() is not None
            enough = self.events().count((event, host)) >= count
            assert enough or not ended, f"ended without {event} {host}:\n{self.stdout}{self.stderr}"
            return enough

        try:
            poll(seen, f"{event} {host}", 180)
        except AssertionError:
            print(*(line[line.find('"time"') :] for line in self.stdout.splitlines()), sep="\n")
            raise

    def signal(self, number):
        os.kill(first_child(self.process.pid), number)

    def signal_group(self, number):
        """As a terminal does, to the command and its children. nsenter, above it, is spared."""
        child = first_child(self.process.pid)
        for pid in subprocess.check_output(["pgrep", "-g", str(os.getpgid(child))]).split():
            if int(pid) != self.process.pid:
                with contextlib.suppress(ProcessLookupError):
                    os.kill(int(pid), number)

    def finish(self, code, seconds=240):
        try:
            self.process.wait(seconds)
        except subprocess.TimeoutExpired:
            raise AssertionError(f"still running after {seconds} s:\n{self.stderr}") from None
        print(f"{self.stderr}{self.stdout}[{time.monotonic() - self._began:.1f} s]")
        assert self.process.returncode == code
        # A host's output has a |, and that of a job's task has its pid.
        assert not re.search(r"^(?!\S*\(\w+ pid=)[^|\n]*Traceback", self.stderr, re.M)
        assert BUG not in self.stderr + self.stdout
        return self

    @property
    def json(self):
        return json.loads(self.stdout)

    def by_host(self, field):
        return {node["host"]: node[field] for node in self.json["nodes"]}

    def findings(self, severity="error"):
        """check -> the hosts that it names."""
        found = {}
        for finding in self.json["findings"]:
            if finding["severity"] == severity:
                found[finding["check"]] = sorted(found.get(finding["check"], []) + finding["hosts"])
        return found


class Cluster:
    """A cluster file on the laptop, and hosts with Ray in ~/env."""

    def __init__(self, lab, workers=1, ray=BARE_RAY, user="lab", file="cluster.yaml", **keys):
        self.lab, self.user, self.file = lab, user, file
        self.names = ["head", *(f"w{number + 1}" for number in range(workers))]
        self.hosts = [lab[name] for name in self.names]
        self.head = self.hosts[0]
        lean = f" {LEAN}" if ray == BARE_RAY else ""
        self.config = {
            "cluster_name": "test",
            "provider": {"type": "local", "head_ip": "head", "worker_ips": self.names[1:]},
            "auth": {"ssh_user": user},
            "head_start_ray_commands": [
                f"{ACTIVATE} && ray stop",
                f"{ACTIVATE} && {HEAD_START}{lean}",
            ],
            "worker_start_ray_commands": [
                f"{ACTIVATE} && ray stop",
                f"{ACTIVATE} && {WORKER_START}{lean}",
            ],
            **keys,
        }
        for host in self.hosts if ray else ():
            self.install(host, ray)

    def install(self, host, ray):
        link = host.home(self.user) / "env"
        link.unlink(missing_ok=True)
        link.symlink_to(ray)
        if host is self.head and ray in AUTH_MODES:
            self.config.setdefault("auth_mode", AUTH_MODES[ray])

    @property
    def settings(self):
        return self.config["provider"].setdefault("sshcluster", {})

    def write(self, host=None, user="ada"):
        (host or self.lab.laptop).write(user, self.file, yaml.safe_dump(self.config))

    def start(self, *arguments, env=None, host=None, user="ada", program=None):
        host = host or self.lab.laptop
        self.write(host, user)
        argv = [
            program or self.lab.product / "bin/sshcluster",
            arguments[0],
            self.file,
            *arguments[1:],
        ]
        return Run(host, argv, user, env)

    def run(self, *arguments, code=0, seconds=240, **how):
        return self.start(*arguments, "--json", **how).finish(code, seconds)

    def judge(self, address="auto", python="env/bin/python"):
        """Ray's record of each node that ran a task, by host. The script comes by a plain ssh."""
        self.head.write(self.user, "judge.py", JUDGE, 0o644)
        login = [
            "-o",
            "StrictHostKeyChecking=no",
            "-o",
            "UserKnownHostsFile=/dev/null",
            "-F",
            "none",
        ]
        argv = ["ssh", *login, "-l", self.user, "head", f"{python} - {address} < judge.py"]
        return verdict(self.lab.laptop.sh(argv, user="ada"))

    def assert_whole(self, **how):
        nodes = self.judge(**how)
        assert list(nodes) == sorted(self.names)
        return nodes

    def node_ids(self):
        return {name: node["NodeID"] for name, node in self.judge().items()}

    def raylets(self):
        return {host.name: host.pids("raylet", self.user) for host in self.hosts}

    def assert_nothing_runs(self):
        for host in self.hosts:
            assert leftovers(host, self.user) == {}


def verdict(output):
    pairs = json.loads(output.partition("verdict ")[2].splitlines()[0])
    assert len(dict(pairs)) == len(pairs), f"a host is listed twice: {pairs}"
    return dict(pairs)


def leftovers(host, user="lab"):
    """All that the user runs, but for an SSH session that is just closing."""
    closing = ("sshd", "bash --norc -c IFS= read")
    return {pid: args for pid, args in host.processes(user).items() if not args.startswith(closing)}


def count_starts(cluster, worker_start=WORKER_START):
    """Returns a function that tells how often each host's start commands have run."""
    note = "echo started >> starts"
    cluster.config["head_start_ray_commands"] = [note, f"{ACTIVATE} && {HEAD_START} {LEAN}"]
    cluster.config["worker_start_ray_commands"] = [note, f"{ACTIVATE} && {worker_start}"]
    return lambda: {h.name: (h.home() / "starts").read_text().count("\n") for h in cluster.hosts}
