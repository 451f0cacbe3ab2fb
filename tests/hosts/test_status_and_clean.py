"""`status` says what is really going on, and `clean` removes only old logs."""

import signal

from tests.lab.cluster import OLD_RAY, Cluster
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


def test_status_names_a_driver_bottleneck_and_is_quiet_about_real_work(lab):
    cluster = Cluster(lab)
    head, worker = cluster.hosts
    cluster.run("up")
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

    [raylet] = worker.pids("raylet")
    # So many that the few files which come and go with its workers make no difference.
    worker.start(["python3", "-c", CONNECT])
    poll(lambda: len(worker.sh(f"ls /proc/{raylet}/fd").split()) > 900, "the connections")
    worker.sh(f"prlimit --pid {raylet} --nofile=1080:")
    terminal = Terminal(lab)
    terminal.run("sshcluster status --watch")
    terminal.wait_for(r"w1: the raylet is at \d\d% of its open files")
    worker.sh(f"kill {raylet}")
    terminal.wait_for(r"w1 +worker +(stopped|failed)(.|\n)*w1: dead, says Ray: received SIGTERM")


def test_status_on_an_old_ray_with_a_stranger_and_then_no_head(lab):
    cluster = Cluster(lab, workers=2, ray=OLD_RAY, auth_mode="disabled")
    cluster.run("up")
    cluster.config["provider"]["worker_ips"] = ["w1"]
    run = cluster.run("status")
    assert run.findings("warning") == {"unlisted-node": [lab["w2"].address]}
    assert run.by_host("usage")["w1"]["cpus_reserved"] == 0

    lab["head"].sh(f"kill -{signal.SIGSTOP} {lab['head'].pids('gcs_server')[0]}")
    run = cluster.run("status", code=1)
    assert run.by_host("state") == {"head": "unknown", "w1": "unknown"}
    usage = run.by_host("usage")["w1"]
    assert usage["cpus_reserved"] is None
    assert usage["open_files"]["raylet"][0] == len(
        lab["w1"].sh(f"ls /proc/{lab['w1'].pids('raylet')[0]}/fd").split()
    )


def test_clean_takes_the_oldest_logs_and_nothing_else(lab):
    cluster = Cluster(lab, workers=0, ray=OLD_RAY)
    head = cluster.head
    sessions = []
    for _ in range(3):
        cluster.run("up", "-y")
        sessions.append(head.sh("readlink -f /tmp/ray/session_latest").strip())
    oldest, older, current = sessions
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
