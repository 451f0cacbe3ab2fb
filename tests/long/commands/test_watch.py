"""`watch` over time: outages, edits, its budget and a short soak."""

import signal
import time

from tests.hosts.commands.test_watch import JOB
from tests.lab.cluster import ACTIVATE, OLD_RAY, WORKER_START, Cluster
from tests.lab.hosts import poll
from tests.lab.soak import soak, strike


def test_killed_frozen_and_rebooted_workers_rejoin_under_a_job(lab):
    cluster = Cluster(lab, workers=4, ray=OLD_RAY)
    cluster.run("up")
    before = cluster.node_ids()
    cluster.head.write("lab", "job.py", JOB)
    job = cluster.head.start("env/bin/python job.py")
    poll(lambda: all((host.home() / "working").exists() for host in cluster.hosts), "the job")
    hook = 'echo "$SSHCLUSTER_EVENT $SSHCLUSTER_EVENT_HOST" >> events'
    watch = cluster.start("watch", "--json", "--on-event", hook)

    for name, how in (("w1", "KILL"), ("w2", "STOP"), ("w3", "reboot")):
        strike(lab[name], how)
    for name in ("w1", "w2", "w3"):
        watch.wait_for_event("joined", name)

    after = cluster.node_ids()
    assert [name for name in cluster.names if after[name] == before[name]] == ["head", "w4"]
    for host in cluster.hosts:
        host.write("lab", "finish", "")
    assert job.wait(120) == 0
    assert (cluster.head.home() / "answer").read_text() == "140"
    assert "joined w2\n" in (lab.laptop.home("ada") / "events").read_text()

    raylets = cluster.raylets()
    watch.signal(signal.SIGKILL)
    poll(lambda: "sshcluster-prover" not in str(cluster.head.processes()), "its driver to end")
    assert cluster.raylets() == raylets


def test_unknown_is_not_dead_and_down_ends_a_repair(lab):
    cluster = Cluster(lab)
    gate = "while [ -e hold ]; do touch held; sleep 0.1; done"
    cluster.config["worker_start_ray_commands"] = [f"{ACTIVATE}; {gate}; {WORKER_START}"]
    cluster.run("up")
    raylets = cluster.raylets()
    watch = cluster.start("watch", "--json")
    poll(lambda: "sshcluster-prover" in str(cluster.head.processes()), "the watch to begin")

    lab.laptop.firewall("drop")
    minute_over = time.monotonic() + 60
    watch.wait_for_event("unknown", "head")
    poll(lambda: time.monotonic() > minute_over, "the minute to pass", 70)
    lab.laptop.firewall()
    watch.wait_for_event("healthy", "head")
    assert cluster.raylets() == raylets
    assert "repairing" not in dict(watch.events())

    lab["w1"].write("lab", "hold", "")
    lab["w1"].sh(f"kill {raylets['w1'][0]}")
    poll((lab["w1"].home() / "held").exists, "the repair")
    down = cluster.start("down")
    down.wait_for("waiting for a repair by `watch` to end")
    (lab["w1"].home() / "hold").unlink()
    down.finish(0)
    watch.finish(0)
    assert watch.events()[-1] == ("down", None)
    cluster.assert_nothing_runs()


def test_late_hosts_edits_and_nodes_that_were_taken_out(lab):
    cluster = Cluster(lab, workers=2, min_workers=0)
    cluster.config["provider"]["worker_ips"] = ["w1"]
    cluster.settings.update(retry={"attempts": 1}, watch={"interval": 0.5})
    lab["w1"].stop_sshd()
    cluster.run("up", code=3)
    watch = cluster.start("watch", "--json")
    watch.wait_for_event("unknown", "w1")

    lab.laptop.write("ada", cluster.file, "provider: [")
    watch.wait_for_event("file-broken")
    lab["w1"].start_sshd()
    watch.wait_for_event("joined", "w1")

    cluster.run("down", "--hosts", "w1")
    watch.wait_for_event("taken-out", "w1")
    cluster.config["provider"]["worker_ips"] = ["w1", "w2"]
    cluster.write()
    watch.wait_for_event("joined", "w2")
    before = cluster.node_ids()
    assert list(before) == ["head", "w2"]

    cluster.run("restart", "w1")
    assert before.items() < cluster.node_ids().items()

    cluster.config["provider"]["worker_ips"] = ["w1"]
    cluster.write()
    watch.wait_for_event("removed", "w2")
    assert lab["w2"].pids("raylet") == []


def test_the_restart_budget_and_the_opt_in_for_the_head(lab):
    cluster = Cluster(lab)
    cluster.settings["watch"] = {"interval": 0.5, "backoff": 0, "restarts": 2}
    cluster.config["worker_start_ray_commands"].insert(0, "echo >> starts; test ! -e broken")
    cluster.run("up")
    watch = cluster.start("watch", "--json")
    lab["w1"].write("lab", "broken", "")
    lab["w1"].sh(f"kill {lab['w1'].pids('raylet')[0]}")
    watch.wait_for_event("gave-up", "w1")
    assert (lab["w1"].home() / "starts").read_text() == "\n" * 3
    (lab["w1"].home() / "broken").unlink()

    cluster.head.sh(f"kill -KILL {cluster.head.pids('gcs_server')[0]}")
    watch.wait_for_event("dead", "head")
    assert ("repairing", "head") not in watch.events()
    watch.signal(signal.SIGINT)
    watch.finish(130, seconds=3)

    cluster.start("watch", "--json", "--restart-head").wait_for_event("joined", "head")
    cluster.assert_whole()


def test_a_short_soak(lab):
    soak(lab, kills=2, workers=2, at_once=2)
