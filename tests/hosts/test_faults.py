"""Faults during `up`: those that pass are outlived, the others are named in time."""

import signal

import pytest

from tests.lab.cluster import ACTIVATE, HEAD_START, SMALL, WORKER_START, Cluster
from tests.lab.hosts import poll


def count_starts(cluster, worker_start=WORKER_START):
    note = "echo started >> starts"
    cluster.config["head_start_ray_commands"] = [note, f"{ACTIVATE} && {HEAD_START}"]
    cluster.config["worker_start_ray_commands"] = [note, f"{ACTIVATE} && {worker_start}"]
    return lambda: {h.name: (h.home() / "starts").read_text().count("\n") for h in cluster.hosts}


def test_a_refusing_sshd_and_a_start_that_does_nothing_are_retried_alone(lab):
    cluster = Cluster(lab, workers=3)
    starts = count_starts(cluster, f"if [ -e dud ]; then rm dud; else {WORKER_START}; fi")
    lab["w1"].firewall(
        f"ip saddr {lab['head'].address} tcp dport 22 reject with tcp reset",
        "tcp dport 22 tcp flags == syn numgen inc mod 1000000 < 2 reject with tcp reset",
    )
    lab["w2"].write("lab", "dud", "")

    run = cluster.run("up")

    cluster.assert_whole()
    assert run.by_host("attempts") == {"head": 1, "w1": 3, "w2": 2, "w3": 1}
    assert starts() == {"head": 1, "w1": 1, "w2": 2, "w3": 1}


def test_a_raylet_that_keeps_dying_without_a_word_gets_all_its_attempts(lab):
    cluster = Cluster(lab)
    cluster.settings["retry"] = {"deadline": 1}
    kill = "while pkill -KILL -x raylet -r R,S,D; do :; done"
    count_starts(cluster, f"{WORKER_START} && if [ $(wc -l < starts) -lt 4 ]; then {kill}; fi")

    run = cluster.run("up")

    cluster.assert_whole()
    assert run.by_host("attempts") == {"head": 1, "w1": 3}
    assert run.stderr.count("starting Ray without log rotation") == 1


def test_blocked_ports_are_named_within_90_seconds(lab):
    cluster = Cluster(lab, workers=3)
    lab["w1"].firewall("tcp dport 10002-19999 drop")
    lab["w2"].firewall(f"ip saddr {lab['head'].address} tcp flags == syn tcp dport != 22 drop")

    expected = {"worker-ports": ["w1"], "raylet-ports": ["w2"]}
    assert cluster.run("up", code=1, seconds=90).findings() == expected | {"not-started": []}
    cluster.assert_nothing_runs()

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


@pytest.mark.parametrize(
    ("address", "cause"),
    [
        ("10.9.0.99:6379", "--address=10.9.0.99:6379 is not an address of the head"),
        ("localhost:6379", "--address=localhost:6379 is not an address of the head"),
        ("haed:6379", "--address=haed:6379 does not resolve on this host"),
        ("$RAY_HEAD_IP:6380", "--address=10.9.0.10:6380 does not name the head's port, 6379"),
    ],
)
def test_a_wrong_head_address_is_named_within_90_seconds(lab, address, cause):
    cluster = Cluster(lab, worker_start_ray_commands=[f"{ACTIVATE}; ray start --address={address}"])
    run = cluster.run("up", code=1, seconds=90)
    assert run.findings()["head-address"] == ["w1"]
    assert cause in run.stderr
    cluster.assert_nothing_runs()


def test_failed_preflight_leaves_the_running_cluster_untouched(lab):
    cluster = Cluster(lab, workers=2)
    cluster.run("up")
    before = cluster.judge()

    cluster.config["provider"]["worker_ips"] = ["w1", "ww2"]
    run = cluster.run("up", "-y", code=1)
    assert run.findings()["resolve"] == ["ww2"]
    assert "--min-workers 1" in run.stderr

    cluster.config["provider"]["worker_ips"] = ["w1", "w2"]
    (lab["w2"].home() / "env").unlink()
    run = cluster.run("up", "-y", code=1)
    assert run.findings()["environment"] == ["w2"]
    assert "env/bin/activate: No such file or directory" in run.stderr
    assert "Each host's full log is in /home/ada/" in run.stderr

    assert cluster.judge() == before


def test_a_permanent_error_is_not_retried_and_a_failed_node_is_cleared(lab):
    cluster = Cluster(lab, workers=2)
    cluster.settings["retry"] = {"attempts": 2, "backoff": 0, "jitter": 0}
    cluster.settings["hosts"] = {"w1": {"env": {"EXTRA": "--num-cpus=many"}}}
    starts = count_starts(cluster, f"{WORKER_START} $EXTRA && exit 7")

    run = cluster.run("up", code=1)

    assert run.findings() == {"ray-flag": ["w1"], "start": ["w2"]}
    assert starts() == {"head": 1, "w1": 1, "w2": 2}
    assert cluster.raylets()["w2"] == []


def test_a_link_dropped_mid_command_ends_in_time(lab):
    cluster = Cluster(lab)
    cluster.settings.update(timeouts={"silence": 5, "connect": 2}, retry={"attempts": 2})
    # The cut-off command would start a second raylet later, if the next `up` let it live.
    wait = "if [ -e gate ]; then rm gate; while [ ! -e go ]; do sleep 0.1; done; fi"
    cluster.config["worker_start_ray_commands"] = [f"{ACTIVATE}; {wait}; {WORKER_START}"]
    lab["w1"].write("lab", "gate", "")
    run = cluster.start("up", "--json")
    poll(lambda: not (lab["w1"].home() / "gate").exists(), "the start command", 120)
    lab["w1"].firewall("drop")

    run.finish(1, seconds=45)
    assert run.by_host("state") == {"head": "joined", "w1": "unknown"}
    assert "w1    the connection was lost in the middle of a command" in run.stderr

    lab["w1"].firewall("ct state established accept", "tcp flags == syn accept")
    cluster.run("up")
    assert not [args for args in lab["w1"].processes().values() if "sshcluster-start" in args]
    cluster.assert_whole()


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
        run = cluster.start("up", "--json")
        run.wait_for(step)
        if "setup" in step:
            poll(lambda: lab["w1"].pids("sleep"), "the setup command")
        run.signal(signal.SIGINT)
        run.finish(130, seconds=3)
        assert list(run.by_host("step")) == ["head", "w1"]
        assert run.by_host("state")["w1"] != "joined"
        lab["w1"].firewall()
        if "setup" in step:
            poll(lambda: not lab["w1"].pids("sleep"), "the setup command to end with us")
            for host in cluster.hosts:
                host.write("lab", "quick", "")

    cluster.run("up")
    cluster.assert_whole()


def test_a_second_operator_is_told_who_holds_the_lock_until_that_one_dies(lab):
    cluster = Cluster(lab, workers=0, setup_commands=["[ -e quick ] || sleep 1000"])
    first = cluster.start("up")
    first.wait_for("setup command")

    for command in ("up", "down"):
        second = cluster.run(command, code=1)
        assert second.findings() == {"lock": ["head"]}
        assert "locked: `up` by ada@laptop (pid" in second.stderr

    # Frozen, it says no goodbye: as when a laptop's lid is closed.
    first.signal(signal.SIGSTOP)
    cluster.head.write("lab", "quick", "")
    poll(lambda: cluster.start("down").process.wait() == 0, "the lease to run out")
    first.signal(signal.SIGKILL)
    first.process.send_signal(signal.SIGCONT)  # nsenter stops when its child does


def test_the_head_is_known_by_the_interface_that_workers_reach(lab):
    """Its name and its default route both lead to a network that the worker is not on."""
    cluster = Cluster(lab)
    lab["head"].add_interface("eth1", "10.8.0.10/24")
    lab["w1"].add_interface("eth1", "10.8.0.11/24")
    lab["head"].firewall(f"ip saddr {lab['w1'].address} drop")
    cluster.config["worker_start_ray_commands"] = [
        f"{ACTIVATE} && ray start --address $RAY_HEAD_IP:6379 {SMALL}"
    ]

    cluster.run("up")

    addresses = {name: node["NodeManagerAddress"] for name, node in cluster.assert_whole().items()}
    assert addresses == {"head": "10.8.0.10", "w1": "10.8.0.11"}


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


def test_a_gcs_that_dies_before_the_proof_leaves_time_to_try_again(lab):
    cluster = Cluster(lab, workers=0)
    cluster.settings["timeouts"] = {"join": 600}
    # It ends the GCS as soon as our driver appears, which is before that can have connected.
    strike = "until pgrep -f 'sshcluster-prove[r]'; do sleep 0.1; done; pkill -KILL gcs_server"
    cluster.head.start(strike)
    assert cluster.run("up").by_host("attempts") == {"head": 2}
    cluster.assert_whole()
