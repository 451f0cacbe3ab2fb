"""The queue on real hosts. Ray is told of GPUs that are not there. tests/long has the faults."""

import json

from tests.lab.cluster import Cluster
from tests.lab.hosts import poll

NOTE_TURN = """
import os, socket, sys, time
given = (os.environ[name] for name in ("CUDA_VISIBLE_DEVICES", "OMP_NUM_THREADS"))
print(sys.argv[1], *given, file=open(os.path.expanduser("~/turns"), "a"), flush=True)
open("where", "w").write(os.getcwd() + " " + os.environ["SSHCLUSTER_JOB"])
while os.path.exists(os.path.expanduser("~/hold")):
    time.sleep(0.05)
"""


def with_gpus(lab, **how):
    cluster = Cluster(lab, **how)
    cluster.settings["hosts"] = {"w1": {"gpus": 1, "cpus": 2, "waive": ["gpus", "cpus"]}}
    lab.laptop.write("ada", "project/turn.py", NOTE_TURN)
    return cluster


def queue(cluster, name, *flags):
    words = ["-d", f"--name={name}", *flags, "project/turn.py", "--json", "--", name]
    return cluster.start("submit", *words).finish(0).json["job"]["id"]


def test_jobs_take_turns_at_one_card(lab):
    cluster = with_gpus(lab)
    worker = lab["w1"]
    cluster.run("up")
    worker.write("lab", "hold", "")
    first = queue(cluster, "first", "--gpus=1", "--cpus=2")
    queue(cluster, "second", "--gpus=1")
    queue(cluster, "third", "--gpus=1")
    poll((worker.home() / "turns").exists, "the first job")
    cluster.run("jobs", "--front", "third")
    assert cluster.run("down", code=1).json["jobs"] == [f"submitted job {first}"]
    worker.sh("rm hold")
    cluster.run("jobs", "--follow", "second", "--fetch", "first")
    assert worker.sh("cat turns").splitlines() == ["first 0 2", "third 0 1", "second 0 1"]
    fetched = lab.laptop.home("ada") / "sshcluster-jobs" / first
    assert (fetched / "work/where").read_text() == f"/home/lab/sshcluster-jobs/{first}/work {first}"
    record = json.loads((fetched / "run.json").read_text())
    assert (record["hosts"], record["cards"], record["exit_code"]) == (["w1"], [["0"]], 0)
    cluster.run("jobs", "--rm", "first")
    assert not (worker.home() / "sshcluster-jobs" / first).exists()
    cluster.run("down")
    cluster.assert_nothing_runs()
