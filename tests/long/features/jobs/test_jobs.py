"""The guide, a Tune sweep seen in a browser, and jobs through a jump host."""

import json
import re
import shutil
import signal
import tarfile

import pytest

from tests.hosts.features.jobs.test_jobs import WAIT
from tests.lab.cluster import (
    NEW_RAY,
    OLD_FULL_RAY,
    WITH_DASHBOARD,
    Cluster,
)
from tests.lab.fixtures import ROOT
from tests.lab.hosts import PATH, poll
from tests.lab.project import python_with

pytestmark = pytest.mark.ray_defaults

QUICK = """
import subprocess, sys
subprocess.Popen(["sleep", "1000"])
print("done", sys.argv[1:], file=open("result", "w"))
"""
SWEEP = """
import json, os, sys, time
from ray import tune
import beside, lib.model

def trial(config):
    tune.report({"host": lib.model.where(), "score": beside.double(config["x"])})

print("arguments", json.dumps(sys.argv[1:]))
space = {"x": tune.grid_search([1, 2, 3])}
run = tune.RunConfig(name="sweep", verbose=0)
results = tune.Tuner(trial, param_space=space, run_config=run).fit()
json.dump(sorted(result.metrics["host"] for result in results), open("hosts.json", "w"))
print("the end")
sys.exit(7)
"""
MODEL = """
import os, socket, time

def where():
    os.mknod(os.path.join(os.path.dirname(__file__), "note"))
    os.mknod(os.path.expanduser("~/working"))
    while not os.path.exists(os.path.expanduser("~/finish")):
        time.sleep(0.1)
    return socket.gethostname()
"""


def only_ssh(cluster):
    for host in cluster.hosts:
        host.firewall(f"ip saddr {cluster.lab.laptop.address} tcp dport != 22 drop")


def files_in(folder):
    return sorted(str(path.relative_to(folder)) for path in folder.rglob("*") if path.is_file())


def test_the_guide(lab):
    cluster = Cluster(lab, workers=2, ray=NEW_RAY)
    only_ssh(cluster)
    page = (ROOT / "docs/guide.md").read_text()
    env = {"PATH": f"{lab.product}/bin:{PATH}"}
    lab.laptop.sh("mkdir project", "ada")

    said = [
        lab.laptop.sh(f"set -e; cd project\n{block}", "ada", env)
        for block in re.findall(r"```sh\n(.*?)```", page, re.S)
    ]

    assert "--- head, w1, w2 ---\nPython 3." in said[1]
    assert said[2].endswith("\n12\n")
    assert re.search(r"train-\S+ +succeeded +0 .* train.py 5\n", said[3])
    fetched = lab.laptop.home("ada").glob("project/sshcluster-jobs/*/work/best.txt")
    assert sorted(path.read_text() for path in fetched) == ["12\n", "147\n"]
    assert "==> raylet.out <==" in said[4]
    cluster.assert_nothing_runs()

    [program] = re.findall(r"```python\n(.*?)```", page, re.S)
    assert re.search(r"^(head|w1|w2)\n0 12\n", python_with(lab, NEW_RAY, program), re.M)
    cluster.assert_nothing_runs()


def test_a_tune_sweep_outlives_a_cut_link_and_shows_in_the_dashboard(lab, install):
    cluster, laptop = Cluster(lab, 2, NEW_RAY, head_start_ray_commands=WITH_DASHBOARD), lab.laptop
    cluster.settings.update(timeouts={"silence": 5, "connect": 2}, retry={"attempts": 1})
    cluster.settings["hosts"] = {"*": {"env": {"WANDB_API_KEY": "hush-hush"}}}
    only_ssh(cluster)
    project = {
        "pyproject.toml": "",
        ".gitignore": "*.bin",
        "weights.bin": "",
        "lib/model.py": MODEL,
        "runs/beside.py": "def double(x): return 2 * x",
        "runs/my sweep.py": SWEEP,
    }
    for name, text in project.items():
        laptop.write("ada", f"project/{name}", text)
    arguments = ["two words", "$HOME", "it's `id`", "--json", ""]

    submit = cluster.start("submit", "--start", "project/runs/my sweep.py", "--", *arguments)
    submit.wait_for("works in head:~/sshcluster-jobs/my-sweep-")
    dashboard = cluster.start("dashboard")
    poll(lambda: all((host.home() / "working").exists() for host in cluster.hosts), "trials", 180)
    poll(lambda: "export" in dashboard.stdout, "the tunnel")
    laptop.firewall("drop")
    submit.finish(1)
    assert "No shared storage on w1, w2" in submit.stderr
    assert "sshcluster jobs --follow my-sweep-" in submit.stderr
    dashboard.wait_for("reconnecting")
    for host in cluster.hosts:
        host.write("lab", "finish", "")
    poll(
        lambda: list(cluster.head.home().glob("sshcluster-jobs/*/work/hosts.json")), "the end", 120
    )
    laptop.firewall()

    again = cluster.start("jobs", "--follow", "last", "--fetch", "last").finish(7)
    assert f"arguments {json.dumps(arguments)}\n" in again.stdout
    [fetched] = laptop.home("ada").glob("sshcluster-jobs/my-sweep-*")
    assert (fetched / "output.log").read_text() == again.stdout
    assert files_in(fetched / "work") == ["hosts.json"]
    assert json.loads((fetched / "work/hosts.json").read_text()) == cluster.names
    assert files_in(fetched / "nodes") == [f"{name}/lib/note" for name in cluster.names]
    scores = [
        json.loads(p.read_text())["score"] for p in fetched.glob("ray_results/*/*/result.json")
    ]
    assert sorted(scores) == [2, 4, 6]
    assert not list(cluster.head.home().rglob("weights.bin"))

    dashboard.wait_for("the tunnel is open again")
    token = (cluster.head.home() / ".ray/auth_token").read_text()
    assert token not in dashboard.stdout + dashboard.stderr
    assert laptop.sh("ss -Hltn sport = :8265", "ada").split()[3::5] == ["127.0.0.1:8265"]
    exports, token_file = re.search(r"(export .*PATH=(.*))", dashboard.stdout).groups()
    assert "my-sweep-" in laptop.sh(f"{exports}; {NEW_RAY}/bin/ray job list", "ada")
    browser = install("browser", "selenium")
    shutil.copy(ROOT / "tests/lab/browser.py", browser)
    addresses = [host.address for host in cluster.hosts]
    look = [browser / "bin/python", browser / "browser.py", "http://127.0.0.1:8265", token_file]
    assert int(laptop.sh([*look, *addresses], "root")) >= 3
    dashboard.signal(signal.SIGINT)
    dashboard.finish(130, seconds=3)
    assert laptop.sh(f"ls {token_file} 2>/dev/null; true", "ada") == ""

    lab["w1"].sh(f"echo {token} hush-hush DB_PASSWORD=hunter2 >> /tmp/ray/*latest/logs/raylet.out")
    cluster.run("logs", "--archive", "report.tar.gz")
    with tarfile.open(laptop.home("ada") / "report.tar.gz") as archive:
        texts = {m.name.partition("/")[2]: archive.extractfile(m).read().decode() for m in archive}
    assert {"verify.txt", "w2/facts.txt", "head/logs/gcs_server.out"} <= set(texts)
    assert "*** *** DB_PASSWORD=***" in texts["w1/logs/raylet.out"]
    assert not re.search(f"{token}|hush-hush|hunter2", "".join(texts.values()))


def test_through_a_jump_host_a_job_is_stopped_and_a_whole_run_leaves_nothing(lab):
    cluster = Cluster(lab, ray=OLD_FULL_RAY, head_start_ray_commands=WITH_DASHBOARD)
    cluster.settings["hosts"] = {"*": {"jump": "bob@gate"}}
    lab["gate"].start_sshd()
    for host in cluster.hosts:
        host.firewall(f"ip saddr {lab.laptop.address} drop")
    lab.laptop.write("ada", "wait.py", WAIT)
    lab.laptop.write("ada", "quick.py", QUICK)
    assert cluster.run("submit", "quick.py", code=1).findings() == {"not-running": ["head"]}

    waiting = cluster.start("submit", "wait.py", "--start")
    poll(lambda: waiting.stdout == "waiting []\n", "the job", 180)
    waiting.signal(signal.SIGINT)
    waiting.finish(130, seconds=3)
    assert [job["status"] for job in cluster.run("jobs").json["submitted"]] == ["RUNNING"]
    assert cluster.run("jobs", "--stop", "last").json["job"]["status"] == "STOPPED"
    poll(lambda: "wait.py" not in str(cluster.head.processes()), "the job to go")
    assert cluster.start("jobs", "--follow", "last").finish(1).stdout == "waiting []\nsaved\n"
    assert cluster.run("jobs", "--follow", "nothing", code=1).findings() == {"job": ["head"]}
    assert cluster.start("exec", "--hosts=w1", "hostname").finish(0).stdout == "w1\n"
    assert cluster.start("get-head-ip").finish(0).stdout == "10.9.0.10\n"
    assert cluster.start("get-worker-ips").finish(0).stdout == "10.9.0.11\n"

    words = ["two words", "$HOME", "it's `id`", "--json", ""]
    whole_run = cluster.start("submit", "quick.py", "--start", "--stop", "--json", "--", *words)
    job = whole_run.finish(0).json["job"]
    cluster.assert_nothing_runs()
    assert [each["status"] for each in cluster.run("jobs").json["submitted"]] == [
        "STOPPED",
        "SUCCEEDED",
    ]
    assert "goes on" not in cluster.run("jobs", "--follow", "last").stderr
    cluster.run("jobs", "--fetch", job["id"], "--to", "out")
    result = lab.laptop.home("ada") / "out" / job["id"] / "work/result"
    assert result.read_text() == f"done {words}\n"
    assert "raylet.out" in cluster.start("logs").finish(0).stdout
    cluster.start("get-head-ip").finish(1)
