"""Tests of tests/hosts, with the other transport, the other engine, or more hosts."""

import pytest

from tests.hosts.remote import test_containers, test_logins, test_routes
from tests.lab.cluster import Cluster


def test_a_locked_key_with_openssh(lab):
    test_logins.test_a_locked_key_is_asked_about_once_or_taken_from_the_agent(
        lab, Cluster(lab, ray=None), "openssh"
    )


def test_rays_proxy_command_with_openssh(lab):
    test_routes.test_rays_proxy_command(lab, "openssh")


@pytest.mark.parametrize("transport", ["paramiko", "openssh"])
def test_more_hosts_behind_a_jump_host_than_it_allows_sessions(lab, transport):
    test_routes.test_many_hosts_share_one_connection_to_the_jump_host(lab, transport, workers=12)


def test_up_and_down_via_the_head_alone(lab):
    cluster = Cluster(lab, workers=2)
    test_containers.hide_workers_behind_the_head(cluster)
    cluster.run("up")
    assert cluster.assert_whole()["head"]["NodeManagerAddress"] == "10.8.0.10"
    cluster.run("down")
    cluster.assert_nothing_runs()


def test_a_podman_container_that_cannot_be_seen(lab, image_archive):
    test_containers.test_a_container_that_cannot_be_seen_is_not_taken_for_gone(
        lab, image_archive, "podman"
    )
