"""A look that fails is no answer, and what is reported is only what was seen."""

import re

import pytest

from tests.lab.cluster import Cluster, leftovers
from tests.lab.hosts import poll

# The process probe runs `find`. This one hangs once, when the file says so.
SLOW_FIND = """#!/bin/sh
if rm ~/hang 2>/dev/null; then sleep 1000; fi
[ ! -e ~/broken ] || kill -KILL $PPID
exec /usr/bin/find "$@"
"""


@pytest.mark.long
def test_a_healthy_cluster_outlasts_failed_looks_and_edits(lab):
    cluster = Cluster(lab, workers=2)
    head, first, second = cluster.hosts
    cluster.settings.update(timeouts={"probe": 10}, retry={"backoff": 0, "jitter": 0})
    first.write("lab", "bin/find", SLOW_FIND, 0o755)
    first.sh("echo 'PATH=~/bin:$PATH' >> .bashrc")
    cluster.run("up")
    raylets = cluster.raylets()

    # A snapshot times out in the last look.
    run = cluster.start("up", "--no-restart", "--json")
    run.wait_for("w1    running a task")
    first.write("lab", "hang", "")
    assert run.finish(0).by_host("attempts")["w1"] == 2
    assert not (first.home() / "hang").exists()
    assert cluster.raylets() == raylets

    cluster.config["head_setup_commands"] = ["false"]
    refused = cluster.run("up", "--no-restart", "--min-workers=0", code=1)
    assert refused.findings() == {"setup": ["head"], "not-started": []}
    del cluster.config["head_setup_commands"]

    # No snapshot can be had.
    first.write("lab", "broken", "")
    assert cluster.run("down", "--hosts=w1", code=1).by_host("state")["w1"] == "unknown"
    (first.home() / "broken").unlink()

    said = cluster.start("down", "-n", "another").finish(0).stdout
    assert "free" not in said
    assert "No process of the cluster 'another' is left on head, w1, w2" in said
    assert cluster.raylets() == raylets

    # w2 leaves the file, and a new start of the head would pick another token.
    cluster.config["provider"]["worker_ips"] = ["w1"]
    cluster.settings["hosts"] = {"head": {"env": {"RAY_AUTH_TOKEN": "for-the-next-start"}}}
    assert cluster.run("restart", "w1", "--no-drain").by_host("attempts")["w1"] == 1
    assert second.pids("raylet") == raylets["w2"]
    assert "for-the-next-start" not in first.sh("cat .ray/*")

    ended = head.sh("readlink -f /tmp/ray/session_latest").strip()
    head.sh("chmod 0 .local/state/sshcluster/workers-*")
    assert cluster.run("down", "-y", code=1).findings() == {"state": ["head"]}
    head.sh("chmod 600 .local/state/sshcluster/workers-*")
    assert cluster.run("down", "-y").by_host("state")["w2"] == "stopped"
    assert leftovers(second) == {}

    mine = ["metrics/loss.csv", "my_port_list", "results.json", "run.lock"]
    head.sh(f"cd {ended} && mkdir -p metrics && touch {' '.join(mine)}")
    cluster.run("clean", "--budget=0")
    left = head.sh(f"find {ended} -type f ! -name 'sshcluster*' -printf '%P\\n'")
    assert sorted(left.split()) == mine


def test_a_rejected_login_is_not_tried_again_and_again(lab):
    cluster = Cluster(lab, workers=0)
    cluster.settings["watch"] = {"interval": 0.2}
    cluster.head.write("lab", ".ssh/authorized_keys", "")

    def connections():
        return len(re.findall(r"authenticating user", cluster.head.sshd_log.read_text()))

    watch = cluster.start("watch", "--json")
    watch.wait_for_event("unknown", "head")
    assert "does not ban" in watch.stdout
    poll(connections, "sshd to log it")
    # Each of these is noticed in a round of its own.
    for count in range(1, 6):
        lab.laptop.write("ada", cluster.file, "provider: [" + " " * count)
        watch.wait_for_event("file-broken", count=count)
    assert connections() <= 4  # two logins, each by paramiko and by the system's ssh
