"""The queue through restarts, jobs on several nodes, and the ways into a job."""

import re

import pytest

from tests.hosts.features.jobs.test_queue import queue, with_gpus
from tests.lab.boot_services import with_cron
from tests.lab.cluster import BARE_RAY, NEW_RAY, OLD_RAY, Cluster, leftovers
from tests.lab.hosts import CACHE, poll
from tests.lab.project import python_with
from tests.lab.terminal import Terminal

BOTH_RAYS = pytest.mark.parametrize("ray", [BARE_RAY, OLD_RAY], ids=["new", "old"])


def turns(host):
    return [line.split()[0] for line in host.sh("cat turns 2>/dev/null; true").splitlines()]


@BOTH_RAYS
def test_waiting_jobs_outlive_down_and_up_and_a_large_one_is_not_passed(lab, ray):
    cluster = with_gpus(lab, ray=ray)
    cluster.settings["hosts"]["w1"]["gpus"] = 2
    worker = lab["w1"]
    cluster.run("up")
    for flags in ["--gpus=3"], ["--gpus=1", "--nodes=2"], ["--gpus=1", "--hosts=head"]:
        refused = cluster.run("submit", "project/turn.py", *flags, code=1)
        assert refused.findings() == {"resources": ["head"]}
    worker.write("lab", "hold", "")
    queue(cluster, "holder", "--gpus=1")
    queue(cluster, "large", "--gpus=2")
    queue(cluster, "small", "--gpus=1", "--hosts=w1")
    queue(cluster, "report", "--after=small", "--hosts=w1", "--gpus=0.5")
    queue(cluster, "never", "--after=holder")
    poll(lambda: turns(worker), "the first job")
    table = cluster.start("jobs").finish(0).stdout
    assert re.search(r"large-\S+ +queued .* #1, for 2 GPUs", table)
    assert re.search(r"holder-\S+ +running .* w1:[01] ", table)
    assert len(cluster.run("status").json["jobs"]) == 1
    assert not [args for args in cluster.head.processes().values() if "ray::JobRank" in args]

    cluster.run("down", "-y")
    cluster.assert_nothing_runs()
    assert turns(worker) == ["holder"]
    worker.sh("rm hold")
    follower = cluster.start("jobs", "--follow", "report")
    follower.wait_for("The job begins after `sshcluster up`")
    cluster.run("up")
    follower.finish(0)
    assert turns(worker) == ["holder", "large", "small", "report"]
    statuses = {job["name"]: job["status"] for job in cluster.run("jobs").json["submitted"]}
    assert (statuses["holder"], statuses["never"]) == ("LOST", "FAILED")

    lab.laptop.write("ada", "project/turn.py", "raise SystemExit(9)")
    again = cluster.run("jobs", "--rerun", "large").json["job"]["id"]
    cluster.run("jobs", "--follow", again)
    assert turns(worker)[-1] == "large"


RANK = """
echo "$RANK/$WORLD_SIZE $PET_NODE_RANK/$PET_NNODES at $MASTER_ADDR"
setsid sleep 1234 &
touch ~/begun
[ $RANK = 1 ] || exec sleep 1235
until [ -e ~/fail ]; do sleep 0.1; done
echo the cause; exit 5
"""


@BOTH_RAYS
@pytest.mark.parametrize("fault", ["fails", "actor is killed", "dispatcher is killed"])
def test_the_end_of_one_rank_leaves_no_process_on_any_node(lab, ray, fault):
    cluster = Cluster(lab, ray=ray)
    cluster.run("up")
    lab.laptop.write("ada", "project/rank.sh", RANK)
    job = cluster.start("submit", "--nodes=2", "project/rank.sh")
    poll(lambda: all((host.home() / "begun").exists() for host in cluster.hosts), "both ranks")
    poll(lambda: job.stdout.count("\n") == 2, "their output")
    if fault == "fails":
        lab["w1"].write("lab", "fail", "")
        assert "rank 1 on w1 failed first, with exit 5" in job.finish(5).stderr
        assert job.stdout.endswith("  | the cause\n")
    elif fault == "actor is killed":
        lab["w1"].sh("pkill -KILL -f '^ray::JobRank'")
        assert "was lost: Ray on w1 went away" in job.finish(1).stderr
    else:
        cluster.head.sh("pkill -KILL -f 'sshcluster-[q]ueue'")
        assert "was lost" in job.finish(1).stderr
    for rank in 0, 1:
        assert f"[rank {rank}] {rank}/2 {rank}/2 at {cluster.head.address}\n" in job.stdout
    poll(lambda: not any("sleep 123" in str(leftovers(host)) for host in cluster.hosts), "the end")
    cluster.start("submit", "--nodes=2", "--cpus=1", "--working-dir=project", "--", "true").finish(
        0
    )


# As PyTorch's own tutorial has it, but that only one rank saves.
TRAIN = """
import os, time, torch
import torch.distributed as dist

dist.init_process_group("gloo")
model = torch.nn.Linear(1, 1)
first = 0
if os.path.exists("snapshot.pt"):
    snapshot = torch.load("snapshot.pt")
    model.load_state_dict(snapshot["model"])
    first = snapshot["step"] + 1
print("from step", first, "of", dist.get_world_size())
parallel = torch.nn.parallel.DistributedDataParallel(model)
optimizer = torch.optim.SGD(parallel.parameters(), lr=0.1)
for step in range(first, 120):
    x = torch.randn(32, 1)
    optimizer.zero_grad()
    torch.nn.functional.mse_loss(parallel(x), 3 * x).backward()
    optimizer.step()
    if dist.get_rank() == 0:
        torch.save({"model": model.state_dict(), "step": step}, "draft.pt")
        os.replace("draft.pt", "snapshot.pt")
        print("step", step)
    time.sleep(0.1)
print("weight", round(model.weight.item(), 2))
dist.destroy_process_group()
"""


def test_torchrun_trains_on_two_nodes_and_resumes_after_a_reboot(lab):
    cluster = Cluster(lab, workers=2, ray=CACHE / "torch")
    for role in "head", "worker":
        start = cluster.config[f"{role}_start_ray_commands"][-1].partition("&& ")[2]
        cluster.config[f"{role}_start_ray_commands"] = [f"PATH=~/env/bin:$PATH; {start}"]
    cluster.settings["keep_alive"] = True
    for host in cluster.hosts:
        with_cron(host)
    cluster.run("up")
    lab.laptop.write("ada", "project/train.py", TRAIN)
    flags = ["--nodes=2", "--hosts=w1,w2", "--retries=1", "--working-dir=project"]
    job = cluster.start("submit", *flags, "--", "torchrun", "train.py")
    poll(lambda: "step 10\n" in job.stdout, "some training", 180)
    lab["w2"].reboot()
    said = job.finish(0, seconds=300).stdout
    starts = re.findall(r"\[rank (\d)] from step (\d+) of 2", said)
    assert sorted(starts[:2]) == [("0", "0"), ("1", "0")]
    assert int(starts[2][1]) == int(starts[3][1]) > 10
    assert said.count("weight 3.0\n") == 2


SERVER = """
import http.server
open("page", "w").write("from the job")
http.server.test(http.server.SimpleHTTPRequestHandler, bind="127.0.0.1", port=8000)
"""
FETCH = "import urllib.request as u; print(u.urlopen('http://127.0.0.1:8000/page').read())"


def test_a_port_a_shell_and_a_breakpoint_reach_the_jobs_own_node(lab):
    cluster = with_gpus(lab)
    cluster.run("up")
    lab.laptop.write("ada", "project/serve.py", SERVER)
    cluster.run("submit", "-d", "--gpus=1", "-e", "MODE=fast", "project/serve.py")
    follower = cluster.start("jobs", "--follow", "serve", "-p", "8000")
    poll(lambda: "Serving" in follower.stdout, "the server")
    assert "works in w1:~/sshcluster-jobs/serve-" in follower.stderr
    assert "from the job" in lab.laptop.sh(["python3", "-c", FETCH], "ada")

    terminal = Terminal(lab)
    terminal.run("sshcluster jobs --shell serve")
    terminal.wait_for(r"w1.*\$ ?\n")
    terminal.type(
        "echo $MODE-$CUDA_VISIBLE_DEVICES $(cat page) $(python -c 'import ray; print(7)')"
    )
    terminal.wait_for("fast-0 from the job 7")
    terminal.type("exit")
    terminal.finish(0)
    cluster.run("jobs", "--stop", "serve")

    lab.laptop.write("ada", "project/bug.py", "x = 6\nbreakpoint()\nprint('x is', x)\n")
    terminal.run("sshcluster submit --gpus 1 project/bug.py")
    terminal.answer("(Pdb)", "x *= 7")
    terminal.type("c")
    assert "x is 42" in terminal.finish(0)
    assert (
        "no terminal follows the job" in cluster.start("submit", "project/bug.py").finish(1).stdout
    )


SWEEP = """
import sshcluster
cluster = sshcluster.load("../cluster.yaml")
jobs = [cluster.submit("turn.py", [n], gpus=1, memory="100M", name=f"lr-{n}") for n in "12"]
last = cluster.submit("turn.py", ["report"], after=jobs, hosts="w1", gpus=1)
assert last.wait() == 0
assert cluster.job("lr-2").rerun().wait() == 0
assert [each.hosts for each in cluster.jobs()] == [["w1"]] * 4
folder = jobs[0].fetch(include="where")
print(sorted(path.name for path in folder.glob("[!.]*")), (folder / "work/where").exists())
"""


def test_a_sweep_from_python(lab):
    cluster = with_gpus(lab)
    cluster.run("up")
    assert python_with(lab, NEW_RAY, SWEEP).endswith("['nodes', 'run.json', 'work'] True\n")
    assert turns(lab["w1"]) == ["1", "2", "report", "2"]


def test_a_job_outlives_reset_connections_and_sees_no_card_that_it_did_not_ask_for(lab):
    cluster = with_gpus(lab)
    worker = lab["w1"]
    cluster.run("up")
    worker.write("lab", "hold", "")
    count = 'echo "[${CUDA_VISIBLE_DEVICES-all}]"; n=0;'
    count += "while [ -e ~/hold ]; do echo $((n++)); sleep 0.05; done"
    job = cluster.start("submit", "--hosts=w1", "--working-dir=project", "--", "bash", "-c", count)
    poll(lambda: "\n9\n" in job.stdout, "the job")
    [pid] = (pid for pid, args in worker.processes().items() if args.startswith("ray::JobRank"))
    ports = re.findall(rf":(\d+) .*pid={pid},", worker.sh("ss -Hltnp"))

    def connections():
        rows = map(str.split, cluster.head.sh("ss -Htn state established").splitlines())
        return {row[2] for row in rows if row[3].rpartition(":")[2] in ports}

    before = connections()
    worker.firewall(*(f"tcp dport {port} reject with tcp reset" for port in ports))
    poll(lambda: before - connections(), "a reset")
    worker.firewall()
    shown = len(job.stdout)
    poll(lambda: len(job.stdout) > shown + 100, "more output")
    worker.sh("rm hold")
    cards, *numbers = job.finish(0).stdout.split()
    assert (cards, numbers) == ("[]", list(map(str, range(len(numbers)))))


def test_a_job_may_wait_for_a_machine_that_was_given_back(lab):
    cluster = with_gpus(lab)
    cluster.run("up")
    cluster.run("down", "--hosts=w1", "--for=1h")
    cluster.run("submit", "-d", "--gpus=2", "project/turn.py", code=1)
    job = queue(cluster, "patient", "--gpus=1")
    cluster.run("restart", "w1")
    cluster.run("jobs", "--follow", job)


@BOTH_RAYS
def test_a_job_that_has_joined_ray_is_listed_once(lab, ray):
    cluster = Cluster(lab, 0, ray=ray)
    script = "import time, ray; ray.init(); open('/home/lab/in', 'w'); time.sleep(900)"
    lab.laptop.write("ada", "project/joins.py", script)
    cluster.run("up")
    job = cluster.run("submit", "-d", "project/joins.py").json["job"]["id"]
    poll((cluster.head.home() / "in").exists, "its ray.init")
    [listed] = cluster.run("status").json["jobs"]
    assert listed.startswith(f"submitted job {job} (pid ")
