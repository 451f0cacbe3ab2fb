"""`status` and `clean` on the oldest Ray."""

import signal

from tests.hosts.commands.test_status_and_clean import (
    clean_takes_the_oldest_logs_and_nothing_else,
    session_of,
)
from tests.lab.cluster import OLD_RAY, Cluster


def test_status_on_an_old_ray_with_a_stranger_and_then_no_head(lab):
    cluster = Cluster(lab, workers=2, ray=OLD_RAY, auth_mode="disabled")
    cluster.run("up")
    cluster.config["provider"]["worker_ips"] = ["w1"]
    run = cluster.run("status")
    assert run.findings("warning") == {"unlisted-node": [lab["w2"].address]}
    assert run.by_host("usage")["w1"]["cpus_reserved"] == 0

    lab["head"].sh(f"kill -{signal.SIGSTOP} {lab['head'].pids('gcs_server')[0]}")
    run = cluster.run("status", code=1)
    assert run.by_host("state") == {"head": "failed", "w1": "failed"}
    usage = run.by_host("usage")["w1"]
    assert usage["cpus_reserved"] is None
    assert usage["open_files"]["raylet"][0] == len(
        lab["w1"].sh(f"ls /proc/{lab['w1'].pids('raylet')[0]}/fd").split()
    )


def test_clean_after_three_real_sessions(lab):
    cluster = Cluster(lab, workers=0, ray=OLD_RAY)
    sessions = []
    for _ in range(3):
        cluster.run("up", "-y")
        sessions.append(session_of(cluster.head))
    clean_takes_the_oldest_logs_and_nothing_else(cluster, *sessions[:2])
