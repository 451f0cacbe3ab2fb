"""A cluster that the release started is taken over as it runs, with all that it left on nodes."""

import json
import signal

from tests.lab.cluster import BARE_RAY, NEW_RAY, WITH_DASHBOARD, Cluster, leftovers
from tests.release.compare import assert_same_answer


def test_the_releases_cluster_job_and_notes_are_taken_over(lab, release):
    cluster = Cluster(lab, workers=2, ray=BARE_RAY, head_start_ray_commands=WITH_DASHBOARD)
    cluster.install(cluster.head, NEW_RAY)
    old = {"program": release / "bin/sshcluster"}
    lab.laptop.write("ada", "train.py", "print(42, file=open('result', 'w'))")
    started = cluster.run("up", **old)
    ids = started.by_host("node_id")
    job = cluster.run("submit", "train.py", **old).json["job"]

    status = cluster.run("status")
    assert status.by_host("node_id") == ids
    assert status.json["findings"] == []
    assert_same_answer(cluster.run("status", **old).json, status.json)

    assert_same_answer(cluster.run("jobs", **old).json, cluster.run("jobs").json)
    theirs = cluster.run("jobs", "--fetch", "last", "--to", "theirs", **old)
    assert_same_answer(theirs.json, cluster.run("jobs", "--fetch", "last").json)
    fetched = lab.laptop.home("ada") / "sshcluster-jobs" / job["id"]
    assert [(path.name, path.read_text()) for path in (fetched / "work").iterdir()] == [
        ("result", "42\n")
    ]

    # Only the release's note on the head knows of w2 now.
    cluster.config["provider"]["worker_ips"] = ["w1"]
    repaired = cluster.run("up", "--no-restart")
    assert repaired.by_host("state")["w2"] == "stopped"
    assert leftovers(lab["w2"]) == {}
    assert cluster.node_ids() == {name: ids[name] for name in ("head", "w1")}
    assert_same_answer(started.json, repaired.json)

    cluster.run("down", "--hosts", "w1", "--no-drain", **old)
    first_lines = []
    for how in (old, {}):
        watch = cluster.start("watch", "--json", **how)
        watch.wait_for_event("taken-out", "w1")
        watch.signal(signal.SIGINT)
        watch.finish(130)
        assert "repairing" not in dict(watch.events())
        first_lines.append(json.loads(watch.stdout.splitlines()[0]))
    assert_same_answer(*first_lines)
    assert leftovers(lab["w1"]) == {}

    cluster.run("down")
    cluster.assert_nothing_runs()


def test_setup_that_the_release_did_is_not_repeated(lab, release):
    """With no Ray on the hosts, `up` ends right after the setup."""
    cluster = Cluster(lab, ray=None, file_mounts={"~/list": "list"})
    lab.laptop.write("ada", "list", "numpy")
    cluster.config |= {
        "initialization_commands": ["printf i >> trace"],
        "setup_commands": ["printf s >> trace"],
        "worker_setup_commands": ["test -e mended", "printf w >> trace"],
    }

    def traces():
        return [(host.home() / "trace").read_text() for host in cluster.hosts]

    cluster.run("up", code=1, program=release / "bin/sshcluster")
    assert traces() == ["is", "is"]

    lab["w1"].write("lab", "mended", "")
    cluster.run("up", code=1)
    assert traces() == ["is", "isw"]
