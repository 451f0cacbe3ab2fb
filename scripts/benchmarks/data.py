"""Data: eight hosts against one and against rsync, an unchanged tree, and memory."""

import os
import re
import shutil
import signal
import subprocess
import time

from scripts.benchmarks.timing import measure, quietly, ratios
from tests.lab.cluster import Cluster
from tests.lab.data import STORE, digests, fill, limit_rate, versions
from tests.lab.hosts import UIDS, poll
from tests.lab.indexes import sent

RSYNC = "rsync -a -e 'ssh -oStrictHostKeyChecking=no' project/data lab@head:"


def running(lab, workers):
    """With no data yet, so that a `submit` has to send it."""
    cluster = Cluster(lab, workers, file="project/cluster.yaml")
    fill(lab.laptop, "ada", "project", {"job.py": "", ".rayignore": "data"})
    quietly(cluster, "up")()
    quietly(cluster, "submit", "project/job.py")()
    return cluster


def submit(cluster, data):
    def work():
        cluster.settings["data"] = data
        quietly(cluster, "submit", "-d", "project/job.py")()

    return work


def many_files(lab, count):
    for number in range(count):
        folder = lab.laptop.home("ada") / f"project/data/{number // 1000}"
        if not number % 1000:
            folder.mkdir(parents=True)
        (folder / f"{number}.txt").write_bytes(b"%d\n" % number * 20)
    subprocess.run(
        ["chown", "-R", str(UIDS["ada"]), lab.laptop.home("ada") / "project"], check=True
    )


def test_eight_hosts_against_one_and_against_rsync(lab):
    """Every link sends 100 Mbit/s. The tree has one file of 200 MB, and 2000 of 100 kB."""
    cluster, laptop = running(lab, 7), lab.laptop
    files = {"large": 200_000_000} | {f"{n // 100}/{n}": 100_000 for n in range(2000)}
    wanted = fill(laptop, "ada", "project/data", files)
    limit_rate([laptop, *cluster.hosts], "100mbit")
    uplink = []

    def wipe():
        shutil.rmtree(laptop.home("ada") / ".cache", ignore_errors=True)
        for host in cluster.hosts:
            for folder in (STORE, "data"):
                shutil.rmtree(host.home() / folder, ignore_errors=True)
        os.sync()
        uplink.append(sent(laptop))

    medians = measure(
        int(os.environ.get("ROUNDS", 3)),
        rsync=(wipe, lambda: laptop.sh(RSYNC, "ada")),
        one=(wipe, submit(cluster, [{"source": "./data", "hosts": ["head"]}])),
        eight=(wipe, submit(cluster, ["./data"])),
    )
    ratios(medians, ("eight", "one"), ("one", "rsync"))
    print(f"\nThe laptop sent {(sent(laptop) - uplink[-1]) / 400e6:.2f} times the tree to eight")
    assert all(versions(host) == [wanted] for host in cluster.hosts)


def test_two_hundred_thousand_unchanged_files(lab):
    cluster, laptop = running(lab, 1), lab.laptop
    many_files(lab, 200_000)
    laptop.sh(RSYNC, "ada", timeout=900)
    submit(cluster, ["./data"])()
    os.sync()
    medians = measure(
        9,
        rsync=(lambda: time.sleep(1), lambda: laptop.sh(RSYNC, "ada")),
        without=(lambda: time.sleep(1), submit(cluster, [])),
        with_data=(lambda: time.sleep(1), submit(cluster, ["./data"])),
    )
    ratios(medians | {"added": medians["with_data"] - medians["without"]}, ("added", "rsync"))

    data = laptop.home("ada") / "project/data"
    watch = ["inotifywait", "-mre", "access", "--include", r"\.txt$", data]
    with subprocess.Popen(watch, stdout=subprocess.PIPE, stderr=subprocess.PIPE) as watcher:
        poll(lambda: b"established" in watcher.stderr.readline(), "the watches")
        submit(cluster, ["./data"])()
        (data / "7/7007.txt").write_bytes(os.urandom(5_000_000))
        before, began = sent(laptop), time.monotonic()
        submit(cluster, ["./data"])()
        seconds, length = time.monotonic() - began, sent(laptop) - before
        watcher.send_signal(signal.SIGINT)
        assert {line.split()[-1] for line in watcher.stdout} == {b"7007.txt"}
    print(f"\nA change to one file of 5 MB: {length / 1e6:.2f} MB sent, in {seconds:.1f} s")
    assert digests(data) in versions(lab["w1"])


def peak_memory(cluster, source):
    """The peak of each of our processes, by the kernel's own count, read five times a second."""
    cluster.settings["data"] = [source]
    peaks, began = {}, time.monotonic()
    run = cluster.start("submit", "-d", "project/job.py")
    while run.process.poll() is None:
        for host in (cluster.lab.laptop, *cluster.hosts):
            status = "for p in $(pgrep -f 'bin/[s]shcluster|-[B]IS'); do cat /proc/$p/status; done"
            found = re.findall(r"VmHWM:\s+(\d+)", host.sh(status, "root", check=False))
            peaks[host.name] = max([peaks.get(host.name, 0), *(int(n) // 1000 for n in found)])
        time.sleep(0.2)
    assert run.process.returncode == 0, run.stderr
    print(f"\n{source} in {time.monotonic() - began:.0f} s, MB: {peaks}")


def test_memory_for_a_file_of_ten_gigabytes(lab):
    cluster = running(lab, 1)
    lab.laptop.sh("mkdir project/data && truncate -s 10G project/data/large", "ada")
    peak_memory(cluster, "./data")


def test_memory_for_a_million_files(lab):
    cluster = running(lab, 1)
    many_files(lab, 1_000_000)
    peak_memory(cluster, "./data")
