"""The agent that runs inside a scheduler's job, here started by hand on a host."""

import itertools
import threading
from dataclasses import replace
from types import SimpleNamespace

import pytest

from sshcluster.base.certificates import issue
from sshcluster.base.errors import UnreachableError
from sshcluster.base.scripts import Scripts
from sshcluster.cluster import schedulers
from sshcluster.cluster.schedulers.job_queue import JobQueue, _agent_in, enter_job
from sshcluster.config.cluster_file import load
from sshcluster.remote.agent_link import AgentLink
from sshcluster.remote.process import ProcessPipe
from sshcluster.remote.shell import Shell
from tests.lab.cluster import BARE_RAY, MIDDLE_RAY
from tests.lab.hosts import CACHE, PATH, poll
from tests.lab.schedulers import pool_file, shell_on

# What Ray does with a task that is given the second GPU.
AMD = """
import os
from ray._private.accelerators import AMDGPUAcceleratorManager as gpus
_, second = gpus.get_current_process_visible_accelerator_ids()
gpus.set_current_process_visible_accelerator_ids([second])
seen = [int(each) for each in os.environ.get("ROCR_VISIBLE_DEVICES", "0,1,2,3").split(",")]
for name in "HIP_VISIBLE_DEVICES", "CUDA_VISIBLE_DEVICES":  # each counts among what is left
    if name in os.environ:
        seen = [seen[int(n)] for n in os.environ[name].split(",") if int(n) < len(seen)]
print(seen)
"""


def agent_on(host, python, env=None):
    host.write("lab", "agent.py", Scripts(schedulers.__file__).text("agent.py"))
    argv = [python, "-I", "agent.py", "agent", "--temp=/tmp/job", "--folder=~"]
    link = AgentLink(ProcessPipe(host.argv(argv, env=env)))
    assert link.is_ready(60), link.said
    return link


def test_a_pools_job_needs_no_more_than_rhel_8s_python(lab, tmp_path):
    host = lab["w1"]
    queue = JobQueue(load(pool_file(tmp_path, type="slurm")), shell_on(host))
    queue.install(queue.job_script("/only/on/the/head/python", "10.9.0.10"), "echo > ~/started")
    [folder] = host.home().glob(".local/state/sshcluster/*pool")
    env = {"PATH": f"{CACHE}/python36/bin:{PATH}", "SLURM_JOB_ID": "7"}
    job = host.start(f"cd {queue.folder} && exec bash job.sh 600", env=env)
    poll(lambda: (folder / "7.door").exists() or job.poll() is not None, "the agent")
    assert (host.home() / "started").exists()

    agent = _agent_in((folder / "7.door").read_text())
    relay = f"exec 3<>/dev/tcp/{agent.address}/{agent.port} 4<&0; cat <&4 >&3 & exec cat <&3"
    link = SimpleNamespace(dial=lambda *_: ProcessPipe(lab["head"].argv(relay)))
    head = Shell(lambda: link, 30, 60)
    foreign = issue("another cluster's")._replace(authority=agent.credential.authority)
    for credential in (None, foreign):
        with pytest.raises(UnreachableError):
            enter_job(head, replace(agent, password="guess" * 9, credential=credential), 10)
    inside = enter_job(head, agent, 30)
    assert Shell(lambda: inside, 30, 60).run("python3 -V", 30).lines[0].startswith("Python 3.6.")
    host.sh(f"kill {min(host.pids('python3'))}")
    assert job.wait(60) == 0
    assert host.sh("ls /tmp") == ""


@pytest.mark.parametrize("ray", [MIDDLE_RAY, BARE_RAY], ids=lambda path: path.name)
def test_a_task_gets_the_right_one_of_the_amd_gpus_that_slurm_names(lab, ray):
    lab["w1"].write("lab", "amd.py", AMD)
    env = {"ROCR_VISIBLE_DEVICES": "2,3", "CUDA_VISIBLE_DEVICES": "2,3"}
    link = agent_on(lab["w1"], ray / "bin/python", env)
    assert link.about["gpus"] == 2
    assert Shell(lambda: link, 30, 60).run(f"{ray}/bin/python amd.py", 60).lines == ["[3]"]


def test_input_waits_for_a_slow_command_and_holds_up_no_other(lab):
    link = agent_on(lab["w1"], "python3")
    shell, sent = Shell(lambda: link, 30, 60), itertools.count()
    slow = shell.open("until [ -e go ]; do sleep 0.1; done; wc -c")
    chunks = (bytes(1 << 16) for _ in zip(range(1000), sent, strict=False))
    feeder = threading.Thread(target=slow.pipe.feed, args=[chunks], daemon=True)
    feeder.start()
    for _ in range(100):
        assert shell.ask("echo here").lines == ["here"]
    assert next(sent) < 50

    lab["w1"].write("lab", "go", "")
    assert int(poll(slow.read, "the count")) == 1000 << 16
