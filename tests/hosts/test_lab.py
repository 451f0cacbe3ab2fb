"""The lab keeps to itself, and leaves nothing on the machine."""

import json
import os
import signal
import subprocess
import sys
from pathlib import Path

from tests.lab.fixtures import ROOT
from tests.lab.hosts import poll

DOOMED_RUN = """
import json, sys
from types import SimpleNamespace
from tests.lab.hosts import Lab
from tests.lab.plant import confine

lab = Lab(None)
lab.small_disk("small", "1m")
lab.laptop.sh("mount -t cgroup2 none /sys/fs/cgroup && mkdir -p /sys/fs/cgroup/a/b", "root")
assert (lab.laptop.cgroup / "a/b").is_dir()
if "pids" in lab.cgroups:
    confine(SimpleNamespace(lab=lab), "w1", "pids", "pids.max", 70)
print(json.dumps([str(path) for path in (lab.folder, *lab.cgroups.values())]), flush=True)
sys.stdin.read()
"""


def test_a_killed_run_leaves_nothing_and_spares_another_lab(lab):
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    argv = [sys.executable, "-c", DOOMED_RUN]
    with subprocess.Popen(argv, cwd=ROOT, start_new_session=True, **pipes) as run:
        made = [Path(path) for path in json.loads(run.stdout.readline())]
        assert sum(path.exists() for path in made) >= 2
        os.killpg(run.pid, signal.SIGKILL)
    poll(lambda: not any(path.exists() for path in made), "the lab to be removed")
    assert "0::/processes\n" in lab.laptop.sh("cat /proc/self/cgroup", "ada")
