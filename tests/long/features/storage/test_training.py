"""Real Tune and Train runs, on hosts that share no disk and call themselves 127.0.1.1."""

import itertools
import json
import re

import pytest

from tests.hosts.features.storage.test_training import (
    rename_interface,
    variables_of_raylet,
    with_pyarrow,
)
from tests.lab.cluster import NEW_RAY, Cluster
from tests.lab.fixtures import ROOT
from tests.lab.hosts import CACHE, poll
from tests.lab.schedulers import Slurm

EXAMPLES = ROOT / "docs/examples"
TORCH = CACHE / "torch"
UNEDITED = """
import socket, tempfile
from ray import tune

def trial(config):
    assert config["x"] < 3
    with tempfile.TemporaryDirectory() as folder:
        open(f"{folder}/{socket.gethostname()}", "w").close()
        tune.report({"x": config["x"]}, checkpoint=tune.Checkpoint.from_directory(folder))

tune.Tuner(trial, param_space={"x": tune.grid_search([1, 2, 3])}).fit()
"""


def training_cluster(lab, workers, ray=NEW_RAY, heads_cpus=1):
    cluster, start = Cluster(lab, workers, ray), "PATH=~/env/bin:$PATH; ray start"
    store = "--object-store-memory=200000000"
    cluster.config["head_start_ray_commands"] = [f"{start} --head --num-cpus={heads_cpus} {store}"]
    cluster.config["worker_start_ray_commands"] = [
        f"{start} --address=$RAY_HEAD_IP:6379 --num-cpus=1 {store}"
    ]
    cluster.settings["storage"] = "~/ray_results"
    for example in EXAMPLES.glob("*.py"):
        lab.laptop.write("ada", f"project/{example.name}", example.read_text())
    return cluster


def test_torch_trains_on_two_nodes_and_its_checkpoint_loads_on_the_laptop(lab):
    cluster = training_cluster(lab, 1, TORCH)
    rename_interface(lab["w1"], "enp5s0")
    assert "127.0.1.1 w1" in lab["w1"].sh("cat /etc/hosts")
    cluster.run("up")
    assert "over 2 ranks" in cluster.start("test").finish(0).stdout
    said = cluster.start("submit", "project/train.py", "--fetch").finish(0).stdout
    assert set(re.findall(r"rank \d runs on (\w+)", said)) == {"head", "w1"}
    load = (
        "import sys, torch; print([round(float(x), 2) for x in torch.load(sys.argv[1]).values()])"
    )
    for place in ("work/best", "ray_results/*/checkpoint_*"):
        newest = f"$(ls sshcluster-jobs/*/{place}/model.pt | tail -n 1)"
        assert lab.laptop.sh(f"{TORCH}/bin/python -c '{load}' {newest}", "ada") == "[3.0, 1.0]\n"

    cluster.settings["hosts"] = {"*": {"env": {"GLOO_SOCKET_IFNAME": "lo"}}}
    cluster.settings["timeouts"] = {"join": 20}
    del cluster.settings["storage"]
    cluster.run("up")
    run = cluster.run("test", code=1)
    assert sorted(run.findings()) == ["gloo", "storage"]
    assert "GLOO_SOCKET_IFNAME has to name" in run.stderr
    assert lab["w1"].sh("ls -A ray_results") == ""


def test_a_population_outlasts_a_reboot_and_a_restart(lab):
    cluster = training_cluster(lab, 3, heads_cpus=0)
    results = cluster.head.home() / "ray_results/sweep"

    def saved():
        """For each trial, the step and the host of each checkpoint."""
        files = [
            sorted(trial.glob("checkpoint_*/model.txt"))
            for trial in sorted(results.glob("trial_*"))
        ]
        return [[tuple(file.read_text().split()) for file in each] for each in files]

    def steps():
        return min((float(each[-1][0]) if each else 0 for each in saved()), default=0)

    storage = cluster.run("up").json["storage"]
    cluster.start("submit", "project/sweep.py", "--detach", "--", "60").finish(0)
    poll(lambda: steps() >= 12, "the trials", 200, 0.5)
    slow, fast = saved()
    taken_over = [b for a, b in itertools.pairwise(slow) if float(b[1]) > float(a[1]) + 0.1]
    assert any(host != fast[0][2] for *_, host in taken_over)  # weights came from another worker

    before = saved()[1]
    lab[lost := before[-1][2]].reboot()
    poll(lambda: saved()[1][-1][2] != lost, "the trial to move", 200, 0.5)
    moved = next(each for each in saved()[1][len(before) :] if each[2] != lost)
    assert float(moved[0]) >= float(before[-1][0]) - 1

    cluster.run("down", "-y")
    reached, counts = steps(), list(map(len, saved()))
    assert reached < 60
    assert cluster.run("up").json["storage"] == storage
    run = cluster.start("submit", "project/sweep.py", "--fetch", "--", "60").finish(0, 400)
    assert "after 60 steps" in run.stdout
    assert (len(saved()), steps()) == (2, 60)
    for trial, count in zip(saved(), counts, strict=True):
        assert min(float(each[0]) for each in trial[count - 1 :]) > 10
    assert lab.laptop.sh("cat sshcluster-jobs/*/work/best/model.txt", "ada").startswith("60.0 ")


def test_an_unedited_sweep_with_no_storage_then_served_then_shared(lab):
    cluster = training_cluster(lab, 1, heads_cpus=0)
    lab.laptop.write("ada", "project/tune_it.py", UNEDITED)

    def submit(code=0):
        lab.laptop.sh("rm -rf sshcluster-jobs", "ada")
        said = cluster.start("submit", "project/tune_it.py", "--fetch").finish(code).stderr
        return said, lab.laptop.sh("find sshcluster-jobs -path '*/ray_results/*' -name w1", "ada")

    del cluster.settings["storage"]
    cluster.run("up")
    said, _ = submit(code=1)
    assert "No shared storage on w1" in said
    assert "3 Tune trials ended in an error" in said
    [job] = cluster.run("jobs").json["submitted"]
    assert (job["status"], job["exit_code"], job["errored_trials"]) == ("FAILED", 0, 3)

    cluster.settings["storage"] = "~/results"
    assert "storage" in cluster.run("status").findings("warning")
    assert cluster.run("up").json["storage"].startswith("fsspec+")
    watch = cluster.start("watch", "--json")
    watch.wait_for_event("watching")
    cluster.head.sh("pkill -KILL -f 'sshcluster-storag[e] '")
    poll(lambda: cluster.head.sh("ss -Hltn sport = :8270"), "the server")
    said, checkpoints = submit()
    assert ("No shared storage" in said, "1 Tune trial ended" in said) == (False, True)
    assert len(checkpoints.splitlines()) == 2
    cluster.run("down", "-y")
    watch.finish(0)

    lab["w1"].attach(cluster.head.home() / "results", "/home/lab/results")
    assert cluster.run("up").json["storage"] == "/home/lab/results"
    assert cluster.head.sh("ss -Hltn sport = :8270") == ""
    assert len(submit()[1].splitlines()) == 2
    cluster.run("clean", "--budget", "0")
    assert len(list(cluster.head.home().glob("results/*/*/checkpoint_*/w1"))) == 4


def test_results_that_only_a_worker_has_are_fetched(lab):
    cluster = training_cluster(lab, 1, heads_cpus=0)
    task = "lambda: os.system('mkdir -p ~/ray_results/new && echo 1 > ~/ray_results/new/x')"
    lab.laptop.write("ada", "plain/job.py", f"import os, ray; ray.get(ray.remote({task}).remote())")
    lab["w1"].write("lab", "ray_results/old/x", "0")
    del cluster.settings["storage"]
    cluster.run("up")
    assert "shared" not in cluster.start("submit", "plain/job.py", "--fetch").finish(0).stderr
    assert lab.laptop.sh("ls sshcluster-jobs/*/ray_results", "ada") == "new\n"


@pytest.mark.parametrize("waits_for_ray", [False, True], ids=["before the start", "once it runs"])
def test_any_blocked_pair_of_five_workers_is_named(lab, waits_for_ray):
    cluster = Cluster(lab, workers=5)
    cluster.settings["retry"] = {"attempts": 2}
    if waits_for_ray:
        cluster.run("up")
    for source, target in itertools.permutations(cluster.hosts[1:], 2):
        target.firewall(f"ip saddr {source.address} drop")
        if waits_for_ray and (source.name, target.name) not in [("w1", "w3"), ("w5", "w2")]:
            target.firewall()
            continue
        errors = cluster.run("status" if waits_for_ray else "up", code=1).json["findings"]
        named = [
            f["hosts"] + re.findall(r"w\d", f["message"])
            for f in errors
            if f["check"] == "between-workers"
        ]
        assert {frozenset(each) for each in named} == {frozenset([source.name, target.name])}
        target.firewall()
        if waits_for_ray:
            cluster.run("up", "-y")


def test_a_queued_worker_gets_the_storage_and_its_interface(lab):
    cluster = with_pyarrow(Slurm(lab).pool(workers=1, directives=["--nodelist=w1"]))
    cluster.settings["storage"] = "/var/tmp/results"
    cluster.run("up")
    assert variables_of_raylet(lab["w1"])["GLOO_SOCKET_IFNAME"] == "eth0"
    assert json.dumps(cluster.run("test").json["tests"]).count("written on 2 of 2") == 1
