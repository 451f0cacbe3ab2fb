"""Limits that take a full Ray, or a long wait, to show."""

import re

import pytest

from tests.lab.cluster import ACTIVATE, NEW_RAY, Cluster
from tests.lab.plant import add_flags, export, limit

pytestmark = pytest.mark.ray_defaults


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
    add_flags(cluster, "head", "--include-dashboard=true")
    cluster.settings["ports"] = "20000-20099"
    assert "8265" not in cluster.start("verify").finish(0).stdout  # it is on loopback
    cluster.config["head_start_ray_commands"][-1] += " --dashboard-host=0.0.0.0"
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
