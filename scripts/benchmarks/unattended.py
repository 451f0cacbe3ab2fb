# ruff: noqa: B023
"""Keepers under 50 random kills and reboots, with the operator's machine off; and at rest."""

import os
import random
import re
import time

from tests.hosts.features.keep_alive.test_keep_alive import restarts
from tests.lab.boot_services import with_cron
from tests.lab.hosts import poll
from tests.long.features.keep_alive.test_keep_alive import kept_sweep, sweep_progress

FAULTS = {"kill": "pkill -KILL -x raylet", "freeze": "pkill -STOP -x raylet", "reboot": None}
STEPS = 180


def keeper(host):
    """Its megabytes, its folder's, and the seconds of CPU that it and its children have used."""
    [folder] = host.home().glob(".local/state/sshcluster/keeper-*")
    pid = (folder / "pid").read_text()
    memory = int(re.search(r"VmRSS:\s*(\d+)", host.sh(f"cat /proc/{pid}/status"))[1]) * 1024
    ticks = sum(map(int, host.sh(f"cat /proc/{pid}/stat").rpartition(") ")[2].split()[11:15]))
    return round(memory / 1e6), int(host.sh(f"du -sm {folder}").split()[0]), ticks / 100


def test_fifty_faults_under_one_sweep(lab):
    cluster, chance = kept_sweep(lab, with_cron, STEPS, retries=50), random.Random(0)
    head, seconds = cluster.head, []
    poll(lambda: sum(map(len, sweep_progress(head))) > 4, "the sweep", 200)
    for _ in range(int(os.environ.get("FAULTS", 50))):
        [host], fault = chance.choices(cluster.hosts, [1, 3, 3]), chance.choice(list(FAULTS))
        struck = cluster.hosts if host is head else [host]
        before, began = {each: restarts(each) for each in struck}, time.monotonic()
        host.sh(FAULTS[fault]) if FAULTS[fault] else host.reboot()
        poll(
            lambda: all(restarts(h) > n for h, n in before.items()),
            f"{fault} {host.name}",
            400,
            0.5,
        )
        seconds.append((round(time.monotonic() - began), fault, host.name))
        for each in cluster.hosts:
            # A child looks like its parent until it has become another program.
            earlier, now = each.processes(), each.processes()
            running = [args for pid, args in now.items() if earlier.get(pid) == args]
            assert sum("keeper.main" in args for args in running) == 1
            assert len(re.findall(r"^\S+/raylet ", "\n".join(running), re.M)) == 1
        assert len(re.findall(r"^\S+ \./sweep.py", "\n".join(head.processes().values()), re.M)) <= 1
    assert max(map(max, sweep_progress(head))) < STEPS, "the sweep was over before the faults"
    poll(lambda: "job-ended" in (head.home() / "events").read_text(), "the sweep", 900, 1)
    assert "succeeded" in (head.home() / "events").read_text()
    assert [max(each) for each in sweep_progress(head)] == [STEPS, STEPS]
    print(f"\nseconds until Ray ran again: {sorted(seconds)}")
    before = [keeper(host) for host in cluster.hosts]
    time.sleep(60)
    for host, (*_, earlier) in zip(cluster.hosts, before, strict=True):
        memory, disk, cpu = keeper(host)
        print(
            f"{host.name}: {memory} MB, {disk} MB on disk, {(cpu - earlier) / 0.6:.2f}% of a core"
        )
        print(host.sh("du -sm /tmp/ray; ls /tmp/ray | wc -l"))
