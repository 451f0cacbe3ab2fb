"""Ray installed and started in the ways that people do it."""

import yaml

from tests.lab.cluster import (
    BARE_RAY,
    HEAD_START,
    OLD_RAY,
    WORKER_START,
    Cluster,
    Run,
    leftovers,
)
from tests.lab.fixtures import ROOT

CONFIGS = ROOT / "configs"
GUARD = "case $- in *i*) ;; *) return ;; esac\n"
RUNNING = """
import os, sys, time, sshcluster
with sshcluster.load("cluster.yaml").running() as report:
    print(report.address, [node.state.value for node in report.nodes], file=sys.stderr)
    while not os.path.exists("enough"):
        time.sleep(0.1)
"""


def test_odd_shells_start_commands_and_networks_through_the_python_interface(lab):
    """tcsh and fish users have Ray below the interactive guard, and a variable names the port."""
    cluster = Cluster(lab, ray=None, user="tess", auth_mode="disabled")
    cluster.config["provider"]["worker_ips"] = ["finn@w1"]
    head_start = HEAD_START.replace("6379", "${PORT:-6400}")
    cluster.config["head_start_ray_commands"] = [
        f"""{head_start} --resources='{{"a b": 1}}' --block"""
    ]
    cluster.config["worker_start_ray_commands"] = [
        f"nohup {WORKER_START.replace('6379', '6400')} --block > ray.log 2>&1 &"
    ]
    own = {"resources": {"scanner": 1}, "labels": {"room": "b12"}, "env": {"DATA_DIR": "/data"}}
    cluster.settings["hosts"] = {"w1": own | {"object_store_memory": "100M"}}
    for host, user in ((lab["head"], "tess"), (lab["w1"], "finn")):
        host.write(user, ".bashrc", f"{GUARD}echo Good morning; PATH={BARE_RAY}/bin:$PATH")
    # The head's name and its default route both lead to a network that the worker is not on.
    lab["head"].add_interface("eth1", "10.8.0.10/24")
    lab["w1"].add_interface("eth1", "10.8.0.11/24")
    lab["head"].firewall(f"ip saddr {lab['w1'].address} drop")
    cluster.write()

    program = Run(lab.laptop, [lab.product / "bin/python", "-c", RUNNING], "ada", None)
    program.wait_for("10.8.0.10:6400 ['joined', 'joined']")

    head, worker = cluster.assert_whole(
        python=f"env RAY_AUTH_MODE=disabled {BARE_RAY}/bin/python"
    ).values()
    assert [node["NodeManagerAddress"] for node in (head, worker)] == ["10.8.0.10", "10.8.0.11"]
    assert head["Resources"]["a b"] == 1
    assert (worker["Resources"]["scanner"], worker["Labels"]["room"]) == (1, "b12")
    raylet = lab["w1"].pids("raylet", "finn")[0]
    assert f"--object_store_memory={100 << 20}" in lab["w1"].processes("finn")[raylet]
    assert "DATA_DIR=/data" in lab["w1"].sh(f"cat /proc/{raylet}/environ", "root")
    assert not (lab["head"].home("tess") / ".ray/auth_token").exists()

    lab.laptop.write("ada", "enough", "")
    program.finish(0)
    assert leftovers(lab["head"], "tess") == leftovers(lab["w1"], "finn") == {}


def test_the_venv_example_passes_verify(lab):
    cluster = Cluster(lab, workers=2)
    cluster.config = yaml.safe_load((CONFIGS / "venv.yaml").read_text())
    assert cluster.run("verify").json["findings"] == []


def init(lab, *arguments, code=0):
    argv = [lab.product / "bin/sshcluster", "init", *arguments]
    return Run(lab.laptop, argv, "ada", None).finish(code)


def test_init_finds_ray_and_writes_a_file_that_passes_verify(lab):
    lab["w2"].write("lab", ".ssh/authorized_keys", "")
    (lab["head"].home() / "a-old").symlink_to(OLD_RAY)
    (lab["head"].home() / "my env").symlink_to(BARE_RAY)
    lab["w1"].write("lab", ".bashrc", f"PATH={BARE_RAY}/bin:$PATH")
    assert "error: w2: " in init(lab, "lab@head", "w1", "w2", code=1).stderr
    assert not (lab.laptop.home("ada") / "cluster.yaml").exists()

    lab.laptop.write("ada", "lab ssh", "Host desk\n  HostName w1\n")
    init(lab, "lab@head", "desk", "-F", "lab ssh")
    written = (lab.laptop.home("ada") / "cluster.yaml").read_text()
    assert yaml.safe_load(written)["provider"]["sshcluster"]["hosts"] == {
        "head": {"activate": """source "$HOME"'/my env/bin/activate'"""}
    }
    Run(lab.laptop, [lab.product / "bin/sshcluster", "verify"], "ada", None).finish(0)
    assert "cluster.yaml exists" in init(lab, "lab@head", code=2).stderr
