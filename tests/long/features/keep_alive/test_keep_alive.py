"""A week's faults, with the operator's machine switched off."""

import json
import time

import pytest

from tests.hosts.features.keep_alive.test_keep_alive import restarts, traces
from tests.lab.boot_services import with_cron, with_systemd
from tests.lab.cluster import ACTIVATE, JUDGE, OLD_RAY, WORKER_START, Cluster, verdict
from tests.lab.hosts import poll
from tests.long.features.storage.test_training import training_cluster

ATTEMPTS = """
import os, sys, time
attempt = os.environ["SSHCLUSTER_ATTEMPT"]
print("attempt", attempt, sys.argv[1:], flush=True)
open(f"seen-{attempt}", "w").close()
time.sleep(1000 if attempt in sys.argv[1] else 0)
sys.exit(7 if attempt in sys.argv[2] else 0)
"""


def whole_again(cluster, counts, seconds):
    """Each keeper has counted this many restarts, and every node runs a task. Returns the time."""
    began = time.monotonic()
    poll(lambda: all(map(int.__ge__, map(restarts, cluster.hosts), counts)), "the keepers", seconds)
    cluster.head.write("lab", "judge.py", JUDGE.replace('if node["Alive"]]', _NEWEST))
    assert sorted(verdict(cluster.head.sh("env/bin/python judge.py auto"))) == sorted(cluster.names)
    assert list(map(restarts, cluster.hosts)) == counts
    return round(time.monotonic() - began)


# Ray goes on listing a killed raylet for a while.
_NEWEST = """if node["Alive"] and not socket.socket().connect_ex(
    (node["NodeManagerAddress"], node["NodeManagerPort"]))]"""


def sweep_progress(head):
    """For each trial, the step of each checkpoint, in the order of their numbers."""
    trials = sorted(head.home().glob("ray_results/sweep/trial_*"))
    files = (sorted(trial.glob("checkpoint_*/model.txt")) for trial in trials)
    return [[int(float(file.read_text().split()[0])) for file in each] for each in files]


def kept_sweep(lab, service, steps, retries):
    cluster = training_cluster(lab, 2, heads_cpus=0)
    hook = 'echo "$SSHCLUSTER_EVENT $SSHCLUSTER_EVENT_HOST $SSHCLUSTER_EVENT_MESSAGE" >> ~/events'
    cluster.settings.update(keep_alive=True, on_event=hook)
    for host in cluster.hosts:
        service(host)
    script = lab.laptop.home("ada") / "project/sweep.py"
    noting = 'open(os.path.expanduser("~/steps"), "a").write(f"{step}\\n")'
    text = script.read_text().replace("time.sleep(1)", f"time.sleep(1); {noting}")
    # Plain trials, so that a step that is done twice was lost, and not taken over.
    script.write_text(
        text.replace(", scheduler=scheduler", "").replace("failures=5", "failures=-1")
    )
    cluster.run("up")
    cluster.start(
        "submit", "project/sweep.py", "-d", f"--retries={retries}", "--", str(steps)
    ).finish(0)
    lab.laptop.power_off()
    return cluster


@pytest.mark.parametrize("service", [with_cron, with_systemd], ids=["cron", "systemd"])
def test_a_sweep_finishes_through_kills_and_reboots(lab, service):
    cluster = kept_sweep(lab, service, steps=70, retries=3)
    head, w1, w2 = cluster.hosts
    times = {}

    def goes_on():
        before = sum(map(len, sweep_progress(head)))
        poll(lambda: sum(map(len, sweep_progress(head))) > before + 6, "the sweep", 200, 0.5)

    goes_on()
    w1.sh("pkill -KILL -x raylet")
    times["killed"] = whole_again(cluster, [0, 1, 0], 60)
    w2.sh("pkill -STOP -x raylet")
    times["frozen"] = whole_again(cluster, [0, 1, 1], 60)
    w1.reboot()
    times["rebooted"] = whole_again(cluster, [0, 2, 1], 60)
    goes_on()
    head.reboot()
    times["head"] = whole_again(cluster, [1, 3, 2], 120)
    goes_on()
    for host in cluster.hosts:
        host.power_off()
    for host in (w2, head, w1):
        host.boot()
    times["all"] = whole_again(cluster, [2, 4, 3], 120)
    events = head.home() / "events"
    poll(lambda: "job-ended" in events.read_text(), "the job", 400, 1)
    done = sum((host.home() / "steps").read_text().count("\n") for host in (w1, w2))
    print(f"seconds: {times}; {done - 140} steps were repeated\n{events.read_text()}")
    assert [max(each) for each in sweep_progress(head)] == [70, 70]
    assert done - 140 <= 2 * 7  # trials were cut off seven times, each within two steps of a save
    for line in ("node-back head the head is back: the host rebooted", "succeeded: exit 0"):
        assert line in events.read_text()

    lab.laptop.boot()
    [job] = cluster.run("jobs").json["submitted"]
    assert (job["status"], job["attempts"]) == ("SUCCEEDED", 3)
    assert "after 70 steps" in cluster.start("jobs", "--follow", "last").finish(0).stdout
    cluster.run("down", "-y")
    for host in cluster.hosts:
        host.reboot()
    assert [traces(host) for host in cluster.hosts] == [[], [], []]


def test_which_jobs_are_run_again(lab):
    cluster = training_cluster(lab, 0)
    head = cluster.head
    del cluster.settings["storage"]
    with_cron(head)
    lab.laptop.write("ada", "plain/job.py", ATTEMPTS)

    def submit(*flags, hangs="-", fails="-"):
        return cluster.start("submit", "plain/job.py", *flags, "--", hangs, fails)

    def until_running(run):
        poll(lambda: "attempt 1" in run.stdout, "the job")
        return run

    cluster.run("up")
    assert "no keeper" in submit("--retries=1").finish(1).stderr
    cluster.settings["keep_alive"] = True
    raylets = cluster.raylets()
    cluster.run("up", "--no-restart")
    assert cluster.raylets() == raylets

    assert submit("--retries=2", fails="1").finish(7).stdout == "attempt 1 ['-', '1']\n"
    assert "attempt 2 [" in submit("--retries=2", "--retry-failed", fails="1").finish(0).stdout
    stopped = until_running(submit("--retries=2", hangs="1"))
    cluster.run("jobs", "--stop", "last")
    stopped.finish(1)
    lost = until_running(submit(hangs="1"))
    lost.signal(2)
    followed = until_running(submit("--retries=2", hangs="12"))
    head.sh("pkill -TERM -u lab; true", "root")  # as an orderly shutdown begins
    head.reboot()
    poll(lambda: "attempt 2 [" in followed.stdout, "the second attempt", 120)
    head.sh("pkill -KILL -x gcs_server")
    assert followed.finish(0).stdout.count("attempt 3 ['12', '-']") == 1

    ended_by_up = until_running(submit("--retries=2", hangs="1"))
    cluster.run("up", "-y")
    ended_by_up.finish(1)
    listed = cluster.run("jobs").json["submitted"]
    assert [(job["status"], job["exit_code"], job["attempts"]) for job in listed] == [
        ("FAILED", 7, 1),
        ("SUCCEEDED", 0, 2),
        ("STOPPED", None, 1),
        ("LOST", None, 1),
        ("SUCCEEDED", 0, 3),
        ("LOST", None, 1),
    ]
    said = cluster.start("jobs", "--follow", listed[3]["id"]).finish(1)
    assert ("attempt 1" in said.stdout, "the head rebooted under it" in said.stderr) == (True, True)

    cluster.run("jobs", "--fetch", listed[0]["id"])
    folders = head.home() / "sshcluster-jobs"
    head.sh("find sshcluster-jobs -name .sshcluster-delivered -exec touch -d '8 days ago' {} +")
    head.sh(f"cd sshcluster-jobs/{listed[0]['id']} && rm -r work/* output.log")  # no ctime is old
    poll(lambda: not (folders / listed[0]["id"]).exists(), "the keeper to remove it", 90)
    assert all((folders / job["id"] / "output.log").exists() for job in listed[1:])


def test_a_worker_that_was_off_during_an_upgrade_or_a_down(lab):
    cluster = Cluster(lab, workers=2, min_workers=1)
    cluster.settings.update(keep_alive=True, retry={"attempts": 1}, timeouts={"connect": 2})
    head, w1, w2 = cluster.hosts
    w2.attach(w1.home(), "/home/lab")
    for host in cluster.hosts:
        with_cron(host)
    cluster.run("up")
    folders = {path.name: path for path in w1.home().glob(".local/state/sshcluster/keeper-*")}
    [own] = (path for name, path in folders.items() if name in w2.sh("crontab -l"))
    assert len(folders) == 2

    watch, raylets = cluster.start("watch", "--json"), cluster.raylets()
    watch.wait_for_event("watching")
    w2.reboot()
    poll(lambda: (own / "restarts").exists(), "w2")
    assert ("repairing", "w2") not in watch.events()
    cluster.run("restart", "w1")
    assert "keep-alive" not in cluster.run("status").findings("warning")
    assert cluster.raylets()["head"] == raylets["head"]
    watch.signal(2)

    w2.power_off()
    for host in (head, w1):
        cluster.install(host, OLD_RAY)
    cluster.config["head_start_ray_commands"] = [f"{ACTIVATE} && ray start --head --num-cpus=1"]
    cluster.config["worker_start_ray_commands"] = [
        f"{ACTIVATE} && ray start --address=head:6379 --num-cpus=1"
    ]
    cluster.run("up", code=3)
    w2.boot()
    poll(lambda: (own / "state").read_text() == "out of date", "w2 to notice")
    assert cluster.run("status", code=3).findings("warning")["out-of-date"] == ["w2"]
    assert w2.pids("raylet") == []
    cluster.run("up", "--no-restart")

    w2.power_off()
    cluster.run("down", "-y", code=1)
    orders = json.loads((own / "orders").read_text())
    (own / "orders").write_text(json.dumps(orders | {"retires_after": 8}))
    w2.boot()
    poll(lambda: (own / "state").read_text() == "it waits for the head", "w2 to wait")
    poll(lambda: not own.exists() and traces(w2) == [], "w2's keeper to retire", 30)


def keeper_pids(host):
    return [pid for pid, args in host.processes().items() if "sshcluster.keeper.main" in args]


def test_under_systemd_a_keeper_outlasts_sigterm_and_a_unit_that_was_not_loaded(lab):
    cluster = Cluster(lab, workers=0)
    cluster.settings["keep_alive"] = True
    head = cluster.head
    with_systemd(head)
    with_cron(head)
    cluster.run("up")
    [first] = keeper_pids(head)
    head.sh(f"kill -TERM {first}")
    poll(lambda: keeper_pids(head) not in ([], [first]), "systemd to start it again", 10)

    head.sh("mv .config/systemd hidden")  # as a home that is not mounted yet
    head.reboot()
    systemctl = "XDG_RUNTIME_DIR=/run/user/$UID systemctl --user"
    poll(lambda: "running" in head.sh(f"{systemctl} is-system-running", check=False), "systemd")
    head.sh("mv hidden .config/systemd")
    poll(lambda: restarts(head) == 1, "the keeper to start Ray", 120)
    cluster.run("down", "-y")
    assert traces(head) == []


def test_an_interrupted_up_leaves_keepers_which_keep_the_log_budget(lab):
    cluster = Cluster(lab, workers=2)
    cluster.settings.update(keep_alive=True, log_budget_mb=1)
    cluster.config["worker_start_ray_commands"].insert(0, "[ $HOSTNAME = w1 ] || sleep 1000")
    head, w1, _ = cluster.hosts
    for host in cluster.hosts:
        with_cron(host)
    run = cluster.start("up", "--json")
    poll(lambda: keeper_pids(head) and keeper_pids(w1), "the keepers of the nodes that started")
    run.signal(2)
    run.finish(130)

    log = "/tmp/ray/session_latest/logs/raylet.out.1"
    w1.sh(f"head -c 3000000 /dev/zero > {log}")
    poll(lambda: w1.sh(f"ls {log} 2>/dev/null; true") == "", "the keeper to remove it", 150, 1)


def test_a_head_that_its_keeper_is_restarting_is_not_said_to_need_up(lab):
    cluster = Cluster(lab, 0)
    cluster.settings["keep_alive"] = True
    cluster.config["head_start_ray_commands"].insert(0, "while [ -e hold ]; do sleep 0.2; done")
    with_cron(cluster.head)
    cluster.run("up")
    cluster.head.sh("touch hold && pkill -KILL -x raylet")
    poll(lambda: not cluster.head.pids("raylet"), "the raylet's end")
    [error] = cluster.run("dashboard", code=1).json["findings"]
    assert (error["check"], "restarting it" in error["message"]) == ("not-running", True)


def test_status_and_watch_beside_a_keeper(lab):
    cluster = Cluster(lab)
    cluster.settings["keep_alive"] = True
    worker = lab["w1"]
    for host in cluster.hosts:
        with_cron(host)
    cluster.run("up")
    worker.sh("pkill -KILL -x raylet")
    poll(lambda: restarts(worker) == 1, "the keeper")
    cluster.run("status")  # Ray still lists the raylet that was killed

    watch = cluster.start("watch", "--json")
    watch.wait_for_event("watching")
    by_hand = f"{ACTIVATE} && {WORKER_START} --min-worker-port=20000 --max-worker-port=21000"
    worker.sh(f"RAY_HEAD_IP={cluster.head.address}; {by_hand}")
    poll(
        lambda: ("joined", "w1") in watch.events(), "watch to mend what the keeper does not see", 50
    )
    assert len(worker.pids("raylet")) == 1
