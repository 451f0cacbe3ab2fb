"""Data from the laptop and from a host, as a job sees it. tests/long has the hub and the faults."""

from tests.lab.cluster import Cluster
from tests.lab.data import READ, STORE, assert_read, digests, fill, versions
from tests.lab.indexes import received, sent

LARGE = 12_000_000


def test_a_job_and_its_tasks_read_what_was_sent_once(lab):
    cluster = Cluster(lab, file="project/cluster.yaml")
    laptop, worker = lab.laptop, lab["w1"]
    on_host = {"source": "w1:sets/images", "name": "in/pictures", "exclude": ["*.tmp"]}
    cluster.settings["data"] = ["./data", on_host]
    fill(laptop, "ada", "project", {"read.py": READ, ".gitignore": "data/\n"})
    files = {"a b/large": LARGE, "é?[1]": "one", "nothing": ""}
    ours = fill(laptop, "ada", "project/data", files)
    theirs = fill(worker, "lab", "sets/images", {"1.png": LARGE})
    untouched = fill(worker, "lab", "sets/images", {"left.tmp": "out"})

    said = cluster.start("verify").finish(0).stdout
    assert "To send to head, w1: 12 MB of ./data" in said
    assert "To send to head, w1: 12 MB of w1:sets/images" in said
    assert [list(host.home().glob(".local")) for host in cluster.hosts] == [[], []]

    before = sent(laptop) + received(laptop)
    cluster.run("up")
    assert LARGE < sent(laptop) + received(laptop) - before < 1.2 * LARGE

    changed = fill(laptop, "ada", "project/data", {"é?[1]": "two"})
    before = sent(laptop)
    run = cluster.start("submit", "project/read.py", "--fetch", "--", "data", "in/pictures")
    assert_read(run.finish(0).stdout, cluster.names, changed, theirs)
    assert sent(laptop) - before < 0.05 * LARGE
    assert "is ignored" not in run.stderr
    [fetched] = laptop.home("ada").glob("sshcluster-jobs/read-*")
    assert sorted(path.name for path in fetched.glob("[!.]*")) == ["output.log", "run.json"]

    assert ours in versions(worker)
    assert "removed 1 old version of data" in cluster.start("clean").finish(0).stdout
    assert sorted(versions(worker), key=len) == [theirs, changed]
    assert digests(worker.home() / "sets/images") == untouched
    worker.sh(f"chmod 755 ~; ls {STORE}")
    assert worker.sh(f"grep -rls two /home/lab/{STORE}; true", "bob") == ""
