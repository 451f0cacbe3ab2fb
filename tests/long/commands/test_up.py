"""`up` over each kind of leftover in turn, on the newest Ray and the oldest."""

import json

import pytest

from tests.hosts.commands.test_up import assert_first_report, up_anew
from tests.lab.cluster import BARE_RAY, NEW_RAY, OLD_FULL_RAY, OLD_RAY, Cluster
from tests.lab.hosts import poll

pytestmark = pytest.mark.ray_defaults


@pytest.mark.parametrize("ray", [BARE_RAY, OLD_RAY], ids=["newest", "2.9.0"])
def test_fresh_then_over_running_frozen_and_rebooted(lab, ray):
    cluster = Cluster(lab, workers=3, ray=ray)
    fresh = up_anew(cluster)
    assert_first_report(cluster, fresh)
    assert fresh.findings("warning") == {}

    up_anew(cluster)

    for name in ("head", "w2"):
        lab[name].sh(f"kill -STOP {lab[name].pids('raylet')[0]}")
    up_anew(cluster)

    for host in cluster.hosts:
        host.reboot()
    up_anew(cluster)


@pytest.mark.parametrize("ray", [NEW_RAY, OLD_FULL_RAY], ids=["newest", "2.9.0"])
def test_over_a_cluster_that_ray_up_made(lab, ray):
    cluster = Cluster(lab, workers=3, ray=ray)
    config = cluster.config
    config["provider"] |= {
        "head_ip": cluster.head.address,
        "worker_ips": [w.address for w in cluster.hosts[1:]],
    }
    config["auth"]["ssh_private_key"] = "~/.ssh/id_ed25519"
    autoscaling, start = (
        "--autoscaling-config=~/ray_bootstrap_config.yaml",
        config["head_start_ray_commands"],
    )
    start[1] = start[1].replace("--no-monitor", autoscaling)
    cluster.start("config").finish(0)
    theirs = {key: value for key, value in config.items() if key != "auth_mode"}
    lab.laptop.write("ada", "theirs.yaml", json.dumps(theirs))  # Ray 2.9 refuses that key
    ray_up = [ray / "bin/ray", "up", "-y", "--disable-usage-stats", "theirs.yaml"]
    lab.laptop.sh(ray_up, user="ada", timeout=300)
    poll(
        lambda: any(host.pids("raylet") for host in cluster.hosts[1:]),
        "Ray's own first worker",
        120,
    )
    old = {host.name: host.pids("raylet") for host in cluster.hosts}

    cluster.run("up", "-y")

    cluster.assert_whole()
    for name, raylets in cluster.raylets().items():
        assert len(raylets) == 1
        assert raylets != old[name]
    assert "--autoscaling-config" not in " ".join(cluster.head.processes().values())


def test_a_slow_head_costs_its_workers_no_attempt(lab):
    """A worker starts once the GCS listens, and Ray lets it wait about 40 s for the head's node."""
    cluster = Cluster(lab, workers=1)
    cluster.settings["retry"] = {"attempts": 1}
    head, worker = cluster.hosts
    run = cluster.start("up", "--json")
    poll(lambda: "dashboard.py" in str(head.processes()), "the head's GCS", 180, pause=0.02)
    head.sh("pkill -STOP -f 'python.*bin/ray star[t]'")

    def is_starting():
        return "bin/ray start" in str(worker.processes())

    poll(is_starting, "the worker's start")
    poll(lambda: not is_starting(), "the worker to give up", 120)
    assert not head.pids("raylet")
    head.sh("pkill -CONT -f 'python.*bin/ray star[t]'")
    run.finish(0)
    cluster.assert_whole()


@pytest.mark.parametrize("ray", [BARE_RAY, OLD_RAY], ids=["newest", "2.9.0"])
def test_settings_that_a_running_node_lacks_are_an_error_until_it_restarts(lab, ray):
    cluster = Cluster(lab, ray=ray)
    cluster.run("up")
    raylets = cluster.raylets()
    own = {"resources": {"camera": 1}, "labels": {"room": "b12"}, "gpus": 0}
    cluster.settings["hosts"] = {"w1": own}

    for command in (["up", "--no-restart"], ["status"]):
        run = cluster.run(*command, code=1)
        assert run.findings() == {"settings-not-applied": ["w1"]}
        assert run.by_host("state") == {"head": "joined", "w1": "joined"}
    assert cluster.raylets() == raylets

    own["object_store_memory"] = "100M"
    cluster.run("restart", "w1", "--no-drain")
    cluster.run("status")
    assert f"--object_store_memory={100 << 20}" in str(lab["w1"].processes())

    del own["resources"]
    assert "resources.camera is still set" in cluster.run("status", code=1).stderr
