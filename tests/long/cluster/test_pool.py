"""A pool over generations of jobs, and under a full or failing queue."""

import json
import re

import pytest

from tests.lab.cluster import BARE_RAY, OLD_RAY
from tests.lab.hosts import poll
from tests.lab.schedulers import GridEngine, Slurm

# It notes how many workers Ray has, and where its tasks ran, until it is told to end.
JOB = """
import json, os, time, ray
ray.init(address="auto")

@ray.remote(max_retries=-1)
def where():
    time.sleep(0.5)
    return ray.get_runtime_context().get_node_id()

fewest, seen = 99, set()
while not os.path.exists("enough"):
    fewest = min(fewest, sum(node["Alive"] for node in ray.nodes()) - 1)
    seen.update(ray.get([where.remote() for _ in range(2)]))
    json.dump([fewest, len(seen)], open("seen~", "w"))
    os.rename("seen~", "seen")
"""


def pool(lab, kind, ray=BARE_RAY, **settings):
    scheduler = kind(lab, ray)
    return scheduler, scheduler.pool(**settings)


@pytest.mark.parametrize(
    ("kind", "ray"), [(Slurm, OLD_RAY), (GridEngine, BARE_RAY)], ids=["slurm", "sge"]
)
def test_three_generations_under_a_job(lab, kind, ray):
    # SLURM counts in minutes; a long overlap makes the generations short all the same.
    scheduler, cluster = pool(lab, kind, ray, workers=2, walltime="0:02:00", overlap="0:01:35")
    home, unrelated = cluster.head.home(), scheduler.batch("sleep 1000")
    assert "-I agent.py" in cluster.start("up", "--dry-run").finish(0).stdout
    assert scheduler.jobs() == [unrelated]

    first = cluster.run("up").json["nodes"][1:]
    watch = cluster.start("watch", "--json")
    assert [node["state"] for node in first] == ["joined", "joined"]
    if kind is Slurm:  # the file asks for no memory, and the queue's default is 1000 MiB
        assert [node["memory"] for node in first] == [700 * 2**20] * 2
    assert {node["job"] for node in first} == set(scheduler.jobs()) - {unrelated}
    cluster.head.write("lab", "job.py", JOB)
    job = cluster.head.start("env/bin/python job.py")
    if kind is GridEngine:
        token = (home / ".ray/auth_token").read_text()
        public = cluster.head.sh("qstat -j '*'; cat .local/state/sshcluster/*pool/{job.sh,*.start}")
        assert token not in public + str([host.processes() for host in scheduler.hosts])

    def seen():
        assert job.poll() is None
        return json.loads((home / "seen").read_text()) if (home / "seen").exists() else [0, 0]

    poll(lambda: seen()[1] >= 6, "tasks on three generations", 240, pause=0.5)
    oldest = {node["job"] for node in first}
    poll(lambda: oldest.isdisjoint(scheduler.jobs()), "the first generation to go", pause=0.5)
    assert seen()[0] >= 2
    cluster.head.write("lab", "enough", "")
    assert job.wait(60) == 0

    cluster.run("down", "-y")
    assert scheduler.jobs() == [unrelated]
    watch.finish(0)
    assert "job-failed" not in dict(watch.events())
    scheduler.cancel(unrelated)
    for host in scheduler.nodes if ray == OLD_RAY else ():
        host.sh("rm -rf /tmp/ray")  # its workers take no temp dir of their own
    scheduler.assert_nothing_is_left()


def test_pending_jobs_are_explained_and_join_with_nobody_watching(lab):
    scheduler, cluster = pool(lab, Slurm, workers=2, cpus=4, memory="2G", submit_host="w1")
    cluster.settings["timeouts"] = {"queue": 12}
    cluster.config["worker_start_ray_commands"] = [
        "~/env/bin/ray start --address=$RAY_HEAD_IP:6379"
    ]
    blocker = scheduler.batch("sleep 1000", "--cpus-per-task=4")

    cluster.settings["scheduler"]["queue"] = "none"
    assert "invalid partition" in cluster.run("up", code=1).stderr.lower()
    assert cluster.head.pids("raylet") == []
    del cluster.settings["scheduler"]["queue"]
    run = cluster.run("up", code=1)
    assert "1 job (Resources)" in run.stderr
    assert run.findings() == {"queue": ["w1"]}
    shown = cluster.start("status", "--min-workers=1").finish(3).stdout
    assert re.search(
        r"job-\d+@w\d +worker +joined +(59|60)m .*\n.*pending(.|\n)*\(Resources\)", shown
    )

    scheduler.cancel(blocker)
    poll(lambda: all(host.pids("raylet") for host in scheduler.nodes), "the second worker")
    poll(lambda: len(list(cluster.head.home().glob(".local/*/*/*pool/*.door"))) == 2, "its start")
    nodes = cluster.judge()
    assert [nodes[name]["Resources"]["CPU"] for name in ("w1", "w2")] == [4, 4]
    assert nodes["w1"]["Resources"]["object_store_memory"] == int(0.3 * 2**31)

    # A restart keeps the slots that it has queued for.
    jobs = scheduler.jobs()
    cluster.run("up", "-y")
    assert (list(cluster.judge()), scheduler.jobs()) == (list(nodes), jobs)
    assert "leaves out the workers from the queue" in cluster.run("exec", "-A", "true").stderr

    scheduler.cancel(jobs[0])
    poll(lambda: jobs[0] not in scheduler.jobs(), "the job to go", pause=0.5)
    run = cluster.run("status", code=1)
    assert "its job ran Ray, but ended early" in run.stderr
    assert "CANCELLED" in run.stderr
    assert run.findings() == {"queue": []}
    cluster.run("down", "--workers-only")
    assert [len(host.pids("raylet")) for host in scheduler.hosts] == [1, 0, 0]
    assert scheduler.jobs() == []


def test_a_job_that_is_suspended_while_up_waits_does_not_count(lab):
    scheduler, cluster = pool(lab, Slurm, workers=2, cpus=4)
    blocker = scheduler.batch("sleep 1000", "--cpus-per-task=4")
    up = cluster.start("up", "--json")
    notes = cluster.head.home() / ".local/state/sshcluster"
    poll(lambda: list(notes.glob("*pool/*.joined")), "the first worker", 180)
    [first] = [note.stem for note in notes.glob("*pool/*.joined")]
    cluster.head.sh(f"scontrol suspend {first}", "root")
    scheduler.cancel(blocker)

    states = {node["job"]: node["state"] for node in up.finish(1).json["nodes"][1:]}
    assert (states.pop(first), list(states.values())) == ("failed", ["joined"])
    assert "its job no longer runs" in up.stderr
    cluster.run("down")
    assert scheduler.jobs() == []
    scheduler.assert_nothing_is_left()


def test_a_job_that_fails_is_reported_with_its_output_and_not_resubmitted_in_a_loop(lab):
    scheduler, cluster = pool(lab, GridEngine, workers=3)
    cluster.settings["watch"] = {"interval": 0.5, "backoff": 0, "restarts": 2}
    profile = "[ -z $JOB_ID ] || { echo >> ~/jobs; echo disk quota exceeded; exit 1; }"
    cluster.head.write("lab", ".bash_profile", profile)

    run = cluster.run("up", code=1)
    assert list(run.findings()) == ["job-failed"]
    assert "| disk quota exceeded" in run.stderr
    poll(lambda: not scheduler.jobs(), "all three to fail", pause=0.5)
    watch = cluster.start("watch", "--json")
    watch.wait_for_event("gave-up")
    assert "disk quota exceeded" in watch.stdout
    assert scheduler.jobs() == []
    assert (cluster.head.home() / "jobs").read_text().count("\n") <= 3 + 3 + 1
    cluster.run("down", "--workers-only")

    # Where the job lives and its Ray does not, the usual checks name the cause.
    (cluster.head.home() / ".bash_profile").unlink()
    cluster.settings["scheduler"].update(workers=1, directives=["#$ -l h_vmem=2G"])
    cluster.config["worker_start_ray_commands"][-1] += " --num-cpu=1"
    run = cluster.run("up", "--no-restart", code=1)
    assert list(run.findings()) == ["ray-flag"]
    poll(lambda: not scheduler.jobs(), "its job to be cancelled", pause=0.5)
