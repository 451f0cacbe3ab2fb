"""The storage that the head serves, beside rsync; and what the proof of the paths costs."""

import re
import statistics
import time
from subprocess import PIPE

import pytest

from scripts.benchmarks.timing import ROUNDS, as_users_have_it, measure, quietly, ratios
from tests.lab.cluster import NEW_RAY, Cluster

# As Tune and Train copy a checkpoint's folder.
COPY = """
import os, sys, pyarrow.fs
fs, top = pyarrow.fs.FileSystem.from_uri(os.environ["SSHCLUSTER_STORAGE"])
fs.create_dir(there := f"{top}/checkpoint")
if sys.argv[1] == "up":
    pyarrow.fs.copy_files("checkpoint", there, destination_filesystem=fs, chunk_size=64 << 20)
else:
    os.mkdir("back")
    pyarrow.fs.copy_files(there, "back", source_filesystem=fs, chunk_size=64 << 20)
"""


@pytest.mark.parametrize("rate", ["1gbit", None])
def test_a_checkpoint_of_two_gigabytes_against_rsync(lab, rate):
    cluster = Cluster(lab, 1, NEW_RAY)
    cluster.settings["storage"] = "~/results"
    head, worker = cluster.hosts
    quietly(cluster, "up")()
    worker.write("lab", "copy_it.py", COPY)
    worker.write("lab", ".ssh/id_ed25519", (lab.folder / "key").read_text())
    worker.write("lab", ".ssh/config", "StrictHostKeyChecking no")
    worker.sh("mkdir checkpoint && head -c 2000000000 /dev/urandom > checkpoint/model.pt")
    for host in cluster.hosts if rate else ():
        host.sh(f"tc qdisc add dev eth0 root tbf rate {rate} burst 1mb latency 50ms", "root")

    def clear(place):
        return lambda: (head if place != "back" else worker).sh(f"rm -rf {place}; sync")

    def ours(way):
        return quietly(cluster, "exec", "--hosts", "w1", f"python copy_it.py {way}")

    medians = measure(
        3,
        rsync_up=(clear("copy"), lambda: worker.sh("rsync -r --fsync checkpoint/ head:copy")),
        up=(clear("results/checkpoint"), ours("up")),
        rsync_down=(clear("back"), lambda: worker.sh("rsync -r head:copy/ back")),
        down=(clear("back"), ours("down")),
    )
    ratios(medians, ("rsync_up", "up"), ("rsync_down", "down"))
    worker.sh("cmp checkpoint/model.pt back/model.pt")
    status = head.sh("cat /proc/$(pgrep -f 'sshcluster-storag[e] ')/status")
    peak = int(re.search(r"VmHWM:\s*(\d+)", status)[1])
    print(f"\nthe server's peak: {peak * 1024 / 1e6:.0f} MB")


def test_the_share_of_the_paths_in_up(lab):
    """From the end of the last look until the exit, which is more than that proof alone."""
    cluster, shares = as_users_have_it(lab), []
    cluster.write()
    for _ in range(ROUNDS):
        began = time.monotonic()
        process = lab.laptop.start([lab.product / "bin/sshcluster", "up", "-y"], "ada", stderr=PIPE)
        last = max(time.monotonic() for line in process.stderr if line.endswith(b"joined\n"))
        assert process.wait() == 0
        shares.append((time.monotonic() - last) / (time.monotonic() - began))
    print(f"\nmedian {statistics.median(shares):.3f} ({min(shares):.3f}-{max(shares):.3f})")
