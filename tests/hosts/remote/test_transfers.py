"""Copies that are cut short, disks that refuse them, and an rsync that cannot do the job."""

import os
import signal
import sys

import pytest

from sshcluster.remote.file_filter import FileFilter
from sshcluster.remote.process import LocalLink, ProcessPipe
from sshcluster.remote.shell import Shell
from sshcluster.remote.transfer import Transfer
from tests.lab.cluster import Cluster
from tests.lab.hosts import poll


def hide_rsync(host):
    host.sh("mount --bind /dev/null /usr/bin/rsync", user="root")


@pytest.mark.parametrize(
    ("command", "has_rsync"), [("rsync-down", False), ("rsync-up", False), ("rsync-up", True)]
)
def test_ctrl_c_leaves_the_old_file_and_no_draft(lab, command, has_rsync):
    cluster = Cluster(lab, workers=0, ray=None)
    ends = [(lab.laptop, "ada"), (cluster.head, "lab")]
    (sender, owner), (receiver, user) = ends if command == "rsync-up" else reversed(ends)
    if not has_rsync:
        hide_rsync(lab.laptop)
    sender.sh("head -c 8M /dev/urandom > huge; truncate -s 100G huge", owner)
    receiver.write(user, "kept/file", "old")
    kept = receiver.home(user) / "kept"

    run = cluster.start(command, "huge", "kept/file")
    poll(lambda: any(path.stat().st_size > 3 for path in kept.iterdir()), "the copy to begin")
    run.signal_group(signal.SIGINT)
    run.finish(130)

    poll(lambda: os.listdir(kept) == ["file"], "the draft to go")
    assert (kept / "file").read_bytes()[:10] == b"old"


@pytest.mark.parametrize("has_rsync", [True, False], ids=["rsync", "sftp"])
def test_hosts_are_reported_together_only_for_the_same_cause(lab, has_rsync):
    cluster = Cluster(lab, workers=3, ray=None)
    if not has_rsync:
        hide_rsync(lab.laptop)
    lab.laptop.sh("mkdir -p data/sub; head -c 300000 /dev/urandom > data/sub/file", "ada")
    disks = {"head": "ro", "w1": "size=100k", "w2": "ro", "w3": "mode=755"}
    for name, options in disks.items():
        lab[name].sh(f"mount -t tmpfs -o {options} tmpfs /mnt", user="root")

    def causes(*paths):
        findings = cluster.run("rsync-up", "-A", *paths, code=1).json["findings"]
        return {finding["message"].rpartition(": ")[2]: finding["hosts"] for finding in findings}

    expected = {
        "Read-only file system": ["head", "w2"],
        "No space left on device": ["w1"],
        "Permission denied": ["w3"],
    }
    assert causes("data/sub/file", "/mnt/file") == expected
    poll(lambda: lab["w1"].sh("ls -A /mnt") == "", "the draft to go")
    lab["w1"].sh("mount -o remount,nr_inodes=1 /mnt", user="root")
    assert causes("data/sub/file", "/mnt/new/file") == expected


class WithSftp(LocalLink):
    def spawn_sftp(self):
        return ProcessPipe(["/usr/lib/openssh/sftp-server"])


# Each is a fault around the real rsync. `ours` is the remote shell that sshcluster gave it.
LOCAL_RSYNC = """\
#!{python}
import os, sys
[ours] = [word[6:] for word in sys.argv if word.startswith("--rsh=")]
def rsync(*more):
    os.execv("/usr/bin/rsync", [*sys.argv, *more])
{fault}
"""
UNBLOCK = "import os, sys; os.set_blocking(0, 0); os.set_blocking(1, 0); "
UNBLOCK += "os.execvp(sys.argv[1], sys.argv[1:])"
FAULTS = {
    # With no SFTP to fall back on.
    "non-blocking": (LocalLink, f"rsync(f'--rsh={sys.executable} -c \"{UNBLOCK}\" {{ours}}')"),
    "unknown-option": (WithSftp, "rsync('--no-such-option')"),
    "bridge-dies": (WithSftp, "rsync('--rsh=false')"),
    "other-protocol": (WithSftp, "rsync('--rsync-path=rsync --no-such-option')"),
}


@pytest.mark.parametrize(("link", "fault"), FAULTS.values(), ids=FAULTS)
def test_an_odd_rsync_on_this_machine(tmp_path, monkeypatch, link, fault):
    (tmp_path / "rsync").write_text(LOCAL_RSYNC.format(python=sys.executable, fault=fault))
    (tmp_path / "rsync").chmod(0o755)
    monkeypatch.setenv("PATH", f"{tmp_path}:{os.environ['PATH']}")
    (tmp_path / "source").write_bytes(data := os.urandom(2_000_000))
    transfer = Transfer(Shell(link, 15, 60), FileFilter(), 30, print)

    transfer.send(f"{tmp_path}/source", f"{tmp_path}/there")
    assert transfer.fetch(f"{tmp_path}/there", f"{tmp_path}/back")

    assert (tmp_path / "back").read_bytes() == data


@pytest.mark.parametrize("has_rsync", [True, False], ids=["rsync", "sftp"])
def test_a_fetch_leaves_out_what_is_excluded(tmp_path, monkeypatch, has_rsync):
    files = {"a/out": "", "a/.skip": "/old\n", "a/old": "", "old": "", "b/.secret/values": ""}
    for name, text in files.items():
        (tmp_path / "there" / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / "there" / name).write_text(text)
    if not has_rsync:
        monkeypatch.setattr("shutil.which", lambda _: None)
    rules, here = FileFilter([".s*"], [".skip"], prunes=True), tmp_path / "here"

    Transfer(Shell(WithSftp, 15, 60), rules, 30, print).fetch(f"{tmp_path}/there", str(here))

    assert sorted(str(path.relative_to(here)) for path in here.rglob("*")) == ["a", "a/out", "old"]
