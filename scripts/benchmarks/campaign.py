"""The fault campaign, and `ray up` with no faults beside it."""

import json
import os
import subprocess
from pathlib import Path

import pytest

from scripts.benchmarks.timing import as_users_have_it, ray_up
from tests.lab.campaign import FIRST_SEED_WITH_WORK, Campaign
from tests.lab.hosts import poll

FIRST_SEED = int(os.environ.get("FIRST_SEED", FIRST_SEED_WITH_WORK))
SEEDS = range(FIRST_SEED, FIRST_SEED + int(os.environ.get("SEEDS", "30")))
ROUNDS = range(int(os.environ.get("ROUNDS", "10")))  # for each seed
LOG = os.environ.get("CAMPAIGN_LOG")


@pytest.mark.parametrize("seed", SEEDS)
def test_campaign(lab, release, seed):
    commit = subprocess.check_output(["git", "describe", "--always", "--dirty"], text=True).strip()
    passed = f"passed {seed} in {len(ROUNDS)} rounds at {commit}"
    if LOG and "dirty" not in commit and Path(LOG).exists() and passed in Path(LOG).read_text():
        pytest.skip("an earlier run has played it")
    campaign = Campaign(lab, release, seed, report)
    campaign.play(ROUNDS)
    report(f"tally {seed} {json.dumps(campaign.tally)}")
    campaign.assert_all_right()
    report(passed)


def report(*texts):
    """Parallel runs capture what is printed, so this goes to a file if one is named."""
    with open(LOG or "/dev/stdout", "a") as file:
        print(*texts, sep="\n", file=file)


@pytest.mark.parametrize("is_working_mode", [False, True], ids=["as-shipped", "autoscaler-v1"])
def test_ray_up_without_faults(lab, is_working_mode):
    cluster, nodes = as_users_have_it(lab), []
    for _ in range(10):
        started = ray_up(cluster, is_working_mode, seconds=45)
        nodes.append(
            poll(lambda n=started: len(cluster.judge()) >= n and n, "its nodes to run tasks")
        )
        for host in cluster.hosts:
            host.reboot()
        lab.laptop.sh("rm -rf /tmp/ray", "ada")  # its own note of what is running
    report(f"ray up, working mode {is_working_mode}: nodes of 4 in each round: {nodes}")
