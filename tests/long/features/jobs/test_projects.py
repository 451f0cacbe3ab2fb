"""An ordinary project as it is: by any command, with secrets, from Python and in a notebook."""

import json
import re
import shutil
import signal

import pytest

from tests.lab.cluster import ACTIVATE, NEW_RAY, OLD_FULL_RAY, SMALL, WITH_DASHBOARD, Cluster
from tests.lab.fixtures import ROOT
from tests.lab.hosts import poll
from tests.lab.indexes import in_project, write_wheel
from tests.lab.project import (
    SECRET,
    SecretSearch,
    assert_ran_everywhere,
    python_with,
    write_project,
)
from tests.long.features.jobs.test_jobs import only_ssh
from tests.long.features.storage.test_training import training_cluster

BOTH_RAYS = pytest.mark.parametrize("ray", [NEW_RAY, OLD_FULL_RAY], ids=["new", "old"])
ON_EVERY_NODE = """
import os, socket, ray
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy as On

def on_every_node(function, **options):
    ray.is_initialized() or ray.init()
    task, ids = ray.remote(num_cpus=0, **options)(function), [n["NodeID"] for n in ray.nodes()]
    return ray.get([task.options(scheduling_strategy=On(each, False)).remote() for each in ids])
"""


def running(lab, ray, **keys):
    cluster = Cluster(
        lab, 1, ray, file="project/cluster.yaml", head_start_ray_commands=WITH_DASHBOARD, **keys
    )
    cluster.settings["hosts"] = {"w1": {"resources": {"camera": 1}}}
    only_ssh(cluster)
    write_project(lab)
    assert "`sshcluster submit SCRIPT`" in cluster.start("up").finish(0).stdout
    return cluster


def submit(lab, *words, **how):
    run = in_project(lab, "submit", "--json", "--fetch", "--to", "../out", *words, **how)
    return run, lab.laptop.home("ada") / "out" / run.json["job"]["id"]


@BOTH_RAYS
def test_a_project_runs_by_each_way_of_naming_its_command(lab, ray):
    cluster = running(lab, ray)
    search, words = SecretSearch(cluster), ["two words", "$HOME", "--json"]

    run, out = submit(lab, "train.py", "--env-file", ".env", "--", *words)
    assert_ran_everywhere(cluster, out / "work/result.json", words)
    assert "packages that are missing on head, w1: humanize. " in run.stderr
    assert "data/ (3 MB) is ignored, so it stays here. If the job reads it, list" in run.stderr
    assert {path.name for path in out.rglob("[!.]*.*")} == {"output.log", "result.json", "run.json"}
    _, out = submit(lab, "run.sh", "--env", "API_KEY", "--", *words, env={"API_KEY": SECRET})
    assert_ran_everywhere(cluster, out / "work/result.json", words)
    command = ["python", "-m", "mylib.train", *words]
    _, out = submit(lab, "cluster.yaml", "-e", f"API_KEY={SECRET}", "--", *command)
    assert_ran_everywhere(cluster, out / "work/result.json", words)
    assert out.name.startswith("mylib-train-")

    lab.laptop.write("ada", "project/.rayignore", "!/data/")
    run, out = submit(
        lab, "--env-file=.env", "--", "bash", "-c", 'wc -c <data/samples; echo "$API_KEY"'
    )
    assert (out / "output.log").read_text() == f"3000000\n{SECRET}\n"
    assert "is ignored" not in run.stderr
    assert "no-such-program: not found" in submit(lab, "--", "no-such-program", code=127)[0].stderr

    own = "runtime_env={'env_vars': {'API_KEY': 'own'}}"
    cluster.head.write("lab", "helper/__init__.py", "")
    init = "ray.init(runtime_env={'py_modules': ['helper']})"
    script = f"{ON_EVERY_NODE}\n{init}; key = lambda: os.environ['API_KEY']\n"
    cluster.head.write(
        "lab",
        "keys.py",
        f"{script}print(key(), *on_every_node(key), *on_every_node(key, {own}), sep='|')",
    )
    said = in_project(lab, "exec", "--env-file", ".env", "python keys.py").stdout
    assert said.splitlines()[-1] == "|".join([SECRET] * 3 + ["own"] * 2)
    poll(
        lambda: "sitecustomize" not in cluster.head.sh("ls /tmp/sshcluster-*/"), "the module to go"
    )
    search.assert_not_found()


@BOTH_RAYS
def test_rays_job_flags_and_removing_jobs(lab, ray):
    cluster, laptop = running(lab, ray), lab.laptop
    camera = ["--entrypoint-resources", '{"camera": 1}']
    _, out = submit(lab, "run.sh", "--env-file=.env", *camera)
    assert_ran_everywhere(cluster, out / "nodes/w1/result.json", [], on="w1")
    run, _ = submit(lab, *camera, "--", "bash", "-c", "echo on $HOSTNAME; exit 7", code=7)
    assert "on w1\n" in run.stderr
    assert "sshcluster-command" not in run.stderr
    refused = in_project(lab, "submit", "train.py", "--entrypoint-num-gpus=1", code=1)
    assert "no node has what the job asks for (1 GPU)" in refused.stderr
    job = in_project(lab, "submit", "-d", *camera, "--", "sleep", "1234").stdout.strip()
    poll(lambda: "sleep 1234" in lab["w1"].processes().values(), "the driver")
    assert "has not ended" in in_project(lab, "jobs", "--rm", job, code=1).stderr
    in_project(lab, "jobs", "--stop", job)
    poll(lambda: "sleep 1234" not in lab["w1"].processes().values(), "the driver to go")

    laptop.write("ada", "elsewhere/helper/__init__.py", "NAME = 'helper'")
    laptop.write(
        "ada",
        "project/env.yaml",
        "env_vars: {MODE: fast}\r\npy_modules: [../elsewhere/helper]\r\nexcludes: [run.sh]",
    )
    look = "lambda: (__import__('helper').NAME, os.environ['MODE'], os.path.exists('run.sh'))"
    own = "ray.init(runtime_env={'working_dir': '.'})"
    laptop.write("ada", "project/look.py", f"{ON_EVERY_NODE}\n{own}; print(on_every_node({look}))")
    run, _ = submit(lab, "look.py", "--runtime-env", "env.yaml")
    assert str([("helper", "fast", False)] * 2) in run.stderr

    # These venvs were made by uv, and have no pip.
    wheel = write_wheel(cluster.head.home(), "extra", {"extra.py": b""})
    pip = json.dumps({"pip": [f"/home/lab/{wheel.name}"]})
    run = in_project(lab, "submit", "train.py", "--runtime-env-json", pip, code=1)
    assert "`pip` runtime environment will fail on head, w1, where Python has no pip" in run.stderr
    assert "No module named pip" in run.stderr
    laptop.write(
        "ada",
        "project/own.py",
        f"{ON_EVERY_NODE}\nray.init(runtime_env={pip}); on_every_node(lambda: 1)",
    )
    run = in_project(lab, "submit", "own.py", code=1)
    assert "where Python has no pip" in run.stderr

    listed = [each["id"] for each in cluster.run("jobs").json["submitted"]]
    assert len(listed) == 6
    assert re.search(
        r"6 finished jobs left \d+ [kM]B", in_project(lab, "clean", "--dry-run").stdout
    )
    removal = in_project(lab, "jobs", "--rm", job, "--rm", "last", "--json")
    assert removal.json["removed"] == [job, listed[-1]]
    left = [name for name in listed[:-1] if name != job]
    assert [each["id"] for each in cluster.run("jobs").json["submitted"]] == left
    cluster.run("down", "-y")
    cluster.run("jobs", "--rm", left.pop())
    assert sorted(path.name for path in cluster.head.home().glob("sshcluster-jobs/*")) == sorted(
        left
    )


@BOTH_RAYS
def test_a_job_with_an_entry_point_waits_its_turn_and_prints_any_bytes(lab, ray):
    running(lab, ray)
    camera = ["--entrypoint-resources", '{"camera": 1}']
    command = r"printf 'a\377b\r100%%41\n\303'; sleep 2; printf '\251\nend\n'; exit 7"
    _, out = submit(lab, *camera, "--", "bash", "-c", command, code=7)
    assert (out / "output.log").read_bytes().endswith(b"a\xffb\r100%41\n\xc3\xa9\nend\n")

    def detached(*command):
        return in_project(lab, "submit", "-d", *camera, "--", *command).stdout.strip()

    holder = detached("sleep", "1234")
    poll(lambda: "sleep 1234" in lab["w1"].processes().values(), "the driver")
    dropped = detached("touch", "/home/lab/ran")
    patient = detached("echo", "my turn")
    in_project(lab, "jobs", "--stop", dropped)
    in_project(lab, "jobs", "--rm", dropped)
    in_project(lab, "jobs", "--stop", holder)
    assert in_project(lab, "jobs", "--follow", patient).stdout.endswith("my turn\n")
    assert not (lab["w1"].home() / "ran").exists()


SWEEP = """
import os, time
from ray import tune

def trial(config):
    while not os.path.exists("/home/lab/enough"):
        tune.report({"x": 1})
        time.sleep(0.3)

tune.Tuner(trial, run_config=tune.RunConfig(name="sweep", verbose=0)).fit()
"""
TRAINER = """
import os
from ray.train import RunConfig, ScalingConfig
from ray.train.v2.api.data_parallel_trainer import DataParallelTrainer

place = RunConfig(name="trained", storage_path=os.environ["SSHCLUSTER_STORAGE"])
size = ScalingConfig(num_workers=1, resources_per_worker={"CPU": 0, "camera": 1})
DataParallelTrainer(lambda: None, scaling_config=size, run_config=place).fit()
"""


def test_jobs_that_run_together_each_get_their_own_results(lab):
    cluster = training_cluster(lab, 1)
    cluster.settings["hosts"] = {"w1": {"resources": {"camera": 1}}}
    cluster.run("up")
    lab.laptop.write("ada", "a/sweep.py", SWEEP)
    lab.laptop.write("ada", "b/trainer.py", TRAINER)
    lab.laptop.write("ada", "c/plain.py", "import time; time.sleep(15)")

    def fetched(job):
        assert cluster.run("jobs", "--fetch", job).findings("warning") == {}
        results = lab.laptop.home("ada").glob(f"sshcluster-jobs/{job}/ray_results/*")
        return [path.name for path in results]

    sweep = cluster.run("submit", "a/sweep.py", "--detach").json["job"]["id"]
    poll(lambda: list(cluster.head.home().glob("ray_results/sweep/*.json")), "the sweep", 120)
    assert fetched(cluster.run("submit", "c/plain.py").json["job"]["id"]) == []
    assert fetched(cluster.run("submit", "b/trainer.py").json["job"]["id"]) == ["trained"]
    for host in cluster.hosts:
        host.write("lab", "enough", "")
    cluster.run("jobs", "--follow", sweep)
    assert fetched(sweep) == ["sweep"]


@BOTH_RAYS
def test_the_python_interface(lab, ray):
    cluster = running(lab, ray)
    lab.laptop.write("ada", ".ray/auth_token", "of another cluster")
    other = {NEW_RAY: OLD_FULL_RAY, OLD_FULL_RAY: NEW_RAY}[ray]
    connect = "import sshcluster\ntry: sshcluster.load('cluster.yaml').connect().__enter__()\n"
    for python in (other, lab.product):
        said = python_with(lab, python, f"{connect}except sshcluster.ClusterError as e: print(e)")
        assert re.fullmatch(
            r"head: its Ray is (\S+), and this Python has .*ray\[client]==\1'\n", said
        )

    python_with(
        lab,
        ray,
        f"""{ON_EVERY_NODE}
import io, sshcluster
cluster, before = sshcluster.load("cluster.yaml"), dict(os.environ)
for _ in range(2):
    with cluster.connect():
        assert sorted(on_every_node(lambda: socket.gethostname())) == ["head", "w1"]
    assert not ray.is_initialized() and "RAY_AUTH_TOKEN" not in os.environ

results = cluster.exec('echo "$K"; hostname >&2; exit 3', all_nodes=True, env={{"K": "a $b"}})
assert [(r.host, r.exit_code, r.stdout, r.stderr) for r in results.values()] == [
    (name, 3, "a $b\\n", name + "\\n") for name in ("head", "w1")
]
job = cluster.submit(["bash", "-c", "echo begun; sleep 1000"])
try:
    job.wait(8)
    raise AssertionError
except TimeoutError:
    assert cluster.job().id == job.id
while job.status() != "RUNNING":
    pass
job.stop()
assert job.follow(output := io.StringIO()) == 1
assert output.getvalue().startswith("begun") and job.status() == "STOPPED"
job = cluster.submit("run.sh", ["a b", 5], env_file=".env")
assert job.wait() == 0
job.fetch("../out")
""",
    )
    [result] = lab.laptop.home("ada").glob("out/*/work/result.json")
    assert_ran_everywhere(cluster, result, ["a b", "5"])
    lab["w1"].power_off()
    lost = "import sshcluster; print(sshcluster.load('cluster.yaml').exec(['true'], hosts='w1'))"
    assert re.search("exit_code=None.*SSH port 22", python_with(lab, ray, lost))


def test_a_notebook_runs_a_task_on_every_node(lab, install):
    cluster, laptop = running(lab, NEW_RAY), lab.laptop
    cluster.head.write("lab", "nodes.py", ON_EVERY_NODE)
    settings = "c.ServerApp.ip = '*'; c.IdentityProvider.token = c.ServerApp.token = ''"
    cluster.head.write("lab", ".jupyter/jupyter_server_config.py", settings)

    def open_notebook():
        run = cluster.start("notebook")
        poll(lambda: "Ctrl-C" in run.stdout or run.process.poll(), "the tunnel")
        found = re.search(r"at (\S+)/lab\n.*\n +cat (\S+)", run.stdout)
        assert found, run.stderr
        return run, found[1], found[2]

    def kernels(url, token):
        header = {"Authorization": f"token {token}"} if token else {}
        request = f"u.Request('{url}/api/kernels', headers={header})"
        ask = f"import urllib.request as u; print(u.urlopen({request}).read().decode())"
        return laptop.sh(["python3", "-c", ask], "ada", check=False)

    run, url, token_file = open_notebook()
    token = laptop.sh(["cat", token_file], "ada")
    assert "403" in kernels(url, None)
    for host in (laptop, cluster.head):
        assert host.sh("ss -Hltn sport = :8888").split()[3::5] == ["127.0.0.1:8888"]
    browser = install("notebook-browser", "selenium")
    script = shutil.copy(ROOT / "tests/lab/notebook_browser.py", browser)
    cell = "from nodes import *; sorted(on_every_node(lambda: socket.gethostname()))"
    shown = laptop.sh(
        [browser / "bin/python", script, f"{url}/lab", token_file, cell], "root", timeout=300
    )
    assert "['head', 'w1']" in shown
    [kernel] = json.loads(kernels(url, token))
    run.signal(signal.SIGINT)
    run.finish(130, seconds=3)

    again, url, token_file = open_notebook()
    assert "was running" in again.stdout
    assert [each["id"] for each in json.loads(kernels(url, token))] == [kernel["id"]]
    logs = laptop.sh("cat .local/state/*/logs/*/*", "ada")
    assert token not in again.stdout + run.stdout + logs + str(cluster.head.processes())
    assert cluster.run("status").json["findings"] == []
    assert "jobs" in cluster.run("down", code=1).findings()
    again.signal(signal.SIGINT)
    again.finish(130, seconds=3)
    cluster.run("down", "-y")
    cluster.assert_nothing_runs()

    for host in cluster.hosts:
        cluster.install(host, OLD_FULL_RAY)
    cluster.config["head_start_ray_commands"] = [f"{ACTIVATE} && ray start --head {SMALL}"]
    cluster.run("up")
    [finding] = cluster.run("notebook", code=1).json["findings"]
    assert re.fullmatch(r"sshcluster exec '.* install jupyterlab'", finding["fix"])
