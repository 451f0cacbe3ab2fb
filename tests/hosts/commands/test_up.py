"""`up` ends with exactly the listed nodes running tasks, whatever was there before."""

from tests.lab.cluster import (
    BARE_RAY,
    LEAN,
    WORKER_START,
    Cluster,
    count_starts,
    leftovers,
)


def up_anew(cluster):
    """Run `up`, and see new nodes and no process of the old ones."""
    before = {host.name: set(host.processes()) for host in cluster.hosts}
    run = cluster.run("up", "-y")
    nodes = cluster.assert_whole()
    assert run.by_host("state") == dict.fromkeys(cluster.names, "joined")
    assert run.by_host("node_id") == {name: node["NodeID"] for name, node in nodes.items()}
    for host in cluster.hosts:
        assert not before[host.name] & set(host.processes())
        assert len(host.pids("raylet")) == 1
    return run


def assert_first_report(cluster, fresh):
    assert fresh.json["ok"] is True
    assert fresh.json["ray_port"] == 6379
    assert list(fresh.by_host("role").items()) == [
        ("head", "head"),
        *((w, "worker") for w in cluster.names[1:]),
    ]


def passing_faults_are_retried_alone(cluster):
    """w1's sshd refuses twice, w2's first start does nothing, and w3 dies after its proof."""
    lab = cluster.lab
    gate = "while [ -e hold ]; do sleep 0.1; done"
    start = f"if [ -e dud ]; then rm dud; else {WORKER_START} {LEAN}; fi"
    starts = count_starts(cluster, f"{gate}; {start}")
    lab["w1"].firewall(
        f"ip saddr {lab['head'].address} tcp dport 22 reject with tcp reset",
        "tcp dport 22 tcp flags == syn numgen inc mod 1000000 < 2 reject with tcp reset",
    )
    for name in ("hold", "dud"):
        lab["w2"].write("lab", name, "")

    run = cluster.start("up", "--json")
    run.wait_for("w3    joined")
    lab["w3"].sh(f"kill -KILL {lab['w3'].pids('raylet')[0]}")
    (lab["w2"].home() / "hold").unlink()

    assert_first_report(cluster, run.finish(0))
    assert run.findings() == {}
    assert run.by_host("attempts") == {"head": 1, "w1": 3, "w2": 2, "w3": 2}
    assert starts() == {"head": 1, "w1": 1, "w2": 2, "w3": 2}


def a_failed_preflight_leaves_it_untouched(cluster):
    lab, before = cluster.lab, cluster.raylets()

    cluster.config["provider"]["worker_ips"] = ["w1", "w2", "ww3"]
    run = cluster.run("up", "-y", code=1)
    assert run.findings()["resolve"] == ["ww3"]
    assert "--min-workers 2" in run.stderr

    cluster.config["provider"]["worker_ips"] = cluster.names[1:]
    (lab["w2"].home() / "env").unlink()
    run = cluster.run("up", "-y", code=1)
    assert run.findings()["environment"] == ["w2"]
    assert "env/bin/activate: No such file or directory" in run.stderr
    assert "Each host's full log is in /home/ada/" in run.stderr
    cluster.install(lab["w2"], BARE_RAY)

    assert cluster.raylets() == before


def down_with_a_dead_head_a_frozen_worker_and_no_environment(cluster):
    lab = cluster.lab
    cluster.settings["timeouts"] = {"connect": 2}
    cluster.settings["retry"] = {"attempts": 1}
    lab["head"].power_off()
    lab["w1"].sh("pkill -STOP -u lab -f 'ra[y]'", user="root")
    (lab["w2"].home() / "env").unlink()
    # Agents that hang on after their raylet, as when the head dies while it starts.
    lab["w2"].sh("pkill -STOP ^ray::; pkill -KILL 'raylet|python'; rm /tmp/ray/ray_current_cluster")
    assert "ray::DashboardAgent" in lab["w2"].processes().values()

    assert cluster.run("status", code=1).by_host("state") == {
        "head": "unknown",
        "w1": "failed",
        "w2": "failed",
        "w3": "unknown",
    }
    run = cluster.run("down", code=1)

    assert run.findings() == {"connect": ["head"]}
    assert run.by_host("state") == {
        "head": "unknown",
        "w1": "stopped",
        "w2": "stopped",
        "w3": "stopped",
    }
    assert leftovers(lab["w1"]) == leftovers(lab["w2"]) == leftovers(lab["w3"]) == {}


def test_up_through_faults_up_over_broken_nodes_and_down_without_a_head(lab):
    passing_faults_are_retried_alone(Cluster(lab, workers=3))
    cluster = Cluster(lab, workers=3)  # the same one, with plain start commands
    a_failed_preflight_leaves_it_untouched(cluster)
    cluster.assert_whole()

    for name in ("head", "w2"):
        lab[name].sh(f"kill -STOP {lab[name].pids('raylet')[0]}")
    lab["w3"].reboot()
    up_anew(cluster)

    down_with_a_dead_head_a_frozen_worker_and_no_environment(cluster)
