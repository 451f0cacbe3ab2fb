"""A permanent head whose workers come from a real queue. tests/long has generations of them."""

import os
import re

import pytest

from sshcluster.cluster.schedulers.job_queue import JobQueue
from sshcluster.config.cluster_file import load
from tests.lab.cluster import MIDDLE_RAY, OLD_RAY
from tests.lab.hosts import poll
from tests.lab.schedulers import GridEngine, Slurm, pool_file, shell_on

# Holds each job back until both are about to start Ray.
TOGETHER = "touch ~/at-$SLURM_JOB_ID; until (($(ls ~/at-* | wc -l) >= 2)); do sleep 0.02; done"
# As on a slow disk, a raylet takes a while to open the sockets that were chosen for it.
SLOW_RAYLET = """
import sys, time
def delay(event, details):
    if event == "subprocess.Popen" and str(details[0]).endswith("/raylet"):
        time.sleep(2)
sys.addaudithook(delay)
"""


def test_two_slurm_jobs_start_together_on_one_host_and_a_third_waits(lab):
    scheduler = Slurm(lab, MIDDLE_RAY)
    cluster = scheduler.pool(workers=3, gpus=2, directives=["--nodelist=w1"])
    cluster.config["min_workers"] = 2
    cluster.config["worker_start_ray_commands"].insert(0, TOGETHER)
    cluster.head.write("lab", "slow/sitecustomize.py", SLOW_RAYLET)
    cluster.head.write("lab", ".bashrc", "[ -z $SLURM_JOB_ID ] || export PYTHONPATH=~/slow")

    run = cluster.run("up", code=3)
    assert "@w1  starting Ray" not in run.stderr  # each job's own start has worked
    workers = run.json["nodes"][1:]
    assert sorted(node["state"] for node in workers) == ["joined", "joined", "pending"]
    assert {node["job"] for node in workers} == set(scheduler.jobs())
    for node in workers:
        if node["state"] == "joined":  # the queue's default is 1000 MiB
            assert (node["gpus"], node["memory"]) == (2, 700 * 2**20)
        else:
            assert node["waiting_for"] == "Resources"
    sockets = re.findall(r"--raylet_socket_name=(\S+)", str(lab["w1"].processes()))
    assert len(set(sockets)) == len(lab["w1"].pids("raylet")) == 2

    unrelated = scheduler.batch("sleep 1000", "--nodelist=w2")
    cluster.run("down", "-y")
    assert scheduler.jobs() == [unrelated]
    poll(lambda: not lab["w1"].processes(), "w1 to be clean", 20)


@pytest.mark.long
def test_a_grid_engine_job_that_fails_is_reported_and_the_next_takes_only_its_share(lab):
    scheduler = GridEngine(lab, OLD_RAY)
    cluster = scheduler.pool(workers=1)
    cluster.config["worker_start_ray_commands"] = [
        "~/env/bin/ray start --address=$RAY_HEAD_IP:6379"
    ]
    profile = "[ -z $JOB_ID ] || { echo disk quota exceeded; exit 1; }"
    cluster.head.write("lab", ".bash_profile", profile)
    run = cluster.run("up", code=1)
    assert list(run.findings()) == ["job-failed"]
    assert "| disk quota exceeded" in run.stderr

    (cluster.head.home() / ".bash_profile").unlink()
    [worker] = cluster.run("up", "--no-restart").json["nodes"][1:]
    assert (worker["state"], [worker["job"]]) == ("joined", scheduler.jobs())
    running = str([host.processes() for host in scheduler.nodes])
    share = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE") / os.cpu_count()
    assert re.findall(r"--object_store_memory=(\d+)", running)[0] == str(int(0.3 * share))
    cluster.run("down", "-y")
    assert scheduler.jobs() == []


@pytest.mark.parametrize("consumable", ["YES", "JOB"], ids=["for each slot", "for each job"])
def test_a_grid_engine_job_takes_as_many_gpus_as_the_file_says(lab, tmp_path, consumable):
    scheduler = GridEngine(lab)
    scheduler.head.sh(
        f"(qconf -sc; echo 'gpu gpu INT <= YES {consumable} 0 0') > complex && qconf -Mc complex"
        " && qconf -mattr exechost complex_values gpu=4 w1",
        "root",
    )
    spec = load(pool_file(tmp_path, type="sge", cpus=4, gpus=2))
    queue = JobQueue(spec, shell_on(scheduler.head))
    script = queue.job_script("python3", "10.9.0.10")
    queue.test(script)
    queue.install(script, "sleep 1000")
    queue.submit([600])
    poll(lambda: queue.look().jobs[0].state == "running", "the job to run", pause=0.5)
    assert re.search(r"hc:gpu=2(\.0+)?\n", scheduler.head.sh("qstat -F gpu"))
