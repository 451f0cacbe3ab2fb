"""Under tight limits the user gets a working cluster, or the cause and the flag to change."""

import re

import pytest

from tests.lab.cluster import ACTIVATE, BARE_RAY, LEAN, Cluster
from tests.lab.hosts import CACHE
from tests.lab.plant import add_flags, confine, export, fake_nvidia_smi, hold_port, limit


def test_what_the_user_left_open_is_sized_to_the_limits_and_the_firewall(lab):
    cluster = Cluster(lab, workers=2)
    cluster.config["worker_start_ray_commands"] = [
        f"{ACTIVATE} && ray start --address=$RAY_HEAD_IP:6379 {LEAN}"
    ]
    limit(cluster, "w1", "--as=4096000000 --nofile=1024:8192")
    confine(cluster, "w2", "memory", "memory.limit_in_bytes", 2_000_000_000, "memory.max")
    lab["w2"].sh("taskset -cp 0 $(pgrep -o sshd)", user="root")
    fake_nvidia_smi(cluster, "w2", "echo 'GPU 0: Card (UUID: GPU-1)'")
    cluster.settings["ports"] = "20000-20099"
    for host in cluster.hosts:
        host.firewall(
            "ct state established accept",
            "tcp dport { 22, 6379, 20000-20099 } accept",
            "meta l4proto tcp drop",
        )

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


@pytest.mark.long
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
