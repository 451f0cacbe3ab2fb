"""Under tight limits the user gets a working cluster, or the cause and the flag to change."""

import re

from tests.lab.cluster import ACTIVATE, BARE_RAY, NEW_RAY, Cluster
from tests.lab.hosts import CACHE
from tests.lab.plant import add_flags, confine, export, fake_nvidia_smi, hold_port, limit


def test_what_the_user_left_open_is_sized_to_the_limits(lab):
    cluster = Cluster(lab, workers=2)
    cluster.config["worker_start_ray_commands"] = [
        f"{ACTIVATE} && ray start --address=$RAY_HEAD_IP:6379"
    ]
    limit(cluster, "w1", "--as=4096000000 --nofile=1024:8192")
    confine(cluster, "w2", "memory", "memory.limit_in_bytes", 2_000_000_000, "memory.max")
    lab["w2"].sh("taskset -cp 0 $(pgrep -o sshd)", user="root")
    fake_nvidia_smi(cluster, "w2", "echo 'GPU 0: Card (UUID: GPU-1)'")

    run = cluster.start("up").finish(0)

    nodes = {name: node["Resources"] for name, node in cluster.assert_whole().items()}
    assert nodes["w1"]["object_store_memory"] == 1_229_000_000
    assert (nodes["w2"]["object_store_memory"], nodes["w2"]["CPU"]) == (600_000_000, 1)
    assert nodes["w2"]["memory"] < 2e9
    raylet = lab["w1"].pids("raylet")[0]
    assert lab["w1"].sh(f"prlimit --pid {raylet} --nofile --noheadings -o SOFT").split() == ["8192"]
    assert "Set on w1: --object-store-memory=1229000000" in run.stdout
    assert "Set on w1: ulimit -n 8192 (raised from 1024)" in run.stdout
    assert "w2: nvidia-smi lists 1 GPUs, but Ray found 0" in run.stderr


def test_the_flags_named_under_a_low_thread_limit_work(lab):
    cluster = Cluster(lab, workers=0, ray=NEW_RAY)
    cluster.config["head_start_ray_commands"] = [f"{ACTIVATE} && ray start --head --num-cpus 256"]
    limit(cluster, "head", "--nproc=400")

    [finding, _] = cluster.run("up", code=1).json["findings"]
    flags = re.match(r"Pass (.*), or raise the limit to \d+", finding["fix"])[1]
    cluster.config["head_start_ray_commands"][0] += f" {flags}"
    assert cluster.run("up").json["findings"] == []

    fill = """
import ray
ray.init(address="auto")
Actor = ray.remote(num_cpus=1)(type("Actor", (), {"ping": lambda self: 1}))
actors = [Actor.remote() for _ in range(int(ray.cluster_resources()["CPU"]))]
print("answers", sum(ray.get([actor.ping.remote() for actor in actors], timeout=90)))
"""
    cluster.head.write("lab", "fill.py", fill)
    assert f"answers {re.search(r'[0-9]+', flags)[0]}" in cluster.head.sh("env/bin/python fill.py")


def test_behind_a_firewall_that_opens_only_ssh_and_the_printed_ports(lab):
    cluster = Cluster(lab, workers=2, ray=NEW_RAY)
    add_flags(cluster, "head", "--include-dashboard=true --dashboard-host=0.0.0.0")
    cluster.settings["ports"] = "20000-20099"
    shown = cluster.start("verify").finish(0).stdout
    printed = re.findall(r"TCP ports to open on (.*), to the other nodes: (.*)", shown)
    assert printed == [("head", "6379, 8265, 20000-20099"), ("w1, w2", "20000-20099")]
    for names, ports in printed:
        for name in names.split(", "):
            lab[name].firewall(
                "ct state established accept",
                f"tcp dport {{ 22, {ports} }} accept",
                "meta l4proto tcp drop",
            )

    assert cluster.run("up").json["findings"] == []

    cluster.assert_whole()
    assert cluster.run("verify").json["findings"] == []
    for host in cluster.hosts:
        public = re.findall(r" (?:\*|0\.0\.0\.0|\S*10\.9\.0\.\d+\S*?):(\d+) ", host.sh("ss -Hltn"))
        assert {port for port in map(int, public) if not 20000 <= port <= 20099} <= {22, 6379, 8265}


def test_agents_that_load_too_slowly_are_named_and_tried_again_past_the_deadline(lab):
    cluster = Cluster(lab, workers=0)
    cluster.settings["retry"] = {"deadline": 1}
    cold = """
import os, sys, time
if "/dashboard/agent.py" in str(sys.orig_argv[:3]) and not os.path.exists("/tmp/warm"):
    time.sleep(100)
"""
    cluster.head.write("lab", "cold/sitecustomize.py", cold)
    export(cluster, "head", PYTHONPATH="/home/lab/cold")

    run = cluster.start("up")
    run.wait_for("than the 15 s that its raylet allows; trying again")
    cluster.head.sh("touch /tmp/warm")

    run.finish(0)
    cluster.assert_whole()


def test_a_start_that_fails_all_the_same_leads_with_the_cause(lab):
    cluster = Cluster(lab, workers=6)
    cluster.settings["retry"] = {"attempts": 1}
    cluster.settings["waive"] = [
        "address-space",
        "python-version",
        "port-held",
        "open-files",
        "token",
        "threads",
        "raylet-ports",
    ]
    limit(cluster, "w1", "--as=4096000000")
    add_flags(cluster, "w1", "--object-store-memory=2200000000")
    lab["w2"].sh(
        f"rm env; mkdir -p env/bin; echo 'PATH={CACHE}/conda/envs/work/bin:$PATH' > "
        "env/bin/activate"
    )
    add_flags(cluster, "w3", "--node-manager-port=7001")
    hold_port(cluster, "w3", 7001)
    limit(cluster, "w4", "--nofile=30")
    cluster.head.write("lab", ".ray/auth_token", "first-secret")
    export(cluster, "w5", RAY_AUTH_TOKEN="second-secret")
    # A limit on the whole login would, now and then, keep our own shells from saying anything.
    (lab["w6"].home("bob") / "env").symlink_to(BARE_RAY)
    cluster.settings.setdefault("hosts", {})["w6"] = {"user": "bob", "activate": "ulimit -u 40"}

    run = cluster.run("up", "--min-workers=0", code=3)

    assert run.findings() == {
        "address-space": ["w1"],
        "version-mismatch": ["w2"],
        "port-held": ["w3"],
        "open-files": ["w4"],
        "token": ["w5"],
        "threads": ["w6"],
    }
    assert re.search(r"\| raylet\.[\w.]+: .*mmap failed", run.stderr)
    assert [name for name, pids in cluster.raylets().items() if pids] == ["head"]
    assert lab["w6"].pids("raylet", "bob") == []
