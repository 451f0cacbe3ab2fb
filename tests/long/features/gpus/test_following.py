"""The cluster follows its cards, and a machine is given back. nvidia-smi and NVML are stand-ins."""

import time

import pytest

from tests.lab.boot_services import with_cron
from tests.lab.cluster import BARE_RAY, NEW_RAY, OLD_RAY, WITH_DASHBOARD, Cluster
from tests.lab.gpus import FOLDER, JOB, HostCards, uuid
from tests.lab.hosts import poll
from tests.lab.indexes import answers

QUICK = {"backoff": 0.5, "interval": 1}  # a change of cards then has to last 6 s


def with_keepers(cluster):
    cluster.settings["keep_alive"] = True
    for host in cluster.hosts:
        with_cron(host)


def cards_of_tasks(cluster):
    cluster.head.write("lab", "job.py", JOB)
    return answers(cluster.head.sh("env/bin/python job.py"))


def wait_for_new_raylet(cluster, old):
    poll(lambda: cluster.raylets()["w1"] not in ([], old), "a new raylet", 120)
    poll(lambda: cluster.start("status").process.wait() == 0, "the worker to join")


def count_looks(cards):
    cards.set(f"echo >>{FOLDER}/users/looks")
    return lambda: len(path.read_text()) if (path := cards.folder / "users/looks").exists() else 0


@pytest.mark.parametrize(
    ("driver", "ray"), [("keeper", BARE_RAY), ("watch", BARE_RAY), ("keeper", OLD_RAY)]
)
def test_a_freed_card_joins_once_the_running_tasks_have_ended(lab, driver, ray):
    cluster = Cluster(lab, ray=ray)
    cluster.settings["watch"] = QUICK
    worker = lab["w1"]
    cards = HostCards(worker)
    end_stranger = cards.start_stranger(card=1)
    if driver == "keeper":
        with_keepers(cluster)
    assert cluster.run("up").findings("warning")["gpu-taken"] == ["w1"]
    watch = cluster.start("watch", "--json") if driver == "watch" else None
    before = cluster.raylets()

    worker.write("lab", "hold", "")
    cluster.head.write("lab", "job.py", JOB)
    job = cluster.head.start("env/bin/python job.py >said")
    poll(lambda: len(list(cards.folder.glob("users/[02].*"))) == 2, "the tasks")
    end_stranger()
    looks = count_looks(cards)
    poll(lambda: looks() > 20, "looks for longer than a change has to last", 120)
    assert (
        "card 1 (NVIDIA GeForce RTX 3090) is free, and not in Ray" in cluster.run("status").stderr
    )
    assert cluster.raylets() == before

    worker.sh("rm hold")
    assert job.wait(60) == 0
    assert answers(cluster.head.sh("cat said")) == [uuid(0), uuid(2)]
    wait_for_new_raylet(cluster, before["w1"])
    assert cards_of_tasks(cluster) == ["0", "1", "2"]
    if watch:
        watch.wait_for_event("joined", "w1")
        assert [event for event, host in watch.events() if host] == [
            "restarting",
            "repairing",
            "joined",
        ]
    else:
        [restart] = cluster.run("status").by_host("restarts")["w1"]
        assert restart["cause"] == "its free GPUs have changed"


HOLDS_AN_OBJECT = """
import os, time, ray
ray.init(address="auto")
kept = ray.remote(num_cpus=0, num_gpus=1, max_retries=0)(lambda: bytes(9_000_000)).remote()
ray.wait([kept], fetch_local=False)
open("made", "w").close()
while os.path.exists("hold"):
    time.sleep(0.1)
assert len(ray.get(kept)) == 9_000_000
"""
DRIVER = """
import os, time, ray
ray.init(address="auto")
open("made", "w").close()
while os.path.exists("hold"):
    time.sleep(0.1)
assert ray.get(ray.remote(lambda: 7).remote()) == 7
"""


@pytest.mark.parametrize("ray", [BARE_RAY, OLD_RAY])
@pytest.mark.parametrize(
    ("where", "script"), [("head", HOLDS_AN_OBJECT), ("w1", DRIVER)], ids=["object", "driver"]
)
def test_a_worker_that_holds_a_result_or_a_driver_is_not_idle(lab, where, script, ray):
    cluster = Cluster(lab, ray=ray)
    cluster.settings["watch"] = QUICK
    cards = HostCards(lab["w1"])
    with_keepers(cluster)
    cluster.run("up")
    before = cluster.raylets()
    host = lab[where]
    host.write("lab", "hold", "")
    host.write("lab", "job.py", script)
    job = host.start("env/bin/python job.py")
    poll((host.home() / "made").exists, "the job")
    cards.start_stranger(card=0)
    looks = count_looks(cards)
    poll(lambda: looks() > 24, "looks for longer than a change has to last", 120)
    assert cluster.raylets() == before
    host.sh("rm hold")
    assert job.wait(60) == 0
    wait_for_new_raylet(cluster, before["w1"])
    assert cards_of_tasks(cluster) == [uuid(1), uuid(2)]


def test_a_keeper_chooses_afresh_after_a_reboot(lab):
    cluster = Cluster(lab)
    cards = HostCards(lab["w1"])
    cards.start_stranger(card=1)
    with_keepers(cluster)
    cluster.run("up")
    assert cards_of_tasks(cluster) == [uuid(0), uuid(2)]
    cards.start_stranger_at_boot(card=2)
    lab["w1"].reboot()
    wait_for_new_raylet(cluster, [])
    assert set(cards_of_tasks(cluster)) == {uuid(0), uuid(1)}  # Ray may still count the old node


def test_the_users_own_choice_wins(lab):
    cluster = Cluster(lab, workers=3)
    for host in cluster.hosts:
        HostCards(host).start_stranger(card=1)
    cluster.settings["hosts"] = {"w1": {"gpus": 3}, "w2": {"env": {"CUDA_VISIBLE_DEVICES": "1"}}}
    cluster.config["head_start_ray_commands"][-1] += " --num-gpus=3"
    run = cluster.run("up")
    assert run.by_host("gpus") == {"head": 3, "w1": 3, "w2": 1, "w3": 2}
    assert run.findings("warning")["gpu-taken"] == cluster.names
    cluster.settings["gpus"] = "all"
    assert cluster.run("restart", "w3").by_host("gpus")["w3"] == 3


def test_a_driver_that_hangs_fails_or_hides_processes_is_named(lab):
    cluster = Cluster(lab, workers=3)
    hanging, failing, hiding = map(HostCards, cluster.hosts[1:])
    hanging.set("exec sleep 600")
    failing.set("echo Failed to initialize NVML: Driver/library version mismatch; exit 18")
    hiding.set(hides_others=1)
    hiding.start_stranger(card=0)
    cluster.settings["hosts"] = {"w2": {"resources": {"camera": 1}}}
    run = cluster.run("up")
    assert run.by_host("gpus") == {"head": 0, "w1": 0, "w2": 0, "w3": 2}
    assert cluster.judge()["w2"]["Resources"]["camera"] == 1
    for said in run.stderr, cluster.run("status").stderr:
        assert "w1: nvidia-smi fails (it hangs)" in said
        assert "w2: nvidia-smi fails (Failed to initialize NVML: Driver/library" in said
    assert "in use by a process that is hidden from us, with 9001 MiB" in run.stderr


def test_status_shows_whose_each_card_is_and_one_that_is_reserved_but_idle(lab):
    cluster = Cluster(lab, workers=0, ray=NEW_RAY, head_start_ray_commands=WITH_DASHBOARD)
    cards = HostCards(cluster.head)
    cards.start_stranger(card=1)
    cluster.run("up")
    assert cluster.run("status").findings("warning") == {}
    cluster.head.write("lab", "hold", "")
    lab.laptop.write("ada", "project/job.py", JOB)
    cluster.run("submit", "--no-wait", "--working-dir", "project", "--", "python", "job.py")
    poll(lambda: len(list(cards.folder.glob("users/[02].*"))) == 2, "the tasks")
    [job] = (path.name for path in (cluster.head.home() / "sshcluster-jobs").iterdir())

    said = cluster.start("status").finish(0)
    rows = [line.split(None, 2)[2] for line in said.stdout.splitlines() if "RTX 3090" in line]
    assert " ".join(rows[0].split()).endswith(f"4.9G/24.0G 0% yes job {job}")
    assert "8.8G/24.0G 95% no bob's python3 (pid" in " ".join(rows[1].split())
    assert "Ray has reserved 2 GPUs that did no work in 4 s" in said.stderr
    for note in cards.folder.glob("users/[02].*"):
        note.write_text("5000 80 ray::train")
    run = cluster.run("status")
    assert run.findings("warning") == {}
    assert run.by_host("usage")["head"]["gpus_used"] == 1.6


SAVES_AT_THE_DEADLINE = """
import time, ray
ray.init(address="auto")

@ray.remote(num_cpus=0, resources={"lent": 1}, max_retries=0)
def train():
    open("/home/lab/working", "w").close()
    while not (draining := ray._private.state.state.get_draining_nodes()):
        time.sleep(0.1)
    return max(draining.values()) / 1000 - time.time()

print("answers", ray.get(train.remote()))
"""


def test_a_machine_that_was_given_back_rejoins_with_the_operators_machine_off(lab):
    cluster = Cluster(lab)
    worker = lab["w1"]
    with_keepers(cluster)
    cluster.settings["hosts"] = {"w1": {"resources": {"lent": 1}}}
    cluster.run("up")
    cluster.head.write("lab", "job.py", SAVES_AT_THE_DEADLINE)
    job = cluster.head.start("env/bin/python job.py >said")
    poll((worker.home() / "working").exists, "the task")

    began = time.time()
    until = cluster.run("down", "--hosts", "w1", "--for", "50s").by_host("away_until")["w1"]
    assert job.wait(60) == 0
    assert 0 < answers(cluster.head.sh("cat said")) <= 60
    status = cluster.run("status", code=1)
    assert status.by_host("away_until")["w1"] == pytest.approx(until, abs=3)
    assert "w1: it was taken out until 20" in status.stderr
    lab.laptop.power_off()
    worker.reboot()
    poll(lambda: worker.pids("raylet"), "the worker", 120)
    assert time.time() > began + 50
    lab.laptop.boot()
    wait_for_new_raylet(cluster, [])
    cluster.assert_whole()

    cluster.run("down", "--hosts", "w1", "--for", "2h")
    cluster.run("restart", "w1")
    assert cluster.run("status").by_host("away_until")["w1"] is None
    cluster.run("down", "--hosts", "w1", "--for", "2h")
    cluster.run("down", "-y")
    cluster.assert_nothing_runs()


def test_without_a_keeper_it_is_watch_that_brings_a_machine_back(lab):
    cluster = Cluster(lab)
    cluster.run("up")
    watch = cluster.start("watch", "--json")
    watch.wait_for_event("watching")
    run = cluster.run("down", "--hosts", "w1", "--for", "20s")
    assert run.findings("warning") == {"keep-alive": ["w1"]}
    watch.wait_for_event("taken-out", "w1")
    watch.wait_for_event("joined", "w1")
    assert time.time() > run.by_host("away_until")["w1"] - 2
    assert ("dead", "w1") not in watch.events()
    cluster.assert_whole()
