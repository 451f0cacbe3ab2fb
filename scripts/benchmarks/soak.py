"""The long soak, and how quickly `watch` repairs."""

import statistics
import time

from tests.lab.cluster import NEW_RAY, Cluster
from tests.lab.soak import BUDGET_MB, soak, strike


def test_a_hundred_kills(lab):
    footprints, logs = soak(lab, kills=100, workers=4, at_once=4)
    early, late = ([watch for _, watch, _ in part] for part in (footprints[2:7], footprints[-5:]))
    for figure, slack in (("files", 5), ("threads", 5), ("MB", 10)):
        assert min(each[figure] for each in late) <= max(each[figure] for each in early) + slack
    assert all(size < 1.5e6 * BUDGET_MB for name, size in logs.items() if name != "head")


def test_time_to_repair(lab):
    cluster = Cluster(lab, workers=2, ray=NEW_RAY)
    cluster.settings["watch"] = {"backoff": 0, "restarts": 100}
    cluster.run("up")
    watch = cluster.start("watch", "--json")
    seconds = {"KILL": [], "reboot": [], "STOP": []}
    for count, how in enumerate(list(seconds) * 3, 1):
        strike(lab["w1"], how)
        began = time.monotonic()
        watch.wait_for_event("joined", "w1", count)
        seconds[how].append(time.monotonic() - began)
        print(f"{how} took {seconds[how][-1]:.1f} s", flush=True)
    for how, times in seconds.items():
        print(
            f"\n{how}: median {statistics.median(times):.1f} s ({min(times):.1f}-{max(times):.1f})"
        )
