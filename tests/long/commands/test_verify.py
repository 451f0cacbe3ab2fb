"""`verify` names each fault when it is the only one, checks are waived, and probes scale."""

import re

import pytest

from tests.lab.cluster import NEW_RAY, OLD_RAY, Cluster
from tests.lab.faults import FAULTS, assert_named
from tests.lab.hosts import poll
from tests.lab.plant import limit


@pytest.mark.parametrize("fault", FAULTS, ids=lambda fault: fault.name)
def test_a_planted_fault_is_named_with_its_host_and_nothing_else(lab, fault):
    cluster = Cluster(lab, workers=2, ray=NEW_RAY)
    fault.plant(cluster)
    assert_named(cluster, [(fault, fault.hosts)])


def test_network_probes_grow_linearly(lab):
    def connections(workers):
        cluster = Cluster(lab, workers=workers)
        for host in cluster.hosts:
            host.firewall("tcp flags == syn tcp dport != 22 counter")
        cluster.run("verify")
        counters = "".join(host.sh("nft list ruleset", user="root") for host in cluster.hosts)
        return sum(map(int, re.findall(r"packets (\d+)", counters)))

    # Up to 12 workers try each other. More than that form a ring, as two do.
    assert connections(14) == 7 * connections(2) > 0


def test_an_old_gcs_that_dies_during_the_checks_is_not_taken_for_a_firewall(lab):
    Cluster(lab, workers=0).run("up")
    cluster, head = Cluster(lab), lab["head"]
    # It holds up the worker's first try, which comes after the head's ports have been read.
    head.firewall(f"ip saddr {lab['w1'].address} tcp dport 6379 counter drop")
    run = cluster.start("up", "-y", "--json")
    poll(lambda: "packets 0 " not in head.sh("nft list ruleset", "root"), "the worker's try")

    head.sh(["kill", "-KILL", *head.pids("gcs_server")])
    head.firewall()

    assert run.finish(0).findings() == {}
    cluster.assert_whole()


def test_a_check_is_waived_by_flag_by_file_or_for_one_host(lab):
    cluster = Cluster(lab, workers=2, ray=OLD_RAY)
    del cluster.config["auth_mode"]
    cluster.settings["waive"] = ["open-cluster"]
    for name in ("w1", "w2"):
        limit(cluster, name, "--nofile=40")
    assert cluster.run("verify", "--waive=open-files").json["findings"] == []
    cluster.settings["hosts"] = {"w1": {"waive": ["open-files"]}}
    assert cluster.run("verify", code=1).findings() == {"open-files": ["w2"]}
    cluster.settings["waive"] = ["open-files"]
    assert cluster.run("verify", code=1).findings() == {"open-cluster": cluster.names}
