"""Which cards a Grid Engine job computes on. The real agent runs, with a made-up grant."""

import contextlib
import os
import sys

import pytest

from sshcluster.cluster.schedulers import SCHEDULERS
from sshcluster.remote.agent_link import AgentLink
from sshcluster.remote.process import ProcessPipe
from sshcluster.remote.shell import Shell
from tests import node_scripts

pytestmark = pytest.mark.skipif(os.path.exists("/dev/kfd"), reason="AMD's have another variable")
UUID = "GPU-5b1c0a52-7e0d-4c53-9a3f-0123456789ab"


@pytest.fixture
def agent(tmp_path):
    argv = [sys.executable, "-I", str(node_scripts.path("agent.py")), "agent"]
    return [*argv, f"--temp={tmp_path}/temp", f"--folder={tmp_path}"]


def program(folder, name, script):
    (folder / name).write_text(f"#!/bin/sh\n{script}\n")
    (folder / name).chmod(0o755)


def start(folder, argv, env, cards=4):
    program(folder, "nvidia-smi", f"for n in $(seq {cards}); do echo GPU $n: A100; done")
    return AgentLink(ProcessPipe(argv, env | {"PATH": f"{folder}:/usr/bin:/bin"}))


def visible(link):
    assert link.is_ready(60), link.said
    with contextlib.closing(Shell(lambda: link, 60, 60)) as shell:
        [line] = shell.run('echo "$CUDA_DEVICE_ORDER $CUDA_VISIBLE_DEVICES"', 60).lines
    order, _, cards = line.partition(" ")
    assert order == "PCI_BUS_ID"
    assert link.about["gpus"] == len(cards.split(","))
    return cards


@pytest.mark.parametrize(
    ("granted", "already_set", "cards_shown", "expected"),
    [
        ("2", "", 4, "2"),
        ("gpu1 gpu3", "", 4, "1,3"),
        ("2 2", "", 4, "2"),
        (UUID, "0", 4, UUID),
        ("2 3", "", 2, "0,1"),
        ("2", "0", 1, "0"),
        ("2", "0", 4, "2"),
        ("2 3", "3", 4, "3"),
        ("2", UUID, 4, UUID),
        ("GPU1", "0", 4, "0"),
        ("gpu1", "0,1,2,3", 4, "1"),
    ],
)
def test_a_job_sees_the_cards_that_it_was_granted(
    tmp_path, agent, granted, already_set, cards_shown, expected
):
    env = {"SGE_HGR_gpu": granted, "CUDA_VISIBLE_DEVICES": already_set}
    assert visible(start(tmp_path, agent, env, cards_shown)) == expected


def test_names_that_tell_no_card_are_refused(tmp_path, agent):
    link = start(tmp_path, agent, {"SGE_HGR_GPU": "left a100"})
    assert not link.is_ready(60)
    assert "left a100" in link.said[-1]
    assert "Set CUDA_VISIBLE_DEVICES" in link.said[-1]


def test_another_host_does_not_inherit_the_first_ones_cards(tmp_path, agent):
    program(tmp_path, "qrsh", 'SGE_HGR_gpu=${SGE_HGR_gpu:-gpu3} exec sh -c "$4"')
    env = {"SGE_HGR_gpu": "gpu1", "CUDA_VISIBLE_DEVICES": "1"}
    launchers = SCHEDULERS["sge"].launchers(env, {"first": agent, "second": agent})
    assert visible(start(tmp_path, launchers["second"], env)) == "3"
