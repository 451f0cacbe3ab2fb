"""More ways to install and start Ray: each takes a cluster of its own."""

import yaml

from tests.hosts.cluster.test_installations import CONFIGS, GUARD, init
from tests.lab.cluster import (
    ACTIVATE,
    HEAD_START,
    WORKER_START,
    Cluster,
    leftovers,
)
from tests.lab.hosts import CACHE

CONDA = CACHE / "conda"


def test_conda_by_its_hook_and_by_conda_run(lab):
    cluster = Cluster(lab, ray=None)
    for host in cluster.hosts:
        host.write("lab", ".bashrc", GUARD)
        host.sh([CONDA / "bin/conda", "init", "bash"])
    cluster.config["head_start_ray_commands"] = [f"conda activate work && ray stop && {HEAD_START}"]
    cluster.config["worker_start_ray_commands"] = [f"conda run -n work {WORKER_START}"]

    assert cluster.run("up").json["python"].startswith(f"{CONDA}/envs/work/bin/python")

    cluster.assert_whole(python=CONDA / "envs/work/bin/python")
    cluster.run("down")
    cluster.assert_nothing_runs()


def test_a_wrapper_script_that_hides_ray(lab):
    cluster = Cluster(lab)
    for host, role, start in (
        (lab["head"], "head", HEAD_START),
        (lab["w1"], "worker", WORKER_START),
    ):
        host.write("lab", "start.sh", f"{ACTIVATE}; {start}".replace("6379", "7000"))
        cluster.config[f"{role}_start_ray_commands"] = ["bash start.sh"]
    cluster.settings["ray_port"] = 7000

    run = cluster.run("up")

    assert "the checks of the environment, the versions and --address are skipped" in run.stderr
    assert run.json["ray_port"] == 7000
    cluster.assert_whole()
    cluster.run("down")
    cluster.assert_nothing_runs()


def test_two_clusters_side_by_side(lab):
    """Both are called `test`; the second takes its port from a variable on the head."""
    first, second = Cluster(lab), Cluster(lab, file="second.yaml")
    ports = "--min-worker-port=21000 --max-worker-port=22000"
    second.config["head_start_ray_commands"] = [
        f"{ACTIVATE} && {HEAD_START} {ports}".replace("6379", "${PORT:-6400}")
    ]
    second.config["worker_start_ray_commands"] = [
        f"{ACTIVATE} && {WORKER_START} {ports}".replace("6379", "6400")
    ]
    first.run("up")
    before = first.assert_whole(address="10.9.0.10:6379")

    assert second.run("up").json["ray_port"] == 6400
    theirs = second.assert_whole(address="10.9.0.10:6400")
    assert first.judge("10.9.0.10:6379") == before

    first.run("down")
    assert second.judge() == theirs
    second.run("down")
    second.assert_nothing_runs()


def test_the_mixed_lab_example_and_a_worker_that_leaves_the_file(lab):
    cluster = Cluster(lab, workers=2)
    cluster.config = yaml.safe_load((CONFIGS / "mixed-lab.yaml").read_text())
    cluster.config["head_start_ray_commands"] = [HEAD_START]
    cluster.config["worker_start_ray_commands"] = [WORKER_START]
    cluster.settings["retry"] = {"attempts": 1}
    lab["w2"].add_interface("eth1", "10.9.0.112/32")
    cluster.settings["hosts"]["w2"] = {"interface": "eth1"}
    lab["w3"].stop_sshd()

    assert cluster.run("up", code=3).findings() == {"connect": ["w3"]}

    nodes = cluster.assert_whole()
    assert "CPU" not in nodes["head"]["Resources"]
    assert (nodes["w1"]["Resources"]["scanner"], nodes["w1"]["Labels"]["room"]) == (1, "b12")
    assert nodes["w2"]["NodeManagerAddress"] == "10.9.0.112"
    assert "DATA_DIR=/data" in lab["w1"].sh(f"cat /proc/{lab['w1'].pids('raylet')[0]}/environ")

    cluster.config["provider"]["worker_ips"] = ["w1"]
    assert cluster.run("up", "--no-restart").by_host("state")["w2"] == "stopped"
    assert leftovers(lab["w2"]) == {}
    assert cluster.judge() == {name: nodes[name] for name in ("head", "w1")}

    cluster.config["provider"]["worker_ips"] = []
    cluster.run("down")
    cluster.assert_nothing_runs()


def test_init_finds_a_conda_environment(lab):
    lab["w2"].write("lab", ".conda/environments.txt", f"{CONDA}/envs/work\n")
    init(lab, "lab@w2", "-o", "conda.yaml")
    assert (
        f"conda activate {CONDA}/envs/work" in (lab.laptop.home("ada") / "conda.yaml").read_text()
    )
