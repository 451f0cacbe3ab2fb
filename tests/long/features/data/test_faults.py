"""What may happen to data on its way, and once it is there."""

import contextlib
import fcntl
import os
import signal

import pytest

from tests.lab.boot_services import with_cron
from tests.lab.cluster import OLD_RAY, Cluster
from tests.lab.data import READ, STORE, assert_read, digests, fill, limit_rate, versions
from tests.lab.hosts import poll
from tests.lab.indexes import received, sent

LARGE = 120_000_000
HOLD = "import os, time\nwhile os.path.exists(os.path.expanduser('~/hold')): time.sleep(0.05)\n"


def with_data(lab, workers, entry="./data", **how):
    cluster = Cluster(lab, workers, file="project/cluster.yaml", **how)
    cluster.settings.update(data=[entry], timeouts={"silence": 5, "connect": 2})
    fill(lab.laptop, "ada", "project", {"read.py": READ, "hold.py": HOLD})
    return cluster


def part_way(host, run_it, length=30e6):
    before, run = received(host), run_it()
    poll(lambda: received(host) > before + length, "the transfer", 120, 0.02)
    return run


def read(cluster, *flags, code=0):
    return cluster.start("submit", "project/read.py", *flags, "--", "data").finish(code)


def test_ctrl_c_and_a_cut_link_resume_inside_a_file(lab):
    cluster, laptop = with_data(lab, 1), lab.laptop
    wanted = fill(laptop, "ada", "project/data", {"large": LARGE, "small": "text"})
    limit_rate([laptop, *cluster.hosts], "80mbit")
    began = sent(laptop)

    run = part_way(lab["w1"], lambda: cluster.start("up"))
    run.wait_for("/s, 0:00:")
    run.signal(signal.SIGINT)
    run.finish(130, 3)
    assert [versions(host) for host in cluster.hosts] == [[], []]
    for host in cluster.hosts:
        poll(lambda host=host: "SSHCLUSTER_PROBE" not in str(host.processes()), "the peer's end")

    # As after a power cut, the end of what has come is not what was sent.
    [part] = (p for p in lab["w1"].home().glob(f"{STORE}/.blobs/*") if p.stat().st_size > 1e6)
    with part.open("r+b") as file:
        file.seek(-6_000_000, os.SEEK_END)
        file.write(bytes(1000))
    run = part_way(lab["w1"], lambda: cluster.start("up", "--json"))
    laptop.firewall("drop")
    poll(lambda: run.stderr.count("trying again") > 1, "the loss of both links")
    laptop.firewall()
    assert min(run.finish(0).by_host("attempts").values()) > 1
    assert sent(laptop) - began < 1.3 * LARGE
    assert_read(read(cluster).stdout, cluster.names, wanted)


def test_a_host_dies_in_the_middle_of_the_chain(lab):
    cluster, laptop = with_data(lab, 3, min_workers=2), lab.laptop
    cluster.settings["retry"] = {"attempts": 1}
    wanted = fill(laptop, "ada", "project/data", {"large": LARGE})
    limit_rate([laptop, *cluster.hosts], "200mbit")
    before = sent(laptop)
    run = part_way(lab["w3"], lambda: cluster.start("up", "--json"))
    # Each is well under way before the first has it all.
    assert all(20e6 < received(host) < 0.7 * LARGE for host in cluster.hosts)
    first = run.stderr.partition("  getting ./data from this machine")[0].split()[-1]
    dead = next(h for h in cluster.hosts[1:] if h.name != first and sent(h) > 10e6)
    dead.power_off()
    assert run.finish(3).findings() == {"link": [dead.name]}
    assert sent(laptop) - before < 1.1 * LARGE
    assert all(versions(host) == [wanted] for host in cluster.hosts if host is not dead)

    # It joins later, and the hosts give it the rest.
    dead.boot()
    assert versions(dead) == []
    before = sent(laptop)
    cluster.run("restart", dead.name)
    assert (sent(laptop) - before < 2e6, received(dead) < 0.9 * LARGE) == (True, True)
    assert_read(read(cluster).stdout, cluster.names, wanted)


@pytest.mark.parametrize("entry", ["./data", "w1:project/data"])
def test_a_source_that_changes_is_noticed(lab, entry):
    cluster = with_data(lab, 1, entry)
    host, user = (lab.laptop, "ada") if entry == "./data" else (lab["w1"], "lab")
    fill(host, user, "project/data", {"large": LARGE})
    with contextlib.ExitStack() as locks:  # they hold the transfer up, once the digests are known
        for each in cluster.hosts:
            each.sh(f"mkdir -p {STORE} && touch {STORE}/.lock")
            lock = locks.enter_context((each.home() / STORE / ".lock").open())
            fcntl.flock(lock, fcntl.LOCK_EX)
        run = cluster.start("up", "--json")
        run.wait_for("waiting for another command")
        with (host.home(user) / "project/data/large").open("r+b") as file:
            file.seek(LARGE // 2)
            file.write(b"changed")
    failures = [f for f in run.finish(1).json["findings"] if f["check"] == "source"]
    assert [f["message"] for f in failures] == [f"{entry} has changed while it was read"]
    assert versions(cluster.head) == []
    cluster.run("up")
    assert_read(read(cluster).stdout, cluster.names, digests(host.home(user) / "project/data"))


def test_room_is_checked_first_and_a_full_disk_is_given_back(lab):
    cluster, worker = with_data(lab, 1), lab["w1"]
    cluster.settings["data_path"] = "/var/tmp/my data"
    fill(lab.laptop, "ada", "project/data", {"small": "text"})
    cluster.run("up")
    raylets = cluster.raylets()
    fill(lab.laptop, "ada", "project/data", {"large": LARGE})
    worker.sh("mount -o remount,size=100m /var/tmp", "root")
    for command in (["verify"], ["up", "--dry-run"], ["up"], ["submit", "project/hold.py"]):
        before = received(worker)
        assert cluster.run(*command, code=1).findings()["disk-space"] == ["w1"]
        assert received(worker) - before < 2e6

    worker.sh("mount -o remount,size=200m /var/tmp", "root")
    limit_rate([lab.laptop], "200mbit")
    fill(lab.laptop, "ada", "project/data", {"large": LARGE})
    run = part_way(worker, lambda: cluster.start("up", "--json"))
    worker.sh("! head -c 1G /dev/zero > /var/tmp/x")
    assert run.finish(1).findings()["disk-space"] == ["w1"]
    assert int(worker.sh("df -B1 --output=avail /var/tmp").split()[1]) > 20e6
    assert cluster.raylets() == raylets


def test_behind_firewalls_and_from_a_rotten_copy(lab):
    cluster, laptop = with_data(lab, 1), lab.laptop
    wanted = fill(laptop, "ada", "project/data", {"large": 20_000_000})
    cluster.run("up")
    # The head's disk has changed a byte, and nothing shows it.
    [blob] = (p for p in cluster.head.home().glob(f"{STORE}/.blobs/*") if p.stat().st_size > 1e6)
    about = blob.stat()
    with blob.open("r+b") as file:
        file.seek(13_000_000)
        file.write(b"rot")
    os.utime(blob, ns=(about.st_atime_ns, about.st_mtime_ns))
    lab["w1"].sh(f"chmod -R u+w {STORE} && rm -r {STORE}")
    before = sent(laptop)
    cluster.run("up", "--no-restart")
    assert versions(lab["w1"]) == [wanted]
    assert 7e6 < sent(laptop) - before < 10e6

    for host in cluster.hosts:
        host.firewall("tcp flags == syn tcp dport != 22 drop")
    wanted = fill(laptop, "ada", "project/data", {"large": 1000})
    cluster.run("submit", "-d", "project/hold.py")
    assert all(wanted in versions(host) for host in cluster.hosts)

    fill(lab["w1"], "lab", "images", {"large": 20_000_000})
    cluster.settings.update(data=["w1:images"], retry={"attempts": 1})
    before = received(laptop)
    run = cluster.run("submit", "-d", "project/hold.py", code=1)
    assert (run.findings(), "w1 cannot be reached on port" in run.stdout) == (
        {"ship": ["head"]},
        True,
    )
    assert received(laptop) - before < 1e6


@pytest.mark.parametrize("how", [{}, {"ray": OLD_RAY}], ids=["new", "old"])
def test_a_job_keeps_its_version_and_cannot_damage_it(lab, how):
    cluster, laptop, worker = with_data(lab, 1, **how), lab.laptop, lab["w1"]
    first = fill(laptop, "ada", "project/data", {"a/one": "1", "same": "text"})
    cluster.run("up")
    cluster.head.write("lab", "hold", "")
    cluster.run("submit", "-d", "--name=hold", "project/hold.py")
    read(cluster, "-d", "--name=early", "--after=hold", "--hosts=w1")
    unneeded = fill(laptop, "ada", "project/data", {"a/one": "2"})
    cluster.run("up", "--no-restart")
    last = fill(laptop, "ada", "project/data", {"a/one": "3"})
    assert_read(read(cluster, "--name=late").stdout, cluster.names, last)
    assert "would remove 1 old version" in cluster.run("clean", "--dry-run").stdout
    assert unneeded in versions(worker)
    cluster.run("clean")
    assert sorted(versions(worker), key=str) == sorted([first, last], key=str)
    cluster.head.sh("rm hold")
    assert_read(cluster.start("jobs", "--follow", "early").finish(0).stdout, cluster.names, first)

    def in_job(command, code):
        words = ["--working-dir=project", "--hosts=w1", "--", "bash", "-c", command]
        return cluster.start("submit", *words).finish(code)

    harm = "echo x >> data/same || rm data/a/one || mv data/a data/b || touch data/new"
    assert in_job(harm, 1).stdout.count("Permission denied") == 4
    in_job("chmod u+w data/same && echo x >> data/same", 0)
    assert cluster.run("status").findings("warning")["data"] == ["w1"]
    assert_read(read(cluster).stdout, cluster.names, last)
    assert "data" not in cluster.run("status").findings("warning")

    again = cluster.run("jobs", "--rerun", "early").json["job"]["id"]
    assert_read(cluster.start("jobs", "--follow", again).finish(0).stdout, cluster.names, first)
    cluster.run("clean")
    assert "no host can give it" in cluster.run("jobs", "--rerun", "early", code=1).stdout


def test_a_worker_that_was_off_gets_it_from_its_keeper_before_it_joins(lab):
    cluster, laptop, worker = with_data(lab, 1), lab.laptop, lab["w1"]
    cluster.settings["keep_alive"] = True
    for host in cluster.hosts:
        with_cron(host)
    fill(laptop, "ada", "project/data", {"small": "text"})
    cluster.run("up")
    worker.power_off()
    wanted = fill(laptop, "ada", "project/data", {"large": 30_000_000})
    words = ["-d", "--name=waits", "--nodes=2", "--working-dir=project", "--json", "--"]
    run = cluster.start("submit", *words, "sha256sum", "data/large").finish(0)
    assert run.findings("warning")["data"] == ["w1"]
    laptop.firewall("drop")
    limit_rate([cluster.head], "80mbit")
    worker.boot()
    poll(lambda: worker.pids("raylet"), "its Ray", 120)
    assert wanted in versions(worker)
    laptop.firewall()
    assert cluster.start("jobs", "--follow", "waits").finish(0).stdout.count(wanted["large"]) == 2


def test_hosts_that_share_a_home_or_need_none_and_commands_at_once(lab):
    lab["w1"].attach(lab["head"].home(), "/home/lab")
    entry = {"source": "./data", "hosts": ["head", "w[1-2]"], "include": ["*.bin"]}
    cluster = with_data(lab, 3, entry)
    wanted = fill(lab.laptop, "ada", "project/data", {"x/large.bin": 30_000_000})
    fill(lab.laptop, "ada", "project/data", {"x/notes.txt": "not wanted"})
    cluster.run("up")
    assert sorted(received(host) > 20e6 for host in cluster.hosts[:2]) == [False, True]
    assert (versions(lab["w2"]), versions(lab["w3"])) == ([wanted], [])

    lab["w2"].sh(f"chmod -R u+w {STORE} && rm -r {STORE}")
    assert cluster.run("status").findings("warning")["data"] == ["w2"]
    wanted = fill(lab.laptop, "ada", "project/data", {"x/large.bin": 30_000_000})
    del wanted["x/notes.txt"]
    limit_rate([lab.laptop], "200mbit")
    for run in [cluster.start("submit", "-d", "project/hold.py") for _ in range(3)]:
        run.finish(0)
    assert all(wanted in versions(host) for host in (cluster.head, lab["w2"]))


SAVE = """
import os, ray
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy as On
open("draft", "w").write(open("model.pt").read() + " further")
ray.init(runtime_env={"py_modules": ["mylib"]})
full = os.path.abspath("from-task")
write = ray.remote(num_cpus=0)(lambda: open(full, "w").write(open("mylib/assets/a").read()))
[far] = (n["NodeID"] for n in ray.nodes() if n["NodeManagerHostname"] == "w1")
ray.get(write.options(scheduling_strategy=On(far, False)).remote())
os.replace("draft", "model.pt")
"""


def test_what_a_job_writes_beside_or_over_its_data_is_fetched(lab):
    cluster = with_data(lab, 1, "./model.pt")
    cluster.settings["data"].append("./mylib/assets")
    files = {"save.py": SAVE, "model.pt": "trained", "mylib/__init__.py": "", "mylib/assets/a": "a"}
    fill(lab.laptop, "ada", "project", files | {"mylib/assets/large": 20_000_000})
    cluster.run("up")
    before = received(lab["w1"])
    fetched = cluster.run("submit", "project/save.py", "--fetch").json["fetched"]
    assert received(lab["w1"]) - before < 5e6
    listing = f"cd {fetched} && find work nodes ! -type d | sort | xargs grep ."
    wanted = ["nodes/w1/from-task:a", "work/model.pt:trained further"]
    assert lab.laptop.sh(listing, "ada").splitlines() == wanted


def test_work_goes_on_while_the_host_of_a_source_is_off(lab):
    cluster = with_data(lab, 1, "w1:data", min_workers=0)
    wanted = fill(lab["w1"], "lab", "data", {"a": "text"})
    cluster.run("up")
    cluster.run("down", "--hosts=w1")
    lab["w1"].power_off()
    run = read(cluster)
    assert "w1:data stays as it was last sent" in run.stderr
    assert_read(run.stdout, ["head"], wanted)
    cluster.settings["data"] = ["w1:other"]
    assert "w1:other lies here, and SSH" in read(cluster, code=1).stderr
    cluster.settings["data"] = []
    cluster.run("up", "--no-restart", code=3)
    assert list(cluster.head.home().glob(".local/state/sshcluster/data-*")) == []
