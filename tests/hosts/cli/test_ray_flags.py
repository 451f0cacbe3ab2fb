"""A script that was written for Ray's launcher runs with `sshcluster` in place of `ray`."""

import json
import subprocess

import click
import pytest

from sshcluster.cli.main import sshcluster
from tests.lab.cluster import NEW_RAY, OLD_FULL_RAY, Cluster
from tests.lab.plant import export

COMMANDS = "up down exec submit attach dashboard rsync-up rsync-down get-head-ip get-worker-ips"
# Every spelling of every option, with each of its choices.
LIST_USES = """
import json, sys
from ray.scripts.scripts import cli
print(json.dumps([
    [name, flag] if option.is_flag or option.count else [name, flag, value]
    for name in sys.argv[1:]
    for option in cli.commands[name].params if option.param_type_name == "option"
    for flag in option.opts + option.secondary_opts
    for value in getattr(option.type, "choices", ["1"])
]))
"""


@pytest.mark.parametrize("ray", [NEW_RAY, OLD_FULL_RAY], ids=lambda path: path.name)
def test_every_flag_of_rays_launcher_is_taken(ray, monkeypatch):
    monkeypatch.setenv("NO_COLOR", "")  # --log-color sets it
    argv = [ray / "bin/python", "-c", LIST_USES, *COMMANDS.split()]
    uses = json.loads(subprocess.check_output(argv))
    refused = []
    for name, *words in uses:
        try:
            assert sshcluster.commands[name].make_context(name, list(words)).args == []
        except click.UsageError:
            refused.append([name, *words])
    assert len(uses) > 100
    assert refused == []


def test_disable_usage_stats_overrules_the_heads_own_choice(lab):
    cluster = Cluster(lab, workers=0)
    export(cluster, "head", RAY_USAGE_STATS_ENABLED=1)
    # It fails, so that no Ray has to start.
    cluster.config["head_start_ray_commands"] = ["echo $RAY_USAGE_STATS_ENABLED > seen; false"]
    cluster.settings["retry"] = {"attempts": 1}
    cluster.run("up", "--disable-usage-stats", code=1)
    assert cluster.head.sh("cat seen") == "0\n"
