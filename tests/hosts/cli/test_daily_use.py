"""The flags, the questions and the terminal."""

from tests.lab.cluster import Cluster, leftovers
from tests.lab.hosts import poll
from tests.lab.terminal import Terminal


def the_operators_own_machine_needs_no_sshd_and_tokens_are_not_overwritten(cluster):
    head, worker = cluster.hosts
    head.write("lab", ".ssh/id_ed25519", (cluster.lab.folder / "key").read_text())
    head.write("lab", ".ray/auth_token", "the-heads-token\n")
    worker.write("lab", ".ray/auth_token", "another-clusters-token")
    head.stop_sshd()

    run = cluster.run("up", "-v", host=head, user="lab")

    head.start_sshd()
    cluster.assert_whole()
    assert "the-heads-token" not in run.stderr + run.stdout
    assert (head.home() / ".ray/auth_token").read_text() == "the-heads-token\n"
    assert (worker.home() / ".ray/auth_token").read_text() == "another-clusters-token"
    stranger = head.sh(
        "RAY_AUTH_TOKEN=wrong timeout 60 env/bin/ray status --address head:6379", check=False
    )
    assert "token" in stranger.lower()
    assert "Active:" not in stranger


def dry_runs_and_another_name_change_nothing(cluster):
    raylets = cluster.raylets()
    plan = cluster.run("up", "--dry-run").by_host("plan")
    assert "raylet" in plan["w1"][0]
    assert plan["head"][1].endswith("--node-ip-address=10.9.0.10")
    other_name = cluster.run("up", "-n", "another", code=1)
    assert "port 6379 is held by the cluster 'test'" in other_name.stderr
    assert cluster.run("down", "-n", "another").findings("warning") == {
        "other-cluster": cluster.names
    }
    assert cluster.raylets() == raylets


def running_jobs_are_listed_and_asked_about(cluster):
    job = "import ray, time; ray.init(address='auto'); open('running', 'w'); time.sleep(1000)"
    cluster.head.write("lab", "train.py", job)
    cluster.head.start("env/bin/python train.py")
    poll((cluster.head.home() / "running").exists, "the job")
    raylets = cluster.raylets()

    for command in ("up", "down"):
        refused = cluster.run(command, code=1)
        assert refused.findings() == {"jobs": ["head"]}
        assert [job.partition(" (")[0] for job in refused.json["jobs"]] == [
            "env/bin/python train.py"
        ]
    terminal = Terminal(cluster.lab)
    terminal.run("sshcluster down")
    terminal.answer("Stop the cluster? [y/N]", "n")
    assert "train.py" in terminal.finish(1)
    assert cluster.raylets() == raylets

    terminal.run("sshcluster up")
    terminal.answer("Restart the cluster? [y/N]", "y")
    terminal.wait_for(r". head +\w.*\n. w1 +starting Ray")  # one live line for each host
    screen = terminal.finish(0)
    assert "2 of 2 nodes ran a task" in screen
    assert "starting Ray" not in screen
    assert cluster.raylets() != raylets
    # A driver that the user started is not Ray's, so it is left to them.
    cluster.head.sh("pkill -KILL -f 'python train[.]py'", check=False)


def test_a_day_with_one_cluster(lab):
    cluster = Cluster(lab)
    assert set(cluster.run("status", code=1).by_host("state").values()) == {"stopped"}
    the_operators_own_machine_needs_no_sshd_and_tokens_are_not_overwritten(cluster)
    dry_runs_and_another_name_change_nothing(cluster)
    running_jobs_are_listed_and_asked_about(cluster)

    before = cluster.raylets()
    cluster.run("down", "--workers-only")
    assert cluster.raylets() == {"head": before["head"], "w1": []}
    assert leftovers(lab["w1"]) == {}

    cluster.head.stop_sshd()
    cluster.run("down", host=cluster.head, user="lab")
    cluster.assert_nothing_runs()
