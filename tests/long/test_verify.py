"""`verify` names each fault when it is the only one, checks are waived, and probes scale."""

import re

import pytest

from tests.lab.cluster import NEW_RAY, OLD_RAY, Cluster
from tests.lab.faults import FAULTS, assert_named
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

    assert connections(6) == 3 * connections(2) > 0


def test_a_check_is_waived_by_flag_by_file_or_for_one_host(lab):
    cluster = Cluster(lab, workers=2, ray=OLD_RAY)
    for name in ("w1", "w2"):
        limit(cluster, name, "--nofile=40")
    assert (
        cluster.run("verify", "--waive=open-files", "--waive=open-cluster").json["findings"] == []
    )
    cluster.settings["hosts"] = {"w1": {"waive": ["open-files"]}}
    assert cluster.run("verify", code=1).findings() == {"open-files": ["w2"]}
    cluster.settings["waive"] = ["open-files"]
    assert cluster.run("verify").findings("warning") == {"open-cluster": ["head"]}
