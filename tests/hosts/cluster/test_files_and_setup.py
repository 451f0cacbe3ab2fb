"""File mounts and setup. With no Ray on the hosts, `up` ends right after them."""

import os

import pytest

from tests.lab.cluster import Cluster
from tests.lab.hosts import poll

ODD = "it's a $(touch x) -dir"


@pytest.fixture
def cluster(lab):
    return Cluster(lab, ray=None)


def provision(cluster, *flags):
    run = cluster.run("up", *flags, code=1)
    assert run.findings().keys() == {"environment", "not-started"}
    return run


def tree(folder):
    return {str(p.relative_to(folder)): p.read_text() for p in folder.rglob("*") if p.is_file()}


def share_home(hosts, source):
    for host in hosts:
        host.sh(["mount", "--bind", source, "/home/lab"], user="root")


def mounts_are_filtered_incremental_and_delete_nothing(lab, transport, has_rsync):
    cluster = Cluster(lab, ray=None)
    files = {
        "run.sh": "1",
        "sub/a b.txt": "2",
        "sub/.gitignore": "*.log",
        "sub/x.log": "",
        ".git/HEAD": "",
    }
    for name, text in files.items():
        lab.laptop.write("ada", f"project/{name}", text, 0o750)
    on_laptop = lab.laptop.home("ada") / "project"
    (on_laptop / "link").symlink_to("run.sh")
    cluster.settings["transport"] = transport
    cluster.config |= {
        "file_mounts": {f"~/{ODD}": "project", "~/deep/er/renamed": "~/project/run.sh"},
        "rsync_exclude": ["**/.git"],
        "rsync_filter": [".gitignore"],
        "cluster_synced_files": ["~/built", "~/absent"],
        "head_setup_commands": ["mkdir -p built && echo model > built/weights"],
    }
    worker, copy = lab["w1"], lab["w1"].home() / ODD
    worker.write("lab", f"{ODD}/result", "theirs")
    for host in () if has_rsync else cluster.hosts:
        host.sh("mount --bind /dev/null /usr/bin/rsync", user="root")

    assert "copying files" in provision(cluster).stderr

    assert tree(copy) == {
        "run.sh": "1",
        "link": "1",
        "sub/a b.txt": "2",
        "sub/.gitignore": "*.log",
        "result": "theirs",
    }
    assert (os.readlink(copy / "link"), (copy / "run.sh").stat().st_mode & 0o777) == (
        "run.sh",
        0o750,
    )
    assert (worker.home() / "deep/er/renamed").read_text() == "1"
    assert tree(worker.home() / "built") == {"weights": "model\n"}
    inode = (copy / "run.sh").stat().st_ino
    (on_laptop / "sub/a b.txt").write_text("changed")
    provision(cluster)
    assert ((copy / "sub/a b.txt").read_text(), (copy / "run.sh").stat().st_ino) == (
        "changed",
        inode,
    )


@pytest.mark.parametrize(("transport", "has_rsync"), [("paramiko", True), ("openssh", False)])
def test_mounts_are_filtered_incremental_and_delete_nothing(lab, transport, has_rsync):
    mounts_are_filtered_incremental_and_delete_nothing(lab, transport, has_rsync)


@pytest.mark.parametrize("has_rsync", [True, False], ids=["rsync", "sftp"])
def test_a_shared_home_keeps_its_files_and_each_host_is_set_up(lab, cluster, has_rsync):
    source = lab.laptop.home("lab")
    for number in range(30):
        lab.laptop.write("lab", f"project/{number}", str(number) * 10_000, 0o644)
    share_home(cluster.hosts, source)
    for host in () if has_rsync else cluster.hosts:
        host.sh("mount --bind /dev/null /usr/bin/rsync", user="root")
    cluster.config["file_mounts"] = {
        "~/project": "/home/lab/project",
        "~/copy": "/home/lab/project",
    }
    cluster.config["setup_commands"] = ["hostname >> set-up"]
    before = tree(source / "project")

    for _ in range(2):
        provision(cluster)
        assert tree(source / "project") == tree(source / "copy") == before
        assert sorted((source / "set-up").read_text().split()) == ["head", "w1"]


def test_setup_runs_again_only_when_it_has_to(lab, cluster):
    lab.laptop.write("ada", "requirements.txt", "one")
    cluster.config |= {
        "file_mounts": {"~/requirements.txt": "requirements.txt"},
        "initialization_commands": ["printf i >> trace"],
        "setup_commands": ["printf s >> trace"],
        "worker_setup_commands": ["test -e mended", "printf w >> trace"],
    }
    trace = lab["w1"].home() / "trace"

    def ran(*flags):
        trace.write_text("")
        provision(cluster, *flags)
        return trace.read_text()

    failed = cluster.run("up", code=1)
    assert "w1: setup command 2 of 3 exited with 1: test -e mended" in failed.stderr
    assert trace.read_text() == "is"
    lab["w1"].write("lab", "mended", "")
    assert ran() == "w"
    assert ran() == ""
    assert ran("--force-setup") == "isw"
    lab.laptop.write("ada", "requirements.txt", "two")
    assert ran("--restart-only") == ""
    assert ran() == "isw"
    cluster.config["worker_setup_commands"].append("printf x >> trace")
    assert ran() == "swx"


def test_setup_that_was_cut_off_is_not_replayed(lab, cluster):
    cluster.config["worker_setup_commands"] = ["echo >> trace; sleep 1000"]
    run = cluster.start("up", "--json")
    poll(lambda: lab["w1"].pids("sleep"), "the setup command")
    lab["w1"].sh("pkill -KILL -u lab sshd")
    assert run.finish(1).findings()["setup"] == ["w1"]
    assert (lab["w1"].home() / "trace").read_text() == "\n"


def test_mounts_that_cannot_be_read_or_written(lab, cluster):
    cluster.config["file_mounts"] = {"/etc/lab.conf": "lab.conf"}
    assert "/home/ada/lab.conf, to be copied to /etc/lab.conf" in cluster.run("up", code=1).stderr
    lab.laptop.write("ada", "lab.conf", "x")
    run = cluster.run("up", code=1)
    assert run.findings()["file-mount"] == ["head"]
    assert "Permission denied" in run.stderr
