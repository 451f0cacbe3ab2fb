"""A lab's own file with Ray's defaults and its dashboard, and the jobs that run there."""

import re
import signal
import tarfile

import pytest

from tests.lab.cluster import ACTIVATE, NEW_RAY, Cluster
from tests.lab.hosts import poll
from tests.lab.project import assert_ran_everywhere, python_with, write_project

WAIT = """
import signal, sys, time
signal.signal(signal.SIGTERM, lambda *_: sys.exit("saved"))
print("waiting", sys.argv[1:])
time.sleep(1000)
"""


def a_job_outlives_ctrl_c_and_is_stopped(cluster):
    words = ["two words", "$HOME", "it's `id`", "--json", ""]
    cluster.lab.laptop.write("ada", "wait.py", WAIT)
    waiting = cluster.start("submit", "wait.py", "--", *words)
    poll(lambda: waiting.stdout == f"waiting {words}\n", "the job", 180)
    waiting.signal(signal.SIGINT)
    waiting.finish(130, seconds=3)
    assert "wait.py" in str(cluster.head.processes(cluster.user))

    assert cluster.run("jobs", "--stop", "last").json["job"]["status"] == "STOPPED"
    poll(lambda: "wait.py" not in str(cluster.head.processes(cluster.user)), "the job to go")
    followed = cluster.start("jobs", "--follow", "last").finish(1)
    assert followed.stdout == f"waiting {words}\nsaved\n"


def a_project_runs_from_python(cluster):
    write_project(cluster.lab)
    program = """
import ray, sshcluster
cluster = sshcluster.load("../cluster.yaml")
with cluster.connect():
    assert len(ray.nodes()) == 2
job = cluster.submit("run.sh", ["a b"], env_file=".env")
assert job.wait() == 0
print(job.fetch().name)
"""
    job = python_with(cluster.lab, NEW_RAY, program).split()[-1]
    result = cluster.lab.laptop.home("ada") / "project/sshcluster-jobs" / job / "work/result.json"
    assert_ran_everywhere(cluster, result, ["a b"])
    cluster.run("jobs", "--rm", job)
    assert not (cluster.head.home(cluster.user) / "sshcluster-jobs" / job).exists()


def the_dashboard_comes_through_a_tunnel(cluster, token):
    laptop, dashboard = cluster.lab.laptop, cluster.start("dashboard")
    poll(lambda: "export" in dashboard.stdout, "the tunnel")
    assert token not in dashboard.stdout + dashboard.stderr
    assert laptop.sh("ss -Hltn sport = :8265", "ada").split()[3::5] == ["127.0.0.1:8265"]
    token_file = re.search(r"export .*PATH=(.*)", dashboard.stdout)[1]
    ask = (
        "import sys, urllib.request as u; headers = {'Authorization': f'Bearer {input()}'}; "
        "print(u.urlopen(u.Request(sys.argv[1] + '/api/jobs/', headers=headers)).read())"
    )
    assert "nightly" in laptop.sh(f'python3 -c "{ask}" http://127.0.0.1:8265 < {token_file}', "ada")
    dashboard.signal(signal.SIGINT)
    dashboard.finish(130, seconds=3)
    assert laptop.sh(f"ls {token_file} 2>/dev/null; true", "ada") == ""


def the_archive_holds_no_secret(cluster, token):
    secrets = f"{token} DB_PASSWORD=hunter2"
    cluster.lab["w1"].sh(f"echo {secrets} >> /tmp/ray/*latest/logs/raylet.out", cluster.user)
    cluster.run("logs", "--archive", "report.tar.gz")
    with tarfile.open(cluster.lab.laptop.home("ada") / "report.tar.gz") as archive:
        texts = {m.name.partition("/")[2]: archive.extractfile(m).read().decode() for m in archive}
    assert {"verify.txt", "w1/facts.txt", "head/logs/gcs_server.out"} <= set(texts)
    assert "*** DB_PASSWORD=***" in texts["w1/logs/raylet.out"]
    assert not re.search(f"{token}|hunter2", "".join(texts.values()))


@pytest.mark.ray_defaults
def test_a_labs_file_unedited_with_the_dashboard(lab):
    cluster = Cluster(lab, workers=1, ray=NEW_RAY, user="DOM+lab")
    cluster.config |= {
        "head_setup_commands": [ACTIVATE],
        "worker_setup_commands": [ACTIVATE],
        "head_start_ray_commands": [
            f"{ACTIVATE}  && ray stop",
            f"{ACTIVATE} && ulimit -c unlimited && ray start --head --port=6379"
            " --autoscaling-config=~/ray_bootstrap_config.yaml",
        ],
        "worker_start_ray_commands": [
            f"{ACTIVATE} && ray start --address={cluster.head.address}:6379"
        ],
    }
    assert cluster.run("verify").json["findings"] == []
    cluster.assert_nothing_runs()

    shown = cluster.start("up").finish(0).stdout
    cluster.assert_whole()
    assert shown.split()[:8] == [
        "HOST",
        "ROLE",
        "STATE",
        "CPUS",
        "GPUS",
        "MEMORY",
        "ATTEMPTS",
        "TIME",
    ]
    assert f"ssh DOM+lab@head {NEW_RAY}/bin/python job.py" in shown.replace("python3", "python")
    token = (cluster.head.home("DOM+lab") / ".ray/auth_token").read_text()
    logs = list(lab.laptop.home("ada").glob(".local/state/sshcluster/logs/*-up-*/*.log"))
    assert sorted(log.name for log in logs) == ["head.log", "w1.log"]
    for log in logs:
        assert "Ray runtime started" in log.read_text()
        assert token not in log.read_text()
    assert "Usage stats collection is disabled" in (logs[0].parent / "head.log").read_text()
    assert token not in " ".join(cluster.head.processes("DOM+lab").values())
    assert cluster.run("verify").json["findings"] == []
    assert cluster.run("status").json["findings"] == []
    assert cluster.start("get-worker-ips").finish(0).stdout == "10.9.0.11\n"
    a_job_outlives_ctrl_c_and_is_stopped(cluster)
    a_project_runs_from_python(cluster)

    # The dashboard's own drivers are not jobs, but a submitted one is, even without ray.init.
    assert cluster.run("down", "--dry-run").json["jobs"] == []
    submit = "ray job submit --no-wait --submission-id nightly -- sleep 600"
    cluster.head.sh(f"{ACTIVATE} && {submit}", user="DOM+lab")
    poll(
        lambda: cluster.head.pids("sleep", "DOM+lab") or lab["w1"].pids("sleep", "DOM+lab"),
        "the job",
    )
    assert cluster.run("down", code=1).json["jobs"] == ["submitted job nightly"]
    the_dashboard_comes_through_a_tunnel(cluster, token)
    the_archive_holds_no_secret(cluster, token)
    cluster.run("down", "-y")
    cluster.assert_nothing_runs()
