"""Hosts that the operator cannot reach directly."""

import pytest

from tests.lab.cluster import Cluster


def hide_from_laptop(hosts):
    for host in hosts:
        host.firewall(f"ip saddr {host.lab.laptop.address} drop")


def test_up_and_down_through_a_jump_host(lab):
    cluster = Cluster(lab, file_mounts={"~/note": "note"})
    lab.laptop.write("ada", "note", "hello")
    lab.laptop.write("ada", ".ssh/config", "Host head w1\n  ProxyJump bob@gate")
    lab["gate"].start_sshd()
    hide_from_laptop(cluster.hosts)

    cluster.run("up")

    assert (lab["w1"].home() / "note").read_text() == "hello"
    lab["head"].firewall()
    cluster.assert_whole()
    hide_from_laptop(cluster.hosts)
    cluster.run("down")
    cluster.assert_nothing_runs()


@pytest.mark.parametrize("transport", ["paramiko", "openssh"])
def test_many_hosts_share_one_connection_to_the_jump_host(lab, transport):
    cluster = Cluster(lab, workers=12)
    cluster.settings.update(transport=transport, hosts={"*": {"jump": "bob@gate"}})
    gate = lab["gate"]
    hide_from_laptop(cluster.hosts)
    cluster.run("verify")
    assert gate.sshd_log.read_text().count("Accepted ") == 1

    gate.stop_sshd()
    [finding] = cluster.run("verify", code=1).json["findings"]
    assert finding["message"] == "its jump host gate: SSH port 22 refuses connections"
    assert len(finding["hosts"]) == 13


@pytest.mark.parametrize("transport", ["paramiko", "openssh"])
def test_rays_proxy_command(lab, transport):
    cluster = Cluster(lab)
    cluster.settings["transport"] = transport
    cluster.config["auth"]["ssh_proxy_command"] = (
        "ssh -o StrictHostKeyChecking=no -W %h:%p bob@gate"
    )
    lab["gate"].start_sshd()
    hide_from_laptop(cluster.hosts)
    cluster.run("verify")


def test_up_and_down_via_the_head_alone(lab):
    """The workers' network is the head's second one, and their names are known only there."""
    cluster = Cluster(lab, workers=2)
    hide_from_laptop(cluster.hosts[1:])
    lab.laptop.sh("sed -i '/ w2$/d' /etc/hosts", user="root")
    for number, host in enumerate(cluster.hosts):
        host.add_interface("eth1", f"10.8.0.{10 + number}/24")
    cluster.config["provider"] |= {"head_ip": "10.8.0.10", "external_head_ip": "head"}

    cluster.run("up")

    assert cluster.assert_whole()["head"]["NodeManagerAddress"] == "10.8.0.10"
    cluster.run("down")
    cluster.assert_nothing_runs()
