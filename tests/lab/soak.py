"""Workers are killed, frozen and rebooted under a checkpointing Tune run, while `watch` repairs."""

import random
import re
from collections import Counter
from pathlib import Path

from tests.lab.cluster import ACTIVATE, HEAD_START, NEW_RAY, Cluster
from tests.lab.hosts import first_child, poll

BUDGET_MB = 3
SWEEP = """
import os, pathlib, tempfile, time
import ray
from ray import tune

def train(config):
    trace = pathlib.Path(f"/home/shared/trace-{config['trial']}")
    step = 0
    if checkpoint := tune.get_checkpoint():
        with checkpoint.as_directory() as folder:
            step = int(pathlib.Path(folder, "step").read_text())
    print(f"start {step}", file=trace.open("a"), flush=True)
    while not os.path.exists("/home/shared/enough"):
        step += 1
        print("padding " * 500)
        with tempfile.TemporaryDirectory() as folder:
            pathlib.Path(folder, "step").write_text(str(step))
            tune.report({"step": step}, checkpoint=tune.Checkpoint.from_directory(folder))
        # The second report returns only once the driver has taken the first one's checkpoint.
        if step > 1:
            print("saved", file=trace.open("a"), flush=True)
        time.sleep(1)

ray.init(address="auto", log_to_driver=False)
run = tune.RunConfig(
    storage_path="/home/shared/results",
    failure_config=tune.FailureConfig(max_failures=-1),
    checkpoint_config=tune.CheckpointConfig(num_to_keep=3),
    verbose=0,
)
space = {"trial": tune.grid_search(list(range(TRIALS)))}
assert not tune.Tuner(train, param_space=space, run_config=run).fit().errors
"""


def strike(host, how):
    if how == "reboot":
        host.reboot()
    else:
        host.sh(f"kill -{how} {host.pids('raylet')[0]}")


def footprint(proc):
    status = (proc / "status").read_text()
    threads, memory = (
        int(re.search(rf"{name}:\s+(\d+)", status)[1]) for name in ("Threads", "VmRSS")
    )
    return {"files": len(list((proc / "fd").iterdir())), "threads": threads, "MB": memory // 1024}


def soak(lab, kills, workers, at_once):
    """Returns the footprints of `watch` and the GCS after each wave, and each node's log size."""
    cluster = Cluster(
        lab, workers, NEW_RAY, head_start_ray_commands=[f"{ACTIVATE} && {HEAD_START} --num-cpus=0"]
    )
    cluster.settings.update(watch={"restarts": 1000, "backoff": 0}, log_budget_mb=BUDGET_MB)
    (shared := lab.folder / "shared").mkdir()
    shared.chmod(0o777)
    for host in cluster.hosts:
        host.attach(shared, "/home/shared")
    cluster.run("up")
    watch = cluster.start("watch", "--json")
    cluster.head.write("lab", "sweep.py", SWEEP.replace("TRIALS", str(workers)))
    sweep = cluster.head.start("env/bin/python sweep.py > sweep.log 2>&1")

    def saves():
        assert sweep.poll() is None, (cluster.head.home() / "sweep.log").read_text()
        return [trace.read_text().count("saved") for trace in sorted(shared.glob("trace-*"))]

    def wait_for_progress(before):
        poll(
            lambda: len(now := saves()) == workers and all(map(int.__gt__, now, before)),
            "every trial to save",
            300,
        )

    wait_for_progress([0] * workers)
    chance, struck, footprints = random.Random(5), Counter(), []
    gcs = Path(f"/proc/{cluster.head.pid}/root/proc/{cluster.head.pids('gcs_server')[0]}")
    while struck.total() < kills:
        victims = chance.sample(cluster.hosts[1:], min(at_once, kills - struck.total()))
        for host in victims:
            strike(host, chance.choice(["KILL", "reboot", "STOP"]))
            struck[host.name] += 1
        for host in victims:
            watch.wait_for_event("joined", host.name, struck[host.name])
        footprints.append(
            (
                struck.total(),
                footprint(Path(f"/proc/{first_child(watch.process.pid)}")),
                footprint(gcs),
            )
        )
        print(*footprints[-1], flush=True)
    wait_for_progress(saves())
    (shared / "enough").touch()
    assert sweep.wait(180) == 0, (cluster.head.home() / "sweep.log").read_text()

    traces = [trace.read_text() for trace in shared.glob("trace-*")]
    assert not any("start 0\n" in trace.partition("saved")[2] for trace in traces)
    resumed = sum(trace.count("start") - 1 for trace in traces)
    assert resumed > 0
    logs = {
        h.name: int(h.sh("du -csB1 /tmp/ray/session_2*/logs").split()[-2]) for h in cluster.hosts
    }
    print(f"{resumed} resumes; log bytes {logs}; {Counter(event for event, _ in watch.events())}")
    cluster.assert_whole()
    cluster.run("down")
    assert watch.process.wait(60) == 0
    return footprints, logs
