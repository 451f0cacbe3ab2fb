"""`run`, inside real SLURM and Grid Engine jobs. tests/long has signals and time limits."""

import json
import re

import pytest

from tests.lab.fixtures import ROOT
from tests.lab.schedulers import GridEngine, Slurm

CONFIGS = ROOT / "configs"

TASKS = """
import json, os, signal, socket, sys, ray
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy as On
signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGUSR2])
ray.init()
print("waiting")
signal.sigwait([signal.SIGUSR2])
where = ray.remote(lambda: f"{socket.gethostname()} {os.environ['DATA']}")
tasks = [where.options(scheduling_strategy=On(n["NodeID"], False)).remote() for n in ray.nodes()]
print("seen", json.dumps([sorted(ray.get(tasks)), ray.cluster_resources(), sys.argv[1:]]))
sys.exit(7)
"""
# The part of `run` that comes before Ray.
AGENTS = """
import json
from sshcluster.remote.shell import Shell
from sshcluster.cluster.schedulers.allocation import Agents, find_allocation
job = find_allocation()
agents = Agents(job, int)
agents.wait(30)
seen = {}
for host, link in agents.links.items():
    assert link.is_ready(0), link.said
    script = "echo $(hostname) $((SSHCLUSTER_MEMORY >> 20)) $ROCR_VISIBLE_DEVICES"
    name, memory, devices = Shell(lambda: link, 30, 60).run(script, 30).lines[0].split()
    assert len(devices.split(",")) == link.about["gpus"]
    seen[name] = [job.cpus[host], link.about["gpus"], int(memory)]
agents.finish()
print("seen", json.dumps(seen))
"""


def set_up_the_example(lab, scheduler):
    """Its text and the line that runs it, on hosts with no sshd. Outside a job it is refused."""
    for host in scheduler.hosts:
        host.stop_sshd()
    scheduler.head.write("lab", ".bashrc", "cd /; export DATA=dotfile")
    example = (CONFIGS / f"{scheduler.name}-job.sh").read_text()
    scheduler.head.write("lab", "example.sh", example)
    line = "DATA=job bash example.sh 'a b' '$X'; echo code $?"
    outside = scheduler.head.sh(f"PATH=$PATH:{lab.product}/bin; {line}")
    assert re.search(r"not inside a job\n.*`sbatch` or `qsub`.*\ncode 2", outside)
    return example, line


@pytest.mark.parametrize(
    "kind", [Slurm, pytest.param(GridEngine, marks=pytest.mark.long)], ids=["slurm", "sge"]
)
def test_the_example_runs_a_command_on_two_nodes(lab, kind):
    scheduler = kind(lab)
    scheduler.head.write("lab", "sweep.py", TASKS)
    example, line = set_up_the_example(lab, scheduler)

    options = ["--gpus=8"] if kind is Slurm else []
    job = scheduler.batch(line, *options, directives=example)
    scheduler.wait_for(job, "waiting")
    for host in scheduler.nodes:  # a warning reaches the command, and Ray outlives it
        for pid in host.pids("sshcluster"):
            host.sh(f"kill -USR2 {pid}")
    output = scheduler.wait_until_gone(job)

    hosts, resources, arguments = json.loads(re.search("seen (.*)", output)[1])
    assert (hosts, resources["CPU"], arguments) == (["w1 job", "w2 job"], 2, ["a b", "$X"])
    if kind is Slurm:  # each node was granted 1000 MiB
        assert resources["memory"] + resources["object_store_memory"] <= 2000 * 2**20
        assert resources["GPU"] == 8
    assert output.endswith("code 7\n")
    scheduler.assert_nothing_is_left()


def test_each_node_gets_all_that_slurm_granted_there(lab):
    scheduler = Slurm(lab)
    scheduler.head.write("lab", "agents.py", AGENTS)
    granted = {  # CPUs, GPUs and MiB
        "-w w1 --ntasks-per-node=4 --gpus-per-task=1": {"w1": [4, 4, 4000]},
        "-w w2 --exclusive": {"w2": [4, 4, 4000]},
        "--nodes=2 --gpus=8": {"w1": [1, 4, 1000], "w2": [1, 4, 1000]},
        "--nodes=2 --ntasks=5 --gpus-per-task=1": {"w1": [4, 4, 4000], "w2": [1, 1, 1000]},
        "-w w1 --gpus-per-node=a100:3 --mem-per-gpu=200": {"w1": [1, 3, 600]},
        "-w w2 --gres=gpu:2 --array=1": {"w2": [1, 2, 1000]},
        "-w w1 --gpus=1 --mem=500\n#SBATCH hetjob\n"
        "#SBATCH -w w2 -n 2 -c 2 --gpus-per-task=1 --mem=700": {
            "w1": [1, 1, 500],
            "w2": [4, 2, 700],
        },
    }
    script = f"{lab.product}/bin/python agents.py"
    jobs = {each: scheduler.batch(script, directives=f"#SBATCH {each}") for each in granted}
    scheduler.wait_until_idle()
    outputs = {each: scheduler.output(job) for each, job in jobs.items()}
    for each, nodes in granted.items():
        assert outputs[each] == f"seen {json.dumps(nodes)}\n", outputs
