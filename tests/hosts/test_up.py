"""`up` ends with exactly the listed nodes running tasks, whatever was there before."""

import pytest

from tests.lab.cluster import ACTIVATE, BARE_RAY, NEW_RAY, OLD_FULL_RAY, OLD_RAY, Cluster
from tests.lab.hosts import poll


def up_anew(cluster):
    """Run `up`, and see four new nodes and no process of the old ones."""
    before = {host.name: set(host.processes()) for host in cluster.hosts}
    run = cluster.run("up", "-y")
    nodes = cluster.assert_whole()
    assert run.by_host("state") == dict.fromkeys(cluster.names, "joined")
    assert run.by_host("node_id") == {name: node["NodeID"] for name, node in nodes.items()}
    for host in cluster.hosts:
        assert not before[host.name] & set(host.processes())
        assert len(host.pids("raylet")) == 1
    return run


@pytest.mark.parametrize("ray", [BARE_RAY, OLD_RAY], ids=["newest", "2.9.0"])
def test_fresh_then_over_running_frozen_and_rebooted(lab, ray):
    cluster = Cluster(lab, workers=3, ray=ray)
    fresh = up_anew(cluster)
    assert fresh.json["ok"] is True
    assert fresh.json["ray_port"] == 6379
    assert list(fresh.by_host("role").items()) == [
        ("head", "head"),
        *((w, "worker") for w in cluster.names[1:]),
    ]
    assert fresh.findings("warning") == ({"open-cluster": ["head"]} if ray == OLD_RAY else {})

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
    ray_up = [ray / "bin/ray", "up", "-y", "--disable-usage-stats", cluster.file]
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


def test_a_labs_file_unedited_with_the_dashboard(lab):
    cluster = Cluster(lab, workers=2, ray=NEW_RAY, user="DOM+lab")
    cluster.config |= {
        "head_setup_commands": [ACTIVATE],
        "worker_setup_commands": [ACTIVATE],
        "head_start_ray_commands": [
            f"{ACTIVATE}  && ray stop",
            f"{ACTIVATE} && ulimit -c unlimited && ray start --head --port=6379"
            " --autoscaling-config=~/ray_bootstrap_config.yaml",
        ],
        "worker_start_ray_commands": [
            f"{ACTIVATE} && ray start --address={cluster.head.address}:6379"
        ],
    }
    assert cluster.run("verify").json["findings"] == []
    cluster.assert_nothing_runs()

    shown = cluster.start("up").finish(0).stdout
    cluster.assert_whole()
    assert shown.split()[:8] == [
        "HOST",
        "ROLE",
        "STATE",
        "CPUS",
        "GPUS",
        "MEMORY",
        "ATTEMPTS",
        "TIME",
    ]
    assert f"ssh DOM+lab@head {NEW_RAY}/bin/python job.py" in shown.replace("python3", "python")
    token = (cluster.head.home("DOM+lab") / ".ray/auth_token").read_text()
    logs = list(lab.laptop.home("ada").glob(".local/state/sshcluster/logs/*-up-*/*.log"))
    assert sorted(log.name for log in logs) == ["head.log", "w1.log", "w2.log"]
    for log in logs:
        assert "Ray runtime started" in log.read_text()
        assert token not in log.read_text()
    assert "Usage stats collection is disabled" in (logs[0].parent / "head.log").read_text()
    assert token not in " ".join(cluster.head.processes("DOM+lab").values())
    assert cluster.run("verify").json["findings"] == []
    assert cluster.run("status").json["findings"] == []

    # The dashboard's own drivers are not jobs, but a submitted one is, even without ray.init.
    assert cluster.run("down", "--dry-run").json["jobs"] == []
    submit = "ray job submit --no-wait --submission-id nightly -- sleep 600"
    cluster.head.sh(f"{ACTIVATE} && {submit}", user="DOM+lab")
    poll(
        lambda: cluster.head.pids("sleep", "DOM+lab") or lab["w1"].pids("sleep", "DOM+lab"),
        "the job",
    )
    assert cluster.run("down", code=1).json["jobs"] == ["submitted job nightly"]
    cluster.run("down", "-y")
    cluster.assert_nothing_runs()
