"""Daily use that takes a cluster, or an installation, of its own."""

import subprocess

from tests.lab.cluster import ACTIVATE, WORKER_START, Cluster, leftovers
from tests.lab.fixtures import ROOT


def test_status_and_repair_with_a_spare_worker(lab):
    cluster = Cluster(lab, workers=2)
    assert set(cluster.run("status", code=1).by_host("state").values()) == {"stopped"}
    assert cluster.run("restart", "w1", code=1).findings() == {"not-running": ["head"]}
    partial = cluster.run("up", "--max-workers", "1")
    assert partial.by_host("state") == {"head": "joined", "w1": "joined", "w2": "spare"}
    before = cluster.node_ids()
    assert list(before) == ["head", "w1"]
    cluster.run("status", "--min-workers", "1", code=3)
    assert cluster.run("status", code=1).findings() == {"not-running": ["w2"]}

    cluster.run("up", "--no-restart")
    whole = cluster.node_ids()
    assert list(whole) == cluster.names
    assert before.items() <= whole.items()

    lab["w1"].sh(f"kill -KILL {lab['w1'].pids('raylet')[0]}")
    assert cluster.run("status", code=1).by_host("state")["w1"] != "joined"
    cluster.run("up", "--no-restart")
    assert [name for name, new in cluster.node_ids().items() if new != whole[name]] == ["w1"]

    raylets = cluster.raylets()
    plan = cluster.run("up", "--dry-run").by_host("plan")
    assert "raylet" in plan["w1"][0]
    assert plan["head"][1].endswith("--node-ip-address=10.9.0.10")
    cluster.run("down", "--dry-run")
    other_name = cluster.run("up", "-n", "another", code=1)
    assert "port 6379 is held by the cluster 'test'" in other_name.stderr
    assert cluster.run("down", "-n", "another").findings("warning") == {
        "other-cluster": cluster.names
    }
    assert cluster.raylets() == raylets

    cluster.run("down", "--workers-only")
    assert cluster.node_ids() == {"head": whole["head"]}
    assert leftovers(lab["w1"]) == leftovers(lab["w2"]) == {}


def test_installed_from_a_git_url_with_tokens_disabled(lab, install, tmp_path):
    listed = ["git", "-C", ROOT, "ls-files", "-z", "--cached", "--others", "--exclude-standard"]
    script = (
        "tar -C $0 --null -T - -c | tar -x && git init -q && git add . "
        "&& git -c user.name=a -c user.email=a@b commit -qm all"
    )
    subprocess.run(
        ["bash", "-c", script, ROOT],
        input=subprocess.check_output(listed),
        cwd=tmp_path,
        check=True,
    )
    program = install("from-git", f"git+file://{tmp_path}") / "bin/sshcluster"
    cluster = Cluster(lab, auth_mode="disabled")

    run = cluster.start("up", program=program).finish(0)
    assert "warning" not in run.stderr
    as_told = run.stdout.splitlines()[-1].removeprefix("  ssh lab@head ").removesuffix(" job.py")
    cluster.assert_whole(python=as_told)
    assert not (lab["head"].home() / ".ray/auth_token").exists()
    cluster.run("down", program=program)
    cluster.assert_nothing_runs()


def test_no_restart_restarts_a_head_that_runs_but_fails_its_proof(lab):
    cluster = Cluster(lab, workers=0, setup_commands=["echo >> setups"])
    cluster.run("up")
    cluster.head.sh(f"{ACTIVATE} && {WORKER_START}", env={"RAY_HEAD_IP": cluster.head.address})
    before = cluster.head.pids("raylet")

    cluster.run("up", "--no-restart", "--force-setup")

    [now] = cluster.head.pids("raylet")
    assert len(before) == 2
    assert now not in before
    assert (cluster.head.home() / "setups").read_text() == "\n\n"
