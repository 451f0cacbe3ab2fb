"""The `docker:` section, on Debian's docker and rootless podman."""

import pytest

from tests.lab import containers
from tests.lab.cluster import NEW_RAY, Cluster
from tests.lab.containers import inside, listed
from tests.lab.terminal import Terminal

JOB = """
import ray
open("seen", "w").write(ray.get(ray.remote(lambda: open("/made-on-head").read()).remote()))
"""


def hide_workers_behind_the_head(cluster):
    """Their network is the head's second one, and w1's name is known only there."""
    laptop = cluster.lab.laptop
    laptop.sh("sed -i '/ w1$/d' /etc/hosts", user="root")
    for number, host in enumerate(cluster.hosts):
        host.add_interface("eth1", f"10.8.0.{10 + number}/24")
        if host is not cluster.head:
            host.firewall(f"ip saddr {laptop.address} drop")
    cluster.config["provider"] |= {"head_ip": "10.8.0.10", "external_head_ip": "head"}


@pytest.mark.long
def test_up_work_a_change_and_down(lab, image_archive):
    """An `up` is costly, so this one also takes the longest route, with both kinds of SSH."""
    cluster = containers.cluster_in_containers(lab, image_archive, "docker", NEW_RAY, True)
    head, worker = cluster.hosts
    hide_workers_behind_the_head(cluster)
    lab.laptop.write("ada", ".ssh/config", "Host head\n  SetEnv NEEDS=openssh")

    cluster.run("up")
    nodes = cluster.assert_whole(python=f"docker exec -i box {NEW_RAY}/bin/python")
    assert nodes["head"]["NodeManagerAddress"] == "10.8.0.10"
    first = [listed(host, "docker") for host in cluster.hosts]
    assert list(map(list, first)) == [["box"], ["box"]]
    said = inside(worker, "docker", "cat ~/code/main.py /made-on-head; echo $WHO")
    assert said == "onebuilt\nlab\n"
    shm = [inside(host, "docker", "df -m --output=size /dev/shm") for host in cluster.hosts]
    assert int(shm[0].split()[-1]) > int(shm[1].split()[-1]) == 200
    assert cluster.start("exec", "--run-env=host", "cat on-the-host").finish(0).stdout == "x\n"

    said = cluster.start("exec", "-A", "--fold", "cat /made-on-head; type -P ray").finish(0).stdout
    assert said == f"--- 10.8.0.10, w1 ---\nbuilt\n{NEW_RAY}/bin/ray\n"
    terminal = Terminal(lab)
    terminal.run("sshcluster attach")
    terminal.answer("#", "cat /made-on-head; exit 3")
    assert "built" in terminal.finish(3)
    lab.laptop.write("ada", "job.py", JOB)
    inside(head, "docker", "mv /usr/bin/setsid /")
    assert "setsid: command not found" in cluster.run("submit", "-d", "job.py", code=1).stdout
    inside(head, "docker", "mv /setsid /usr/bin")
    job = cluster.run("submit", "job.py", "--fetch").json["fetched"]
    assert lab.laptop.sh(["cat", f"{job}/work/seen"], "ada") == "built\n"

    # The head's container stays, and its setup is not repeated. The worker's next one is set up
    # beside the old, and a failure there costs nothing that runs.
    cluster.config["docker"]["worker_run_options"] = ["-e WHO=else"]
    cluster.config["worker_setup_commands"] = ["ls -d /only-once; echo $WHO; false"]
    [finding] = [f for f in cluster.run("up", "-y", code=1).json["findings"] if f["output"]]
    assert (finding["hosts"], finding["output"][-2:]) == (["w1"], ["/only-once", "else"])
    assert listed(head, "docker") == first[0]
    assert listed(worker, "docker")["box"] == first[1]["box"]

    cluster.run("down")
    for host in cluster.hosts:
        assert listed(host, "docker") == {}
        assert host.sh("pgrep raylet; pgrep gcs_server", check=False) == ""


# The engine itself, but for the subcommands that match the pattern in ~/fails.
FLAKY = """#!/bin/bash
[[ $1 == $(cat ~/fails) ]] && echo 'dial unix: connect: no such file or directory' && exit 1
exec /usr/bin/{} "$@"
"""


@pytest.mark.parametrize("engine", ["docker"])  # more in tests/long
def test_a_container_that_cannot_be_seen_is_not_taken_for_gone(lab, image_archive, engine):
    docker = {"image": containers.IMAGE, "container_name": "box", "use_podman": engine == "podman"}
    cluster = Cluster(lab, workers=0, ray=None, docker=docker)
    cluster.settings["retry"] = {"attempts": 1}
    head = cluster.head
    containers.start_engine(head, engine)
    containers.import_image(head, engine, image_archive)
    as_raylet = "ln -s /usr/bin/sleep /raylet; /raylet 900; sleep 900"
    head.sh(
        [engine, "run", "-d", "--net=host", "--name=box", docker["image"], "sh", "-c", as_raylet]
    )
    head.write("lab", f"bin/{engine}", FLAKY.format(engine), 0o755)

    def refusal(profile, fails=""):
        head.write("lab", ".bash_profile", profile)
        head.write("lab", "fails", fails)
        findings = cluster.run("down", "-y", code=1).json["findings"]
        return next(each["message"] for each in findings if each["severity"] == "error")

    assert "login files end the shell" in refusal("exit 1")
    assert "is not on the PATH" in refusal("PATH=/nowhere")
    assert "cannot be inspected" in refusal("PATH=~/bin:$PATH", fails="container")
    assert "cannot be entered" in refusal("PATH=~/bin:$PATH", fails="exec")
    assert refusal("PATH=~/bin:$PATH", fails="*") == (
        "docker's daemon does not answer"
        if engine == "docker"
        else "podman cannot list its containers"
    )
    assert list(listed(head, engine)) == ["box"]

    (head.home() / ".bash_profile").unlink()
    cluster.run("down", "-y", "--all-ray")
    assert listed(head, engine) == {}
    head.write("lab", ".bash_profile", "PATH=/nowhere")  # with no Ray here, nothing is hidden
    cluster.run("down", "-y")


def test_docker_that_is_stopped_forbidden_or_absent(lab):
    cluster = Cluster(lab, workers=2, docker={"image": "any", "container_name": "box"})
    cluster.config["provider"]["worker_ips"][0] = "bob@w1"
    containers.start_docker(lab["w1"])
    lab["w2"].sh("for d in $(type -aP docker); do mount --bind /dev/null $d; done", user="root")
    findings = cluster.run("verify", code=1).json["findings"]
    assert {finding["hosts"][0]: finding["message"] for finding in findings} == {
        "head": "docker's daemon does not answer",
        "w1": "this user may not use docker",
        "w2": "docker is not installed",
    }


@pytest.mark.long
def test_gpus_are_passed_in_and_a_wrong_image_replaces_nothing(lab, image_archive):
    """Only the hardware is made up: a runtime by that name, and an nvidia-smi that succeeds."""
    cluster = Cluster(lab, workers=0, ray=None, setup_commands=["false"])
    head = cluster.head
    containers.start_docker(head, "--add-runtime=nvidia=/usr/sbin/runc")
    containers.import_image(head, "docker", image_archive)
    head.sh("ln -s /bin/true /usr/local/bin/nvidia-smi", user="root")
    docker = {"image": containers.IMAGE, "container_name": "box", "pull_before_run": False}
    for disabled, runtime in ((False, "nvidia"), (True, "runc")):
        cluster.config["docker"] = docker | {"disable_automatic_runtime_detection": disabled}
        assert cluster.run("up", code=1).findings()["setup"] == ["head"]
        assert head.sh("docker inspect -f '{{.HostConfig.Runtime}}' $(docker ps -q)").split() == [
            runtime
        ]
    before = listed(head, "docker")
    cluster.config["docker"]["image"] += "-typo"
    assert cluster.run("up", code=1).findings()["container"] == ["head"]
    assert listed(head, "docker") == before
    cluster.run("down")
    assert listed(head, "docker") == {}
