"""5160425 brought environments, storage, keepers and job history. They are taken over running."""

import pytest

from tests.hosts.features.keep_alive.test_keep_alive import restarts, traces
from tests.lab.boot_services import with_cron
from tests.lab.cluster import NEW_RAY, SMALL, WITH_DASHBOARD, WORKER_START, Cluster
from tests.lab.hosts import poll
from tests.lab.indexes import Indexes
from tests.release.compare import assert_same_answer

JOB = "import os, time\nwhile os.environ['SSHCLUSTER_ATTEMPT'] == '1': time.sleep(1)\nprint('done')"


@pytest.mark.long
def test_its_lock_keepers_and_jobs_are_taken_over(lab, install_release):
    index = Indexes(lab)
    cluster = Cluster(lab, ray=None, worker_start_ray_commands=[WORKER_START])
    cluster.settings["environment"] = {"packages": ["ujson"]}
    cluster.config["head_start_ray_commands"] = [f"ray start --head {SMALL}"]
    cluster.settings.update(keep_alive=True, storage="~/results", retry={"attempts": 2})
    head, worker = cluster.hosts
    for host in cluster.hosts:
        with_cron(host)
    old = {"program": install_release("5160425") / "bin/sshcluster"}
    lab.laptop.write("ada", "project/job.py", JOB)
    started = cluster.run("up", **old)
    lock = lab.laptop.home("ada") / "pylock.cluster.toml"
    pinned, asked = lock.read_text(), index.requests
    job = cluster.run("submit", "project/job.py", "-d", "--retries=1", **old).json["job"]["id"]
    poll(lambda: "job.py" in str(head.processes()), "the job")

    status = cluster.run("status")
    assert status.by_host("node_id") == started.by_host("node_id")
    assert status.findings("warning").keys() <= {"storage"}
    assert_same_answer(cluster.run("status", **old).json, status.json)
    assert_same_answer(cluster.run("jobs", **old).json, cluster.run("jobs").json)

    # The head gets today's keeper while the worker, with the release's, is off.
    worker.power_off()
    repaired = cluster.run("up", "--no-restart", "--min-workers=0", code=3)
    assert repaired.by_host("node_id")["head"] == started.by_host("node_id")["head"]
    assert repaired.json["environment"] == started.json["environment"]
    head.sh("pkill -KILL -x gcs_server")
    worker.boot()
    poll(lambda: (restarts(head), restarts(worker)) >= (1, 1), "both keepers", 120)
    followed = cluster.run("jobs", "--follow", job)
    assert (followed.json["job"]["attempts"], "done" in followed.stderr) == (2, True)

    again = cluster.run("up", "-y")
    assert again.json["environment"] == started.json["environment"]
    assert set(again.by_host("bytes_sent").values()) == {0}
    assert (lock.read_text(), index.requests) == (pinned, asked)
    assert_same_answer(started.json, again.json)
    cluster.run("down", "-y")
    assert [traces(host) for host in cluster.hosts] == [[], []]


def test_its_running_keepers_are_seen_and_removed(lab, install_release):
    cluster = Cluster(lab, workers=0)
    cluster.settings["keep_alive"] = True
    with_cron(cluster.head)
    cluster.run("up", program=install_release("5160425") / "bin/sshcluster")
    assert cluster.run("status").json["findings"] == []
    cluster.run("down", "-y")
    assert traces(cluster.head) == []


@pytest.mark.long
def test_its_job_history_is_listed_and_fetched_whole(lab, install_release):
    cluster = Cluster(lab, ray=NEW_RAY, head_start_ray_commands=WITH_DASHBOARD)
    cluster.settings["hosts"] = {"w1": {"resources": {"camera": 1}}}
    old = {"program": install_release("5160425") / "bin/sshcluster"}
    lab.laptop.write("ada", "project/job.py", "print('said'); open('result', 'w').write('42')")
    cluster.run("up", **old)
    flags = [], ["--entrypoint-resources", '{"camera": 1}']
    ids = [cluster.run("submit", "project/job.py", *f, **old).json["job"]["id"] for f in flags]
    listed = cluster.run("jobs", **old).json
    for job in ids:
        cluster.run("jobs", "--fetch", job, "--to", "then", **old)

    cluster.run("up", "-y")
    assert_same_answer(listed, cluster.run("jobs").json)
    assert [(job["id"], job["status"]) for job in cluster.run("jobs").json["submitted"]] == [
        (job, "SUCCEEDED") for job in ids
    ]
    for job in ids:
        cluster.run("jobs", "--fetch", job, "--to", "now")
    assert lab.laptop.sh("cat then/*/work/result then/*/nodes/w1/result", "ada") == "4242"
    lab.laptop.sh("diff -r -x run.json -x '.sshcluster-*' then now", "ada")
    new = cluster.run("submit", "project/job.py", "--after", ids[0])
    assert new.json["job"]["status"] == "SUCCEEDED"
