"""The queue: 200 jobs through reboots, and how soon a job begins."""

import os
import re
import statistics
import time

from tests.lab.boot_services import with_cron
from tests.lab.cluster import NEW_RAY, WITH_DASHBOARD, Cluster
from tests.lab.hosts import poll
from tests.lab.project import python_with

JOBS = int(os.environ.get("JOBS", 200))
RUNS = 5
# Two jobs on one card would meet at its lock. The hosts share a clock.
TURN = """
exec 9>/tmp/card-$CUDA_VISIBLE_DEVICES
flock -n 9 || echo "$1 shared $(date +%s.%N)" >>~/turns
echo "$1 began $(date +%s.%N)" >>~/turns
while [ -e ~/hold ]; do sleep 0.05; done
echo "$1 ended $(date +%s.%N)" >>~/turns
"""
SUBMIT = """
import sshcluster
cluster = sshcluster.load("../cluster.yaml")
for number in range({}, {}):
    cluster.submit("turn.sh", [number], gpus=1, name=f"n{{number}}")
"""


def with_cards(lab, workers):
    cluster = Cluster(lab, workers)
    cluster.settings["hosts"] = {name: {"gpus": 1, "waive": ["gpus"]} for name in cluster.names[1:]}
    lab.laptop.write("ada", "project/turn.sh", TURN)
    for worker in cluster.hosts[1:]:
        worker.write("lab", "hold", "")
        worker.write("lab", "turns", "")
    return cluster


def submit(lab, first, end):
    for start in range(first, end, 40):
        python_with(lab, NEW_RAY, SUBMIT.format(start, min(end, start + 40)))


def events(cluster, kind):
    """The times, each with its job's number."""
    text = "".join((host.home() / "turns").read_text() for host in cluster.hosts[1:])
    return sorted((float(at), int(n)) for n, at in re.findall(rf"(\d+) {kind} (\S+)\n", text))


def megabytes_of(host):
    """Of all the user's processes, with what they share counted once."""
    said = host.sh("cat $(pgrep -u lab | sed 's,.*,/proc/&/smaps_rollup,') 2>/dev/null; true")
    return sum(map(int, re.findall(r"^Pss: +(\d+)", said, re.M))) / 1000


def test_each_waiting_job_runs_once_and_in_order_through_reboots(lab):
    cluster = with_cards(lab, 2)
    head, w1, w2 = cluster.hosts
    cluster.settings["keep_alive"] = True
    for host in cluster.hosts:
        with_cron(host)
    cluster.run("up")
    submit(lab, 0, 2)
    poll(lambda: len(events(cluster, "began")) == 2, "a job on each card")
    with_none = megabytes_of(head)
    submit(lab, 2, 2 + JOBS)
    with_all = megabytes_of(head)
    lab.laptop.power_off()

    for worker in w1, w2:
        worker.sh("rm hold")
    for share, host in (0.3, w1), (0.6, head):
        poll(lambda: len(events(cluster, "began")) > share * JOBS, "jobs", 900)  # noqa: B023
        host.reboot()
    poll(lambda: 1 + JOBS in dict(map(reversed, events(cluster, "ended"))), "the last job", 900)

    lab.laptop.boot()
    listed = {job["name"]: job for job in cluster.run("jobs").json["submitted"]}
    began = [number for _, number in events(cluster, "began")]
    lost = [name for name, job in listed.items() if job["status"] != "SUCCEEDED"]
    print(f"\nThe head's memory: {with_none:.0f} MB, and {with_all:.0f} MB with {JOBS} waiting")
    print(f"{len(began)} jobs began. These were running at a reboot, and were lost: {lost}")
    assert events(cluster, "shared") == []
    assert began == list(range(2 + JOBS))
    assert len(lost) <= 3
    assert with_all - with_none < 50


def test_a_freed_card_soon_has_its_next_job(lab):
    cluster = with_cards(lab, 1)
    cluster.run("up")
    submit(lab, 0, 11)
    lab["w1"].sh("rm hold")
    poll(lambda: len(events(cluster, "ended")) == 11, "the jobs", 120)
    pairs = zip(events(cluster, "ended"), events(cluster, "began")[1:], strict=False)
    gaps = [began - ended for (ended, _), (began, _) in pairs]
    print(f"\nA card was free for {statistics.median(gaps):.2f} s, and at most {max(gaps):.2f} s")


def test_from_submit_to_the_first_line(lab):
    cluster = Cluster(lab, 1, NEW_RAY, head_start_ray_commands=WITH_DASHBOARD)
    cluster.run("up")
    laptop = lab.laptop
    laptop.write("ada", "project/hello.py", "print('the first line')")
    laptop.write("ada", ".ssh/config", "StrictHostKeyChecking no\nLogLevel error\n")
    laptop.write("ada", "token", (cluster.head.home() / ".ray/auth_token").read_text())
    laptop.start("ssh -N -L 8265:127.0.0.1:8265 lab@head", "ada")
    poll(lambda: laptop.sh("ss -Hltn sport = :8265", "ada"), "the tunnel")
    contenders = {
        "submit": f"{lab.product}/bin/sshcluster submit project/hello.py",
        "rsync and ssh": "rsync -a project/ lab@head:p && ssh lab@head env/bin/python p/hello.py",
        "ray job submit": f"RAY_AUTH_MODE=token RAY_AUTH_TOKEN_PATH=token {NEW_RAY}/bin/ray "
        "job submit --address http://127.0.0.1:8265 --working-dir project -- python hello.py",
    }
    times = {name: [] for name in contenders}
    for run in range(1 + RUNS):
        laptop.write("ada", "project/notes", str(run))  # an edit, so that Ray uploads it again
        for name, command in contenders.items():
            began = time.monotonic()
            with laptop.start(command, "ada", stdout=-1) as process:
                assert any(line == b"the first line\n" for line in process.stdout)
                times[name].append(time.monotonic() - began)
                process.communicate()
    for name, (first, *others) in times.items():
        print(f"\n{name}: {statistics.median(others):.2f} s; the first took {first:.2f} s")
