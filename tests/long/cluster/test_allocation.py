"""`run` under signals, time limits and other jobs, in real SLURM and Grid Engine."""

import json
import re

import pytest

from tests.hosts.cluster.test_allocation import set_up_the_example
from tests.lab.cluster import BARE_RAY, NEW_RAY, OLD_RAY
from tests.lab.fixtures import ROOT
from tests.lab.hosts import poll
from tests.lab.schedulers import GridEngine, Slurm

CONFIGS = ROOT / "configs"
both = pytest.mark.parametrize("kind", [Slurm, GridEngine], ids=["slurm", "sge"])

SWEEP = """
import json, os, socket, sys, time
import ray
from ray import tune

def trial(config):
    assert os.environ["DATA"] == "job"
    open(os.path.expanduser(f"~/on-{socket.gethostname()}"), "w").close()
    while not all(os.path.exists(os.path.expanduser(f"~/on-{name}")) for name in ("w1", "w2")):
        time.sleep(0.1)
    tune.report({"host": socket.gethostname()})

run = tune.RunConfig(verbose=0)
results = tune.Tuner(trial, param_space={"x": tune.grid_search([1, 2])}, run_config=run).fit()
hosts = sorted(result.metrics["host"] for result in results)
print("seen", json.dumps([hosts, ray.cluster_resources(), sys.argv[1:]]))
sys.exit(7)
"""
STAY = """
import os, signal, socket, sys, time, ray
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy as On
ray.init()
for number in (signal.SIGUSR1, signal.SIGUSR2):
    signal.signal(number, lambda number, _: print("warned", number))
where = ray.remote(num_cpus=0)(lambda: socket.gethostname())
if os.path.exists(os.environ["RAY_AUTH_TOKEN_PATH"]):
    print("token", open(os.environ["RAY_AUTH_TOKEN_PATH"]).read())
while True:
    for request in [name for name in os.listdir() if name.startswith(f"ask-{sys.argv[1]}")]:
        os.remove(request)
        alive = [node["NodeID"] for node in ray.nodes() if node["Alive"]]
        tasks = [where.options(scheduling_strategy=On(each, False)).remote() for each in alive]
        print(request, *sorted(ray.get(tasks)))
    time.sleep(0.2)
"""


def prepared(lab, kind, ray):
    scheduler = kind(lab, ray)
    scheduler.head.write("lab", "sweep.py", SWEEP)
    scheduler.head.write("lab", "stay.py", STAY)
    if ray == OLD_RAY:
        scheduler.head.write("lab", "cluster.yaml", "auth_mode: disabled")
    return scheduler


@both
def test_a_tune_sweep_on_two_nodes(lab, kind):
    scheduler = prepared(lab, kind, NEW_RAY)
    example, line = set_up_the_example(lab, scheduler)

    output = scheduler.wait_until_gone(scheduler.batch(line, directives=example))

    hosts, resources, arguments = json.loads(re.search("seen (.*)", output)[1])
    assert (hosts, resources["CPU"], arguments) == (["w1", "w2"], 2, ["a b", "$X"])
    if kind is Slurm:  # each node was granted 1000 MiB
        assert resources["memory"] + resources["object_store_memory"] <= 2000 * 2**20
    assert output.endswith("code 7\n")
    assert "warning" not in output
    scheduler.assert_nothing_is_left()


@pytest.mark.parametrize(
    ("kind", "ray"), [(Slurm, OLD_RAY), (GridEngine, BARE_RAY)], ids=["slurm", "sge"]
)
def test_two_jobs_share_nodes_until_each_is_ended(lab, kind, ray):
    scheduler = prepared(lab, kind, ray)
    notify = [] if kind is Slurm else ["-notify"]
    first, second = (
        scheduler.batch(
            f"exec sshcluster run -- python stay.py {name}", *scheduler.two_nodes, *notify
        )
        for name in ("first", "second")
    )

    def ask(job, name):
        scheduler.head.write("lab", f"ask-{name}", "")
        return scheduler.wait_for(job, f"ask-{name} (.*)\n")[1]

    assert ask(first, "first") == ask(second, "second") == "w1 w2"
    tokens = set(
        re.findall(r"^token (.+)", scheduler.output(first) + scheduler.output(second), re.M)
    )
    assert len(tokens) == (0 if ray == OLD_RAY else 2)
    assert not any(token in str(host.processes()) for token in tokens for host in scheduler.nodes)
    if kind is Slurm:
        scheduler.warn(first)
        scheduler.wait_for(first, "warned 10")
    scheduler.cancel(first)
    output = scheduler.wait_until_gone(first)
    assert output.count("warned") == 1
    assert kind is Slurm or "is lost" not in output  # Ray outlives the warning
    poll(lambda: [len(host.pids("raylet")) for host in scheduler.nodes] == [1, 1], "one cluster")
    assert ask(second, "second-again") == "w1 w2"

    [worker] = [host for host in scheduler.nodes if not host.pids("gcs_server")]
    worker.sh(f"kill -KILL {worker.pids('raylet')[0]}")
    scheduler.wait_for(second, f"{worker.name} is lost: its raylet is not running: .*SIGKILL")
    if kind is Slurm:
        scheduler.wait_for(second, f"{worker.name}: has joined")
        scheduler.end_by_time_limit(second)
    else:
        scheduler.cancel(second)
    assert ("TIME LIMIT" in scheduler.wait_until_gone(second)) is (kind is Slurm)
    scheduler.assert_nothing_is_left()


def test_grid_engines_time_limit_leaves_nothing(lab):
    # It cannot be moved once the job runs, so nothing but the start has to fit before it.
    scheduler = prepared(lab, GridEngine, BARE_RAY)
    scheduler.head.write("lab", "ask-alone", "")
    script = "exec sshcluster run -- python stay.py alone"
    job = scheduler.batch(script, *scheduler.two_nodes, "-notify", "-l", "h_rt=120")
    scheduler.wait_for(job, "ask-alone w1 w2\n")
    assert "warned 12" in scheduler.wait_until_gone(job)
    scheduler.assert_nothing_is_left()


@both
def test_low_limits_and_a_node_without_its_task(lab, kind):
    scheduler = prepared(lab, kind, BARE_RAY)
    count = "python -c 'import ray; ray.init(); print(len(ray.nodes()), \"nodes\")'; echo code $?"
    on_w1 = [] if kind is Slurm else ["-masterq", "all.q@w1"]  # or the load decides

    def run(limit, flags=""):
        script = f"ulimit {limit}; timeout 60 sshcluster run {flags} -- {count}"
        return scheduler.wait_until_gone(scheduler.batch(script, *scheduler.two_nodes, *on_w1))

    assert re.search(r"`ulimit -u` of 100 leaves Ray .*\n(.|\n)*code 1", run("-u 100"))
    big = run("-v 4000000", "--start-flags=--object-store-memory=3000000000")
    assert re.search(r"`ulimit -v` is 4.1 GB.*\n.*Pass --object-store-memory=.*--start-flags", big)
    assert run("-v 4000000").endswith("2 nodes\ncode 0\n")
    lab["w2"].sh(f"mount -t tmpfs tmpfs {lab.product}", "root")
    assert re.search(r"error: w2: no task could be started there(.|\n)*code 1", run("-c 0"))
    scheduler.assert_nothing_is_left()


def test_under_srun_a_command_with_no_handler_is_ended_by_the_warning(lab):
    scheduler = prepared(lab, Slurm, BARE_RAY)
    script = "srun sshcluster run -- bash -c 'echo begun; exec sleep 1000'; echo code $?"
    job = scheduler.batch(script, *scheduler.two_nodes)
    scheduler.wait_for(job, "begun")
    scheduler.warn(job)
    output = scheduler.wait_until_gone(job)
    assert output.count("begun") == 1
    assert re.search(r"warning, SIGUSR1, ended the command(.|\n)*code 138", output)
    scheduler.assert_nothing_is_left()
