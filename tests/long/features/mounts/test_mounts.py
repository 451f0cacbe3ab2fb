"""A large file mount crosses the laptop's link once, and ends up as rsync would have left it."""

import pytest

from tests.lab.cluster import Cluster
from tests.lab.data import fill
from tests.lab.indexes import sent

LARGE = 30_000_000
LISTING = "find . -printf '%y %m %p %l\\n' -type f -printf '%Ts %p\\n' -exec cksum {} + | sort"


@pytest.mark.parametrize("has_rsync", [True, False])
def test_a_mount_that_several_hosts_lack_is_sent_once(lab, has_rsync):
    cluster, laptop = Cluster(lab, 2, rsync_exclude=["*.tmp"]), lab.laptop
    cluster.config["file_mounts"] = {"~/my sets/one": "set", "/var/tmp/w.bin": "weights/w.bin"}
    fill(laptop, "ada", "set", {"a/large": LARGE, "private/key": "text", "x.tmp": "out"})
    fill(laptop, "ada", "weights", {"w.bin": LARGE})
    laptop.sh("cd set && chmod 700 private && chmod 750 a/large && ln -s a/large link", "ada")
    fill(lab["w1"], "lab", "my sets/one", {"a/large": "an old one", "own": "result"})
    if not has_rsync:
        laptop.sh("mount --bind /dev/null /usr/bin/rsync", "root")
        lab["w1"].sh("chmod 755 'my sets/one/a'")
    before = sent(laptop)
    cluster.run("up")
    assert 2 * LARGE < sent(laptop) - before < 2.2 * LARGE
    lab["w1"].sh("rm 'my sets/one/own'")
    wanted = laptop.sh(f"cd set && rm x.tmp && {LISTING}", "ada")
    for host in cluster.hosts:
        assert host.sh(f"cd 'my sets/one' && {LISTING}") == wanted
        assert host.sh("cd /var/tmp && ls -A && cksum <w.bin") == laptop.sh(
            "cd weights && ls -A && cksum <w.bin", "ada"
        )
