"""Hosts that the operator cannot reach directly. test_containers.py starts Ray on one."""

import pytest

from tests.lab.cluster import Cluster

CLOSE_WHILE_WRITING = """
import contextlib, sys, threading
import sshcluster
from sshcluster.remote.connector import Connector

def flood(pipe):
    with contextlib.suppress(OSError):
        pipe.feed(iter(lambda: b"x", None))

sys.setswitchinterval(1e-5)
spec = sshcluster.load("cluster.yaml")._spec
link = Connector(spec.ssh, spec.timeouts, None).connect(spec.head.login)
for n in range(100):
    pipe = link.dial("127.0.0.1", 22)
    writers = [threading.Thread(target=flood, args=[pipe]) for _ in range(4)]
    for writer in writers:
        writer.start()
    pipe.close()
    for writer in writers:
        writer.join()
print(link.ping())
"""


def hide_from_laptop(hosts):
    for host in hosts:
        host.firewall(f"ip saddr {host.lab.laptop.address} drop")


def log_in(cluster, **how):
    return cluster.run("exec", "-A", "--run-env=host", "true", **how)


def test_files_go_through_the_jump_host_of_the_ssh_config(lab):
    cluster = Cluster(lab, ray=None, file_mounts={"~/note": "note"})
    lab.laptop.write("ada", "note", "hello")
    lab.laptop.write("ada", ".ssh/config", "Host head w1\n  ProxyJump bob@gate")
    lab["gate"].start_sshd()
    hide_from_laptop(cluster.hosts)
    cluster.run("rsync-up", "-A")
    assert (lab["w1"].home() / "note").read_text() == "hello"


@pytest.mark.parametrize("transport", ["paramiko", "openssh"])
@pytest.mark.parametrize("workers", [2])  # more in tests/long
def test_many_hosts_share_one_connection_to_the_jump_host(lab, transport, workers):
    cluster = Cluster(lab, workers, ray=None)
    cluster.settings.update(transport=transport, hosts={"*": {"jump": "bob@gate"}})
    cluster.settings["retry"] = {"attempts": 1}
    gate = lab["gate"]
    hide_from_laptop(cluster.hosts)
    log_in(cluster)
    assert gate.sshd_log.read_text().count("Accepted ") == 1

    gate.stop_sshd()
    [finding] = log_in(cluster, code=1).json["findings"]
    assert finding["message"] == "its jump host gate: SSH port 22 refuses connections"
    assert len(finding["hosts"]) == workers + 1


@pytest.mark.parametrize("transport", ["paramiko"])  # more in tests/long
def test_rays_proxy_command(lab, transport):
    cluster = Cluster(lab, ray=None)
    cluster.settings["transport"] = transport
    cluster.config["auth"]["ssh_proxy_command"] = (
        "ssh -o StrictHostKeyChecking=no -W %h:%p bob@gate"
    )
    lab["gate"].start_sshd()
    hide_from_laptop(cluster.hosts)
    log_in(cluster)


def test_a_worker_that_only_the_head_reaches(lab):
    cluster = Cluster(lab, ray=None)
    hide_from_laptop([lab["w1"]])
    log_in(cluster)
    assert f"from {cluster.head.address}" in lab["w1"].sshd_log.read_text()


def test_a_tunnel_that_is_closed_while_in_use_leaves_the_connection_open(lab):
    Cluster(lab, workers=0, ray=None).write()
    assert lab.laptop.sh([lab.product / "bin/python", "-c", CLOSE_WHILE_WRITING], "ada") == "True\n"
