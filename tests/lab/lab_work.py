"""What a lab does with a cluster between a campaign's commands, and what then has to hold."""

import contextlib
import random
import subprocess

from tests.lab.data import fill, versions
from tests.lab.gpus import FOLDER, HostCards, uuid
from tests.lab.hosts import poll

# A seed has the work that its remainder picks.
KINDS = ["queue data", "cards lent", "tls data lent", "queue cards tls", "data queue lent"]


class LabWork:
    def __init__(self, cluster, seed):
        self.cluster, self.kinds = cluster, KINDS[seed % len(KINDS)].split()
        self._chance = random.Random(f"{seed} work")
        self._waiting = self._data = self._taken = None
        cluster.settings["tls"] = "tls" in self.kinds
        fill(cluster.lab.laptop, "ada", "project", {"README": ""})
        if "data" in self.kinds:
            cluster.settings["data"] = ["./data"]
        if "cards" in self.kinds:
            self._cards = HostCards(cluster.lab["w1"])
            self._cards.start_stranger_at_boot("$(cat /home/root/card)")
        self.before_up()

    def before_up(self):
        if "data" in self.kinds:
            self._data = fill(self.cluster.lab.laptop, "ada", "data", {"changing": 20_000_000})
        if "cards" in self.kinds:
            worker = self.cluster.lab["w1"]
            for pid in worker.pids("sleep", "bob"):
                worker.sh(f"kill {pid}", "bob")
            poll(lambda: not worker.pids("sleep", "bob"), "the last stranger to leave")
            self._taken = self._chance.randrange(3)
            worker.write("root", "card", str(self._taken), 0o644)
            worker.sh(f"rm -f {FOLDER}/users/*", "root")
            self._cards.start_stranger(self._taken)

    def check_after_up(self, listed):
        lab = self.cluster.lab
        for name in listed if self._data else ():
            assert self._data in versions(lab[name]), f"{name} lacks the data"
        if self._taken is not None:
            worker = lab["w1"]
            environs = worker.sh("for p in $(pgrep -x raylet); do cat /proc/$p/environ; done")
            free = ",".join(uuid(card) for card in range(3) if card != self._taken)
            assert f"CUDA_VISIBLE_DEVICES={free}\0" in environs, "Ray has the stranger's card"

    def check_the_queue(self):
        """Once the disks are mended: no job begins while its history cannot be written."""
        if not (job := self._waiting):
            return
        self._waiting, head = None, self.cluster.head
        # A fault may end it once it has begun. It must not be lost before, or begin twice.
        run = self.cluster.start("jobs", "--follow", job, "--json")
        with contextlib.suppress(subprocess.TimeoutExpired):
            run.process.wait(120)
        notes = "cut -c-99 sshcluster-jobs/*/.*-history; tail .local/state/*/queue.log"
        assert run.process.poll() is not None, (run.stderr, head.sh(notes, check=False))
        output = head.sh(f"cat sshcluster-jobs/{job}/output.log", check=False)
        state = run.json["job"]
        assert state["attempts"] == 1, state
        assert max(output.count("began 0"), output.count("began 1")) <= 1, output
        assert state["status"] != "SUCCEEDED" or output.count("began") == 2, output

    def before_down(self, listed):
        """The cluster is whole, and no fault is in force."""
        if "lent" in self.kinds:
            self.cluster.run("down", "-y", "--hosts=w3", "--for=1h")
            listed = [name for name in listed if name != "w3"]
        if "queue" in self.kinds:
            holding = self._submit(len(listed), "echo holding; sleep 1000")
            log = self.cluster.head.home() / f"sshcluster-jobs/{holding}/output.log"
            poll(lambda: log.exists() and log.read_text().count("holding") == len(listed), "a job")
            self._waiting = self._submit(2, 'echo "began $NODE_RANK"')

    def _submit(self, nodes, command):
        words = ["-d", "--json", f"--nodes={nodes}", "--cpus=1", "--working-dir=project", "--"]
        return (
            self.cluster.start("submit", *words, "bash", "-c", command).finish(0).json["job"]["id"]
        )
