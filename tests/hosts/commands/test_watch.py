"""`watch` repairs what is dead, and only that."""

from tests.lab.cluster import ACTIVATE, LEAN, WORKER_START, Cluster
from tests.lab.hosts import poll
from tests.lab.soak import strike

JOB = """
import os, time, ray
ray.init(address="auto")

@ray.remote(max_retries=-1)
def square(n):
    open("working", "w").close()
    while not os.path.exists("finish"):
        time.sleep(0.1)
    return n * n

open("answer", "w").write(str(sum(ray.get([square.remote(n) for n in range(8)]))))
"""


def start_job(cluster, retries):
    """Returns once it has a task on every node."""
    for host in cluster.hosts:
        host.sh("rm -f working finish")
    cluster.head.write("lab", "job.py", JOB.replace("max_retries=-1", f"max_retries={retries}"))
    job = cluster.head.start("env/bin/python job.py")
    poll(lambda: all((host.home() / "working").exists() for host in cluster.hosts), "the job")
    return job


def finish_job(cluster, job):
    for host in cluster.hosts:
        host.write("lab", "finish", "")
    assert job.wait(120) == 0
    assert (cluster.head.home() / "answer").read_text() == "140"


def a_killed_worker_rejoins_under_a_job(cluster, watch):
    before, job = cluster.raylets(), start_job(cluster, retries=-1)
    strike(cluster.lab["w1"], "KILL")
    watch.wait_for_event("joined", "w1")
    finish_job(cluster, job)
    assert cluster.raylets()["head"] == before["head"]
    events = cluster.lab.laptop.home("ada") / "events"
    poll(lambda: "joined w1\n" in events.read_text(), "the hook")


def unknown_is_not_dead(cluster, watch):
    raylets, laptop, since = cluster.raylets(), cluster.lab.laptop, len(watch.events())
    laptop.firewall("drop")
    watch.wait_for_event("unknown", "head")
    laptop.firewall()
    watch.wait_for_event("healthy", "head")
    assert cluster.raylets() == raylets
    assert "repairing" not in dict(watch.events()[since:])


def down_ends_a_repair(cluster, watch):
    worker = cluster.lab["w1"]
    worker.write("lab", "hold", "")
    strike(worker, "TERM")
    poll((worker.home() / "held").exists, "the repair")
    down = cluster.start("down")
    down.wait_for("waiting for a repair by `watch` to end")
    (worker.home() / "hold").unlink()
    down.finish(0)
    watch.finish(0)
    assert watch.events()[-1] == ("down", None)
    cluster.assert_nothing_runs()


def restart_lets_a_task_finish_first(cluster):
    before, job = cluster.raylets(), start_job(cluster, retries=0)
    restart = cluster.start("restart", "w1")
    restart.wait_for("w1    draining")
    log = "cat /tmp/ray/session_latest/logs/raylet.out"
    poll(lambda: "drain" in cluster.lab["w1"].sh(log).lower(), "Ray to hear")
    finish_job(cluster, job)

    assert "warning" not in restart.finish(0).stderr
    assert [name for name, now in cluster.raylets().items() if now != before[name]] == ["w1"]
    cluster.assert_whole()


def test_a_worker_is_restarted_by_hand_and_then_by_watch(lab):
    cluster = Cluster(lab)
    cluster.settings.update(
        timeouts={"silence": 5, "connect": 2}, watch={"interval": 1, "backoff": 0}
    )
    gate = "while [ -e hold ]; do touch held; sleep 0.1; done"
    cluster.config["worker_start_ray_commands"] = [f"{ACTIVATE}; {gate}; {WORKER_START} {LEAN}"]
    cluster.run("up")
    restart_lets_a_task_finish_first(cluster)

    hook = 'echo "$SSHCLUSTER_EVENT $SSHCLUSTER_EVENT_HOST" >> events'
    watch = cluster.start("watch", "--json", "--on-event", hook)
    a_killed_worker_rejoins_under_a_job(cluster, watch)
    unknown_is_not_dead(cluster, watch)

    lab.laptop.write("ada", cluster.file, "provider: [")
    watch.wait_for_event("file-broken")
    cluster.write()

    down_ends_a_repair(cluster, watch)
