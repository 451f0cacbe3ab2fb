"""What the command line does before any host is contacted."""

import json
import os
import subprocess
import sys

import click
import pytest

from sshcluster.cli.main import sshcluster as group
from sshcluster.cli.tables import host_list
from sshcluster.config import hosts

FILE = """
provider:
  type: local
  head_ip: ada@pc1:2200
  worker_ips: [pc2, pc3]
  sshcluster: {hosts: {"*": {env: {RAY_AUTH_TOKEN: hunter2}}}}
head_start_ray_commands:
  - ray stop
  - RAY_AUTH_TOKEN=hunter2 ray start --head --port=7000 --autoscaling-config=~/x.yaml
"""


@pytest.fixture
def sshcluster(tmp_path):
    def run(*arguments, code=0, **env):
        argv = [sys.executable, "-m", "sshcluster", *arguments]
        done = subprocess.run(
            argv, cwd=tmp_path, env=os.environ | env, capture_output=True, text=True
        )
        assert done.returncode == code, done.stderr
        assert "Traceback" not in done.stderr
        return done

    return run


def test_config_shows_the_final_commands_and_no_token(sshcluster, tmp_path):
    (tmp_path / "cluster.yaml").write_text(FILE)
    shown = sshcluster("config").stdout
    assert "head: ada@pc1:2200" in shown
    assert "workers: pc2, pc3" in shown
    assert "RAY_AUTH_TOKEN=*** ray start --head --port=7000\n" in shown

    raw = sshcluster("config", "--json", "--max-workers=1").stdout
    assert "hunter2" not in shown + raw
    report = json.loads(raw)
    assert (report["ok"], report["ray_port"], report["findings"]) == (True, 7000, [])
    assert [(n["host"], n["role"], n["state"]) for n in report["nodes"]] == [
        ("pc1", "head", "listed"),
        ("pc2", "worker", "listed"),
        ("pc3", "worker", "spare"),
    ]


def test_the_file_can_come_from_the_environment(sshcluster, tmp_path):
    (tmp_path / "cluster.yaml").write_text("bad")
    (tmp_path / "other.yaml").write_text(FILE)
    assert "pc1" in sshcluster("config", SSHCLUSTER_CONFIG="other.yaml").stdout


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["up"], "Give FILE"),
        (["down", "absent.yaml"], "absent.yaml: cannot be read"),
        (["verify", "."], ".: cannot be read"),
        (["up", "--min-workers=-1"], "--min-workers"),
        (["up", "--no-restart", "--restart-only"], "cannot be used with"),
        (["verify", "--waive=threads,thread"], "'thread' is not one of"),
        (["exec", "c.yaml", "ls", "x"], "Give one CMD in quotes"),
        (["submit", "job.py", "--detach", "--stop"], "has to wait"),
        (["rsync-up", "c.yaml", "a", "b", "c"], "both SOURCE and TARGET"),
        (["jobs", "--fetch", "../x"], "is not the id of a job"),
        (["submit"], "Name the SCRIPT"),
        (["submit", "job.py", "--epochs", "5"], "goes after `--`"),
        (["exec", "ls", "-la"], "goes after `--`"),
        (["init", "pc1", "pc2;id"], "is not a host name"),
    ],
)
def test_bad_usage_exits_2_with_json_too(sshcluster, arguments, message):
    done = sshcluster(*arguments, "--json", code=2)
    report = json.loads(done.stdout)
    assert (report["ok"], report["ray_port"], report["nodes"]) == (False, None, [])
    assert message in report["findings"][0]["message"]
    assert message in done.stderr


@pytest.mark.parametrize("words", ["logs pc2", "jobs last", "rsync-up notes", "exec pc2 ls"])
def test_a_stray_word_that_is_taken_as_the_file_is_pointed_out(sshcluster, tmp_path, words):
    (tmp_path / "cluster.yaml").write_text(FILE)
    (tmp_path / "notes").write_text("3")
    said = sshcluster(*words.split(), code=2).stderr
    assert f"'{words.split()[1]}' was taken as FILE, in place of cluster.yaml" in said


def test_completion_and_the_schema(sshcluster):
    words = {"COMP_WORDS": "sshcluster up --no-r", "COMP_CWORD": "2"}
    assert (
        sshcluster(_SSHCLUSTER_COMPLETE="bash_complete", **words).stdout == "plain,--no-restart\n"
    )
    assert "provider" in json.loads(sshcluster("config", "--schema").stdout)["properties"]


def test_each_help_has_an_example():
    for name, command in group.commands.items():
        assert f"Example: sshcluster {name} " in command.get_help(click.Context(command))


def test_many_hosts_are_shown_as_ranges_that_read_back():
    names = ["head", *hosts.expand("gpu[08-12].lab"), *hosts.expand("w[1-9,11-200]"), "10.0.0.7"]
    assert host_list(names) == "head, gpu[08-12].lab, w[1-9], w[11-200], 10.0.0.7"
    assert host_list(names, 2) == "head, gpu[08-12].lab and 200 more"
