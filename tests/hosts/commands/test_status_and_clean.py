"""`status` says what is really going on, and `clean` removes only old logs."""

import pytest

from tests.lab.cluster import Cluster
from tests.lab.hosts import poll
from tests.lab.terminal import Terminal

JOB = """
import sys, time, ray
ray.init(address="auto")

@ray.remote(num_cpus=1)
class Worker:
    def work(self, for_real):
        open("working", "w").close()
        while for_real:
            pass

workers = [Worker.remote() for _ in ray.nodes()]
tasks = [worker.work.remote(sys.argv[1] == "busy") for worker in workers]
while True:
    pass
"""
CONNECT = """
import signal, socket
held = [socket.socket(socket.AF_UNIX) for _ in range(900)]
for each in held:
    each.connect("/tmp/ray/session_latest/sockets/raylet")
signal.pause()
"""


def session_of(host):
    return host.sh("readlink -f /tmp/ray/session_latest").strip()


def clean_takes_the_oldest_logs_and_nothing_else(cluster, oldest, older):
    """`oldest` and `older` are the folders of ended sessions on the head."""
    head, current = cluster.head, session_of(cluster.head)
    assert "RAY_ROTATION_MAX_BYTES=50000000" in head.sh(
        f"cat /proc/{head.pids('raylet')[0]}/environ"
    )
    foreign = "/tmp/ray/session_2020-01-01_00-00-00_000000_1"
    kept = [
        f"{older}/logs/job-driver-nightly.log",
        f"{older}/runtime_resources/working_dir_files/model.pt",
        f"{current}/ray_spilled_objects/0001",
        f"{current}/logs/python-core-worker-aa_{head.pids('raylet')[0]}.log",
        f"{current}/logs/python-core-worker-open_99998.log",
        f"{foreign}/logs/raylet.out",
    ]
    first, second = (
        f"{current}/logs/python-core-worker-{name}_99999.log" for name in ("first", "second")
    )
    for age, path in enumerate([second, first, *kept], 2):
        size = "3M" if path in (first, second) else "1K"
        head.sh(
            f"mkdir -p $(dirname {path}) && head -c {size} /dev/zero > {path} && touch -d "
            f"'{age} days ago' {path}"
        )
    head.sh(f"printf other@head:6379 > {foreign}/sshcluster")
    head.start(f"exec sleep 1000 < {kept[4]}")

    def exist(*paths):
        return [bool(head.sh(f"ls -d {path} 2>/dev/null; true")) for path in paths]

    assert (
        "would remove" in cluster.run("clean", "--budget=0", "--dry-run").by_host("plan")["head"][0]
    )
    cluster.run("clean")
    assert all(exist(first, second, oldest))
    cluster.run("clean", "--budget=6")
    assert exist(first, second) == [False, True]
    cluster.run("clean", "--budget=0")
    assert exist(second, oldest, f"{older}/logs/raylet.out") == [False] * 3
    assert all(exist(*kept, f"{current}/logs/raylet.out"))
    cluster.assert_whole()


def status_names_a_driver_bottleneck_and_is_quiet_about_real_work(cluster):
    head = cluster.head
    head.write("lab", "job.py", JOB)

    def status_during(kind):
        job = head.start(f"exec env/bin/python job.py {kind}")
        poll(lambda: all((host.home() / "working").exists() for host in cluster.hosts), "the job")
        run = cluster.run("status")
        head.sh(f"kill -KILL $(pgrep -f 'python job[.]py {kind}')")
        job.wait()
        for host in cluster.hosts:
            (host.home() / "working").unlink()
        return run

    idle = status_during("idle")
    assert idle.findings("warning") == {"driver-bound": ["head"]}
    assert "CPUs are reserved but idle (2 of 2 reserved" in idle.stderr
    busy = status_during("busy")
    assert busy.json["findings"] == []
    assert "job.py busy" in busy.json["jobs"][-1]
    usage = busy.by_host("usage")["w1"]
    assert (usage["cpus_reserved"], usage["store_total"]) == (1, 80_000_000)
    assert usage["cpus_used"] > 0.5


def a_live_status_warns_of_open_files_and_tells_of_a_death(cluster):
    worker = cluster.hosts[1]
    [raylet] = worker.pids("raylet")
    # So many that the few files which come and go with its workers make no difference.
    worker.start(["python3", "-c", CONNECT])
    poll(lambda: len(worker.sh(f"ls /proc/{raylet}/fd").split()) > 900, "the connections")
    worker.sh(f"prlimit --pid {raylet} --nofile=1080:")
    terminal = Terminal(cluster.lab)
    terminal.run("sshcluster status --watch")
    terminal.wait_for(r"w1: the raylet is at \d\d% of its open files")
    worker.sh(f"kill {raylet}")
    terminal.wait_for(r"w1 +worker +(stopped|failed)(.|\n)*w1: dead, says Ray: received SIGTERM")


@pytest.mark.long
def test_clean_and_status_on_a_running_cluster(lab):
    cluster = Cluster(lab)
    cluster.run("up")
    # Copies of the running session stand for ended ones, which would cost an `up` each.
    ended = [f"/tmp/ray/session_2021-01-0{day}_00-00-00_000000_1" for day in (1, 2)]
    for folder in ended:
        cluster.head.sh(
            f"mkdir {folder} && cp -r /tmp/ray/session_latest/{{logs,sshcluster}} {folder}"
        )

    clean_takes_the_oldest_logs_and_nothing_else(cluster, *ended)
    status_names_a_driver_bottleneck_and_is_quiet_about_real_work(cluster)
    a_live_status_warns_of_open_files_and_tells_of_a_death(cluster)
