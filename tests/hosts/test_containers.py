"""The `docker:` section, on Debian's docker and rootless podman."""

import pytest

from tests.lab import containers
from tests.lab.cluster import BARE_RAY, HEAD_START, NEW_RAY, WORKER_START, Cluster
from tests.lab.terminal import Terminal

JOB = """
import ray
open("seen", "w").write(ray.get(ray.remote(lambda: open("/made-on-head").read()).remote()))
"""


@pytest.mark.parametrize("engine", ["docker", "podman"])
def test_up_again_changed_and_down(lab, image_archive, engine):
    cluster = Cluster(lab, ray=None)
    ray = NEW_RAY if engine == "docker" else BARE_RAY
    head, worker = cluster.hosts
    containers.start_registry(lab["gate"])
    for host in cluster.hosts:
        (containers.start_docker if engine == "docker" else containers.allow_podman)(host)
    containers.import_image(head, engine, image_archive)
    head.sh([engine, "push", containers.IMAGE])
    lab.laptop.write("ada", "code/main.py", "one", 0o644)
    lab.laptop.write("ada", "vars.sh", f"source {ray}/bin/activate", 0o644)
    dashboard = f"--include-dashboard={engine == 'docker'}"
    cluster.config |= {
        "docker": {
            "image": containers.IMAGE,
            "container_name": "box",
            "use_podman": engine == "podman",
            "run_options": [f"-v {ray}:{ray}:ro"],
            "worker_run_options": ["--shm-size 200m", "-e WHO=$USER"],
        },
        "file_mounts": {"~/code": "code", "/etc/vars.sh": "vars.sh"},
        "cluster_synced_files": ["/made-on-head"],
        "initialization_commands": ["echo x >> on-the-host"],
        "setup_commands": ["mkdir /only-once"],
        "head_setup_commands": ["echo built > /made-on-head"],
        "head_start_ray_commands": [f"source /etc/vars.sh; ray stop; {HEAD_START} {dashboard}"],
        "worker_start_ray_commands": [f"source /etc/vars.sh; {WORKER_START}"],
    }

    def inside(host, command):
        return host.sh([engine, "exec", "box", "bash", "-c", command])

    def listed():
        return [
            h.sh([engine, "ps", "-a", "--format={{.Names}} {{.ID}}"]).split() for h in cluster.hosts
        ]

    def assert_whole():
        cluster.assert_whole(python=f"{engine} exec -i box {ray}/bin/python")

    cluster.run("up")
    assert_whole()
    first = listed()
    assert [names[::2] for names in first] == [["box"], ["box"]]
    assert inside(worker, "cat ~/code/main.py /made-on-head; echo $WHO") == "onebuilt\nlab\n"
    assert inside(worker, "df -m --output=size /dev/shm").split()[-1] == "200"
    assert int(inside(head, "df -m --output=size /dev/shm").split()[-1]) > 200
    assert (worker.home() / "on-the-host").read_text() == "x\n"

    said = cluster.start("exec", "-A", "--fold", "cat /made-on-head; type -P ray").finish(0).stdout
    assert said == f"--- head, w1 ---\nbuilt\n{ray}/bin/ray\n"
    assert cluster.start("exec", "--run-env=host", "cat on-the-host").finish(0).stdout == "x\n"
    if engine == "docker":
        terminal = Terminal(lab)
        terminal.run("sshcluster attach")
        terminal.answer("#", "cat /made-on-head; exit 3")
        assert "built" in terminal.finish(3)
        lab.laptop.write("ada", "job.py", JOB)
        job = cluster.run("submit", "job.py", "--fetch").json["fetched"]
        assert lab.laptop.sh(["cat", f"{job}/work/seen"], "ada") == "built\n"

        cluster.config["docker"]["image"] += "-typo"
        assert cluster.run("up", "-y", code=1).findings()["container"] == ["head"]
        cluster.run("status")
        cluster.config["docker"]["image"] = containers.IMAGE

        # The head's container stays, and its one-shot setup is not repeated; the worker's is new.
        cluster.config["docker"]["worker_run_options"] = ["-e WHO=else"]
        cluster.run("up", "-y")
        assert_whole()
        assert [now == then for now, then in zip(listed(), first, strict=True)] == [True, False]
        assert inside(worker, "ls -d /only-once; echo $WHO") == "/only-once\nelse\n"

    cluster.run("down")
    assert listed() == [[], []]
    assert [host.sh("pgrep raylet; pgrep gcs_server", check=False) for host in cluster.hosts] == [
        "",
        "",
    ]
    assert set(cluster.run("status", code=1).by_host("state").values()) == {"stopped"}


def test_docker_that_is_stopped_forbidden_or_absent(lab):
    cluster = Cluster(lab, workers=2, docker={"image": "any", "container_name": "box"})
    cluster.config["provider"]["worker_ips"][0] = "bob@w1"
    containers.start_docker(lab["w1"])
    lab["w2"].sh("for d in $(type -aP docker); do mount --bind /dev/null $d; done", user="root")
    findings = cluster.run("verify", code=1).json["findings"]
    assert {finding["hosts"][0]: finding["message"] for finding in findings} == {
        "head": "docker's daemon is not running",
        "w1": "this user may not use docker",
        "w2": "docker is not installed",
    }


def test_gpus_are_passed_in_where_the_host_has_them(lab, image_archive):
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
    cluster.run("down")
    assert head.sh("docker ps -aq") == ""
