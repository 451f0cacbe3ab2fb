"""A folder that is no environment, sent through the same store and relay."""

import os

from tests.lab.cluster import Cluster
from tests.lab.indexes import sent

DELIVER = """
import sys
from pathlib import Path
from sshcluster.base.events import Operator
from sshcluster.cluster.run import Run
from sshcluster.config.cluster_file import load
from sshcluster.content.deliver import deliver
from sshcluster.content.send import Unpacker
from sshcluster.content.store import Destination, read_store
from sshcluster.content.tree import FolderTree

run = Run(load("cluster.yaml"), Operator(), ())
to = Destination("~/my store", sys.argv[1], "me", "the data", "some.key")
stores = {node: read_store(node.host, to, node.connect().place) for node in run.source.listed}
tree = FolderTree(Path("data"))
if sys.argv[2:]:
    Path(sys.argv[2]).write_text("changed")
print("delivered", len(deliver(tree, Unpacker("/usr/bin/python3"), to, stores, "data")))
print(run.reporter.report().findings)
"""
LISTING = "find . ! -path './.sshcluster*' -printf '%y %p %l\\n' -type f -exec cksum {} + | sort"


def test_any_folder_is_sent_once_and_stored_once(lab):
    cluster = Cluster(lab, workers=2, ray=None)
    cluster.settings["retry"] = {"attempts": 1}
    cluster.write()
    laptop = lab.laptop
    laptop.sh("mkdir -p data/empty 'data/a b' && ln -s 'a b/large' data/link", "ada")
    (laptop.home("ada") / "data/a b/large").write_bytes(os.urandom(size := 20_000_000))
    laptop.sh("cd data && cp 'a b/large' twin && echo one > 'é?' && touch nothing", "ada")

    def deliver(*arguments):
        before = sent(laptop)
        said = laptop.sh([lab.product / "bin/python", "-c", DELIVER, *arguments], "ada")
        return said, sent(laptop) - before

    def assert_arrived(name):
        wanted = laptop.sh(f"cd data && {LISTING}", "ada")
        for host in cluster.hosts:
            assert host.sh(f"cd 'my store/{name}' && {LISTING}") == wanted
            assert int(host.sh("du -sb 'my store'").split()[0]) < 1.02 * size

    said, length = deliver("first")
    assert "delivered 3" in said
    assert size < length < 1.1 * size
    assert_arrived("first")

    laptop.sh("echo two > data/small", "ada")
    assert deliver("second")[1] < 0.05 * size
    assert_arrived("second")

    laptop.sh("echo abcdef > data/small", "ada")
    said, _ = deliver("third", "data/small")
    assert "delivered 0" in said
    assert "a file has changed on its way here" in said
    assert cluster.head.sh("ls 'my store'").split() == ["first", "second"]
