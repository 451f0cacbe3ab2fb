"""scripts/demo, as a user without root who has a Ray of their own running."""

import re
import shutil
import signal
from pathlib import Path

import pytest

from tests.lab.cluster import BARE_RAY, HEAD_START, JUDGE, NEW_RAY, Run, leftovers, verdict


@pytest.fixture
def demo(lab):
    laptop = lab.laptop
    shutil.copytree(Path(__file__).parents[2] / "scripts", laptop.home("ada") / "scripts")
    # Test hosts reach no package index, so the demo is handed a ready environment.
    laptop.write("ada", "venv/bin/activate", f"source {NEW_RAY}/bin/activate")
    laptop.write("ada", "venv/bin/python", f'#!/bin/sh\nexec {NEW_RAY}/bin/python "$@"', 0o755)
    (laptop.home("ada") / "venv/bin/sshcluster").symlink_to(lab.product / "bin/sshcluster")
    return lambda: Run(laptop, ["scripts/demo"], "ada", {"DEMO_VENV": "/home/ada/venv"})


def test_the_demo_runs_a_job_on_each_node_and_leaves_the_rest_alone(lab, demo):
    laptop, no_auth = lab.laptop, {"RAY_AUTH_MODE": "disabled"}
    laptop.sh(f"{BARE_RAY}/bin/{HEAD_START}", "ada", no_auth)
    raylets = laptop.pids("raylet", "ada")
    home = laptop.sh("ls -AR", "ada")

    run = demo().finish(0)

    assert re.findall(r"(\S+) says pi is 3\.1", run.stdout) == [
        "127.0.0.2",
        "127.0.0.3",
        "127.0.0.4",
    ]
    assert laptop.pids("raylet", "ada") == raylets
    assert "ray-demo" not in str(laptop.processes("ada")) + laptop.sh("ls /tmp", "ada")
    assert laptop.sh("ls -AR", "ada") == home
    assert list(
        verdict(laptop.sh([BARE_RAY / "bin/python", "-c", JUDGE, "auto"], "ada", no_auth))
    ) == ["laptop"]


def test_the_demo_cleans_up_after_ctrl_c(lab, demo):
    run = demo()
    run.wait_for("127.0.0.3  starting Ray")
    run.signal_group(signal.SIGINT)
    run.finish(130)
    assert leftovers(lab.laptop, "ada") == {}
    assert lab.laptop.sh("ss -Hltn; ls /tmp | grep ray; true", "ada") == ""
