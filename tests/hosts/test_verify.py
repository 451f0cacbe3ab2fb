"""`verify` names what is wrong, and changes nothing."""

import re

import pytest

from tests.lab.cluster import ACTIVATE, HEAD_START, NEW_RAY, OLD_RAY, WORKER_START, Cluster
from tests.lab.faults import FAULTS
from tests.lab.plant import limit


def test_all_faults_are_reported_together_and_alike_hosts_once(lab):
    cluster = Cluster(lab, workers=5, ray=NEW_RAY)
    cluster.install(lab["w1"], OLD_RAY)
    cluster.install(lab["w2"], OLD_RAY)
    lab["head"].firewall(f"ip saddr {lab['w3'].address} tcp dport 6379 reject with tcp reset")
    lab["w4"].write("lab", ".ssh/authorized_keys", "")

    run = cluster.run("verify", code=1)

    assert run.findings() == {
        "ray-version": ["w1", "w2"],
        "head-reachable": ["w3"],
        "login": ["w4"],
    }
    assert len(run.json["findings"]) == 3
    assert "Ray is 2.9.0 here" in run.stderr
    assert [host for host, state in run.by_host("state").items() if state == "ready"] == [
        "head",
        "w5",
    ]


@pytest.mark.parametrize("fault", FAULTS, ids=lambda fault: fault.name)
def test_a_planted_fault_is_named_with_its_host_and_nothing_else(lab, fault):
    cluster = Cluster(lab, workers=2, ray=NEW_RAY)
    fault.plant(cluster)

    run = cluster.run("verify", code=1 if fault.severity == "error" else 0)

    found = {(f["severity"], f["check"], host) for f in run.json["findings"] for host in f["hosts"]}
    assert found == {(fault.severity, fault.check, host) for host in fault.hosts}
    assert fault.says in run.stderr
    assert "secret" not in run.stderr + lab.laptop.sh("cat .local/state/*/logs/*/*", "ada")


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


def test_network_probes_grow_linearly(lab):
    def connections(workers):
        cluster = Cluster(lab, workers=workers)
        for host in cluster.hosts:
            host.firewall("tcp flags == syn tcp dport != 22 counter")
        cluster.run("verify")
        counters = "".join(host.sh("nft list ruleset", user="root") for host in cluster.hosts)
        return sum(map(int, re.findall(r"packets (\d+)", counters)))

    assert connections(6) == 3 * connections(2) > 0


def test_nothing_in_a_start_command_acts_during_verify(lab):
    cluster = Cluster(lab)
    before = "ray stop; rm -f keep; echo x > keep; pkill sleep; mkdir new && cd new"
    for role, start in (("head", HEAD_START), ("worker", WORKER_START)):
        cluster.config[f"{role}_start_ray_commands"] = [
            "touch made",
            f"{ACTIVATE}; {before}; nohup {start} > keep 2>&1 | tee made & touch made",
        ]
    for host in cluster.hosts:
        host.write("lab", "keep", "kept")
        host.start("exec sleep 1000")

    def files(host):
        return host.sh("find /home /tmp /var/tmp /dev/shm -printf '%p %s\\n' | sort", user="root")

    listings = list(map(files, cluster.hosts))
    assert cluster.run("verify").json["findings"] == []
    assert list(map(files, cluster.hosts)) == listings
    assert all(host.pids("sleep") for host in cluster.hosts)


def test_activation_in_another_entry_is_named_as_the_cause(lab):
    cluster = Cluster(
        lab, setup_commands=[ACTIVATE], head_start_ray_commands=[], worker_start_ray_commands=[]
    )
    run = cluster.run("up", code=1)
    assert run.findings()["ray-missing"] == ["head", "w1"]
    assert f"`{ACTIVATE}` is in another entry, and each has its own shell" in run.stderr


def test_one_machine_under_two_names(lab):
    cluster = Cluster(lab)
    cluster.config["provider"]["worker_ips"].append(lab["w1"].address)
    assert cluster.run("verify", code=1).findings() == {"same-host": [lab["w1"].address]}
