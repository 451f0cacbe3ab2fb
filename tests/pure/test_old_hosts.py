"""The scripts on RHEL 7, with bash 4.2's rules and with a `sync` like that of coreutils 8.22."""

import os
import subprocess
import sys

import pytest

from sshcluster.content.peer.places import BlobStore
from tests import node_scripts

OLD_SYNC = 'sync() { [[ $1 != -* ]] && touch "$HOME/synced"; }'
both_bashes = pytest.mark.parametrize("compatibility", ["4.2", ""], ids=["4.2", "current"])


def run(script, home, compatibility="4.2"):
    env = {"HOME": str(home), "PATH": "/usr/bin:/bin", "BASH_COMPAT": compatibility}
    argv = ["bash", "-c", f"{OLD_SYNC}\n{script}"]
    return subprocess.run(
        argv, cwd=home, env=env, input=b"", capture_output=True, check=True
    ).stdout


def test_a_tree_is_flushed_and_moved_into_place(tmp_path, monkeypatch):
    (tmp_path / "bashrc").write_text(OLD_SYNC)
    monkeypatch.setenv("BASH_ENV", str(tmp_path / "bashrc"))
    monkeypatch.setenv("HOME", str(tmp_path))
    BlobStore(bytes(tmp_path), is_data=False).assemble(b"py311", b"me", [], [], b"")
    assert (tmp_path / "py311/.sshcluster/users/me").exists()
    assert (tmp_path / "synced").exists()


@both_bashes
def test_init_writes_the_home_as_a_tilde(tmp_path, compatibility):
    functions = node_scripts.text("find_ray.sh").partition("on_path=")[0]
    assert run(f'{functions}\nshort "$HOME/env"', tmp_path, compatibility) == b"~/env"


@both_bashes
def test_a_job_can_import_from_each_of_its_folders(tmp_path, compatibility):
    (home := tmp_path / "R&D work").mkdir()
    command = ["printenv", "PYTHONPATH"]
    script = node_scripts.bash("job_command.sh", sys.executable, "src:lib", ".", *command)
    paths = os.fsdecode(run(script, home, compatibility)).strip().split(":")
    assert paths[-2:] == [f"{home}/src", f"{home}/lib"]
