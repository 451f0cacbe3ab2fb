"""The first `up` on bare hosts, beside a script that runs uv on each. 1 + 3 hosts."""

import os
import re
import shutil
import signal
import time
from concurrent.futures import ThreadPoolExecutor
from subprocess import PIPE

from scripts.benchmarks.timing import HEAD, WORKER, measure, quietly, ratios
from tests.lab.cluster import NEW_RAY, Cluster
from tests.lab.hosts import poll
from tests.lab.indexes import ENVIRONMENTS, OPEN_INDEX, Indexes, bare_cluster, sent, write_wheel

DEFAULT_STARTS = {"head_start_ray_commands": [], "worker_start_ray_commands": []}


def test_the_first_up_against_a_script(lab):
    Indexes(lab).host.firewall()  # the script's hosts have to reach it
    cluster = Cluster(lab, 3, ray=None, **DEFAULT_STARTS)
    cluster.settings["environment"] = {"packages": ["ujson"], "python": "3.11"}
    addresses, uv = [host.address for host in cluster.hosts], lab.product / "bin/uv"
    laptop = lab.laptop.home("ada")
    for host in cluster.hosts:
        host.write("lab", ".ray/auth_token", "0123456789abcdef")

    def ssh(hosts, command):
        with ThreadPoolExecutor() as pool:
            argvs = (["ssh", "-oStrictHostKeyChecking=no", f"lab@{h}", command] for h in hosts)
            list(pool.map(lambda argv: lab.laptop.sh(argv, "ada"), argvs))

    def wipe_hosts():
        quietly(cluster, "down", "-y")()
        for host in cluster.hosts:
            for folder in (ENVIRONMENTS, "env", ".cache"):
                shutil.rmtree(host.home() / folder, ignore_errors=True)
        os.sync()

    def wipe_all():
        shutil.rmtree(laptop / ".cache", ignore_errors=True)
        (laptop / "pylock.cluster.toml").unlink(missing_ok=True)
        wipe_hosts()

    def script():
        install = f"{uv} pip install -p env -i {OPEN_INDEX} 'ray[default]' ujson"
        ssh(addresses, f"{uv} venv -p /usr/bin/python3 env && {install}")
        ssh(addresses[:1], HEAD)
        ssh(addresses[1:], WORKER.replace("$RAY_HEAD_IP", addresses[0]))
        cluster.assert_whole()

    def up():
        began, reached = time.monotonic(), {}
        process = lab.laptop.start([lab.product / "bin/sshcluster", "up"], "ada", stderr=PIPE)
        for line in process.stderr:
            reached.setdefault(line.decode().split()[1], round(time.monotonic() - began, 1))
        assert process.wait() == 0
        print(f"\n{reached}", end="")

    medians = measure(
        int(os.environ.get("ROUNDS", 3)),
        script=(wipe_hosts, script),
        first_up=(wipe_all, up),
        first_up_after_init=(wipe_hosts, up),
    )
    ratios(medians, ("first_up", "script"), ("first_up_after_init", "script"))


def test_an_unchanged_up_against_a_venv(lab):
    index = Indexes(lab)
    ours = Cluster(lab, 3, ray=None, file="ours.yaml", **DEFAULT_STARTS)
    ours.settings["environment"] = {"python": "3.11"}
    venv = Cluster(
        lab, 3, NEW_RAY, head_start_ray_commands=[HEAD], worker_start_ray_commands=[WORKER]
    )
    quietly(ours, "up")()
    index.host.power_off()
    medians = measure(on_a_venv=quietly(venv, "up", "-y"), unchanged=quietly(ours, "up", "-y"))
    ratios(medians, ("unchanged", "on_a_venv"))


def test_memory_for_two_gigabytes(lab):
    """Half of each block compresses, as with PyTorch's CUDA libraries."""
    Indexes(lab)

    def blocks(megabytes):
        return (os.urandom(500_000) + bytes(500_000) for _ in range(megabytes))

    files = {f"large/{n}.so": blocks(size) for n, size in enumerate([900, 400, 200])}
    files |= {f"large/{n // 100}/{n}.py": os.urandom(2000).hex().encode() for n in range(15_000)}
    write_wheel(lab.laptop.home("ada") / "wheels", "large", files)
    cluster = bare_cluster(lab, 3, packages=["-f wheels", "large"])
    cluster.write()
    # The peak of the largest process, and of sshcluster and its children together.
    up = f"/usr/bin/time -f 'largest %M' {lab.product}/bin/sshcluster up"
    total = """ps -u ada -o rss=,comm= | awk '!/bash|time/ {s += $1} END {print "sum", s}'"""
    watch = f"while sleep 0.05; do {total}; done"
    said = lab.laptop.sh(f"({watch}) > sums & {up} || exit; kill $!; cat sums", "ada", timeout=900)
    peaks = {k: max(map(int, re.findall(rf"^{k} (\d+)", said, re.M))) for k in ("largest", "sum")}
    on_disk = cluster.head.sh(f"du -shL {ENVIRONMENTS}/last-*").split()[0]
    print(f"\n{on_disk}:", {name: f"{peak * 1024 / 1e6:.0f} MB" for name, peak in peaks.items()})


def test_twenty_hosts_behind_a_slow_uplink(lab):
    """From the start of `up` until the environment has imported Ray on every host."""
    Indexes(lab)
    many, seconds = bare_cluster(lab, 19, packages=[]), {}
    many.run("verify")
    lab.laptop.sh("tc qdisc add dev eth0 root tbf rate 20mbit burst 64kb latency 200ms", "root")
    for count in (1, 20):
        many.config["provider"]["worker_ips"] = many.names[1:count]
        shutil.rmtree(many.head.home() / ENVIRONMENTS, ignore_errors=True)
        began, before, run = time.monotonic(), sent(lab.laptop), many.start("up")
        poll(lambda run=run: "checking" in run.stderr or run.process.poll(), "pre-flight", 900)
        seconds[count] = time.monotonic() - began
        run.signal(signal.SIGINT)
        run.process.wait()
        assert all(list(h.home().glob(f"{ENVIRONMENTS}/last-*")) for h in many.hosts[:count])
        megabytes = (sent(lab.laptop) - before) / 1e6
        print(f"\n{count} hosts: {seconds[count]:.0f} s, {megabytes:.0f} MB sent")
    assert not [path for host in many.hosts for path in host.home().glob(".ssh/id_*")]
    ratios(seconds, (20, 1))
