"""Faults during `up`: those that pass are outlived, the others are named in time."""

import signal

from tests.lab.cluster import ACTIVATE, LEAN, WORKER_START, Cluster
from tests.lab.hosts import poll


def test_blocked_ports_are_named_within_90_seconds(lab):
    cluster = Cluster(lab, workers=2)
    lab["w1"].firewall("tcp dport 10002-19999 drop")
    lab["w2"].firewall(f"ip saddr {lab['head'].address} tcp flags == syn tcp dport != 22 drop")

    expected = {"worker-ports": ["w1"], "raylet-ports": ["w2"]}
    assert cluster.run("up", code=1, seconds=90).findings() == expected | {"not-started": []}
    cluster.assert_nothing_runs()


def test_a_wrong_head_address_is_named_within_90_seconds(lab):
    causes = {
        "10.9.0.99:6379": "is not an address of the head",
        "localhost:6379": "is not an address of the head",
        "haed:6379": "does not resolve on this host",
        "$RAY_HEAD_IP:6380": "does not name the head's port, 6379",
    }
    cluster = Cluster(lab, workers=len(causes))
    cluster.config["worker_start_ray_commands"] = [
        f"{ACTIVATE}; . address; ray start --address=$address"
    ]
    for host, address in zip(cluster.hosts[1:], causes, strict=True):
        host.write("lab", "address", f"address={address}")

    run = cluster.run("up", code=1, seconds=90)

    assert run.findings()["head-address"] == cluster.names[1:]
    for name, (address, cause) in zip(cluster.names[1:], causes.items(), strict=True):
        address = address.replace("$RAY_HEAD_IP", cluster.head.address)
        assert f"{name}: --address={address} {cause}" in run.stderr
    cluster.assert_nothing_runs()


def interrupt(cluster, step):
    """Ctrl-C at this line of progress ends `up` in three seconds."""
    lab = cluster.lab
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


def test_ctrl_c_and_a_link_dropped_mid_command_end_in_time_and_the_next_up_works(lab):
    cluster = Cluster(lab, setup_commands=["[ -e quick ] || sleep 1000"])
    for step in ("w1    setup command", "head  starting Ray"):
        interrupt(cluster, step)

    cluster.settings.update(timeouts={"silence": 5, "connect": 2}, retry={"attempts": 2})
    # The cut-off command would start a second raylet later, if the next `up` let it live.
    wait = "if [ -e gate ]; then rm gate; while [ ! -e go ]; do sleep 0.1; done; fi"
    cluster.config["worker_start_ray_commands"] = [f"{ACTIVATE}; {wait}; {WORKER_START} {LEAN}"]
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
