"""More faults during `up`: each costs a cluster of its own."""

import pytest

from tests.hosts.cluster.test_faults import interrupt
from tests.lab.boot_services import with_cron
from tests.lab.cluster import ACTIVATE, WORKER_START, Cluster, count_starts
from tests.lab.hosts import poll


def test_a_raylet_that_keeps_dying_without_a_word_gets_all_its_attempts(lab):
    cluster = Cluster(lab)
    cluster.settings["retry"] = {"deadline": 1}
    kill = "while pkill -KILL -x raylet -r R,S,D; do :; done"
    count_starts(cluster, f"{WORKER_START} && if [ $(wc -l < starts) -lt 4 ]; then {kill}; fi")

    run = cluster.run("up")

    cluster.assert_whole()
    assert run.by_host("attempts") == {"head": 1, "w1": 3}
    assert run.stderr.count("starting Ray without log rotation") == 1


def test_ctrl_c_at_every_step_ends_in_three_seconds(lab):
    cluster = Cluster(lab, setup_commands=["[ -e quick ] || sleep 1000"])
    lab["w1"].firewall("drop")
    steps = [
        "w1    connecting",
        "w1    setup command",
        "head  checking",
        "head  starting Ray",
        "head  running a task",
        "w1    starting Ray",
        "head  looking for running jobs",
        "head  stopping Ray",
    ]
    for step in steps:
        interrupt(cluster, step)

    cluster.run("up")
    cluster.assert_whole()


@pytest.mark.parametrize(("victim", "daemon"), [("w1", "raylet"), ("head", "gcs_server")])
def test_a_daemon_that_dies_after_its_proof_is_not_reported_as_joined(lab, victim, daemon):
    cluster = Cluster(lab, workers=2)
    gate = "while [ -e hold ]; do sleep 0.1; done"
    cluster.config["worker_start_ray_commands"] = [f"{ACTIVATE}; {gate}; {WORKER_START}"]
    lab["w2"].write("lab", "hold", "")
    run = cluster.start("up", "--json")
    for name in ("head", "w1"):
        run.wait_for(f"{name:4}  joined")

    lab[victim].sh(f"kill -KILL {lab[victim].pids(daemon)[0]}")
    (lab["w2"].home() / "hold").unlink()

    assert run.finish(0).by_host("attempts")[victim] == 2
    assert run.json["findings"] == []
    cluster.assert_whole()


# It holds up a keeper's installation, which writes the crontab.
SLOW_CRONTAB = """#!/bin/sh
if [ "$1" = - ]; then touch ~/held; while [ -e ~/hold ]; do sleep 0.1; done; fi
exec /usr/bin/crontab "$@"
"""


@pytest.mark.parametrize(
    ("victim", "held", "storage"), [("w1", "w1", False), ("w1", "head", True), ("head", "w1", True)]
)
def test_a_node_that_is_lost_after_the_last_look_is_tried_again(lab, victim, held, storage):
    cluster = Cluster(lab)
    cluster.settings.update({"keep_alive": True} | ({"storage": "~/results"} if storage else {}))
    for host in cluster.hosts:
        with_cron(host)
    lab[held].write("root", "crontab", SLOW_CRONTAB, 0o755)
    lab[held].at_boot("mount -t tmpfs none /usr/local/bin && cp crontab /usr/local/bin")
    lab[held].write("lab", "hold", "")
    run = cluster.start("up", "--json")
    poll((lab[held].home() / "held").exists, "the keeper's installation", 180)
    if victim != held:
        begun, done = f"{victim:4}  starting its keeper", f"{victim:4}  joined"
        poll(lambda: done in run.stderr.partition(begun)[2], "the other keeper")
    before = cluster.raylets()

    lab[victim].sh(f"kill -KILL {before[victim][0]}")
    (lab[held].home() / "hold").unlink()

    assert run.finish(0).findings() == {}
    assert run.by_host("attempts")[victim] == 2
    assert run.by_host("state") == {"head": "joined", "w1": "joined"}
    assert "cannot write" not in run.stderr
    assert run.by_host("node_id") == cluster.node_ids()
    assert (cluster.raylets()["head"] == before["head"]) == (victim != "head")


def test_a_gcs_that_dies_before_the_proof_leaves_time_to_try_again(lab):
    cluster = Cluster(lab, workers=0)
    cluster.settings["timeouts"] = {"join": 600}
    # It ends the GCS as soon as our driver appears, which is before that can have connected.
    strike = "until pgrep -f 'sshcluster-prove[r]'; do sleep 0.1; done; pkill -KILL gcs_server"
    cluster.head.start(strike)
    assert cluster.run("up").by_host("attempts") == {"head": 2}
    cluster.assert_whole()


def test_a_permanent_error_is_not_retried_and_a_failed_node_is_cleared(lab):
    cluster = Cluster(lab, workers=2)
    cluster.settings["retry"] = {"attempts": 2, "backoff": 0, "jitter": 0}
    cluster.settings["hosts"] = {"w1": {"env": {"EXTRA": "--num-cpus=many"}}}
    starts = count_starts(cluster, f"{WORKER_START} $EXTRA && exit 7")

    run = cluster.run("up", code=1)

    assert run.findings() == {"ray-flag": ["w1"], "start": ["w2"]}
    assert starts() == {"head": 1, "w1": 1, "w2": 2}
    assert cluster.raylets()["w2"] == []


def test_blocked_ports_are_found_by_the_proof_too(lab):
    cluster = Cluster(lab, workers=3)
    lab["w1"].firewall("tcp dport 10002-19999 drop")
    lab["w2"].firewall(f"ip saddr {lab['head'].address} tcp flags == syn tcp dport != 22 drop")

    expected = {"worker-ports": ["w1"], "raylet-ports": ["w2"]}

    # Without pre-flight's help, the proof finds the same.
    waive = "--waive=worker-ports,raylet-ports,between-workers"
    run = cluster.run("up", "--min-workers", "1", waive, code=3, seconds=90)

    assert run.findings() == expected
    assert "w1: the head cannot connect back to its worker ports (10002-19999)" in run.stderr
    assert "w2: the head cannot connect back to its raylet" in run.stderr
    assert run.by_host("state") == {
        "head": "joined",
        "w1": "failed",
        "w2": "failed",
        "w3": "joined",
    }
    assert list(cluster.judge()) == ["head", "w3"]
