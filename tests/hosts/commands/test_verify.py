"""`verify` names what is wrong, and changes nothing."""

import pytest

from tests.lab.cluster import ACTIVATE, HEAD_START, NEW_RAY, OLD_RAY, WORKER_START, Cluster
from tests.lab.faults import FAULTS, assert_named


def test_all_faults_are_reported_together_and_alike_hosts_once(lab):
    cluster = Cluster(lab, workers=5, ray=NEW_RAY)
    cluster.install(lab["w1"], OLD_RAY)
    cluster.install(lab["w2"], OLD_RAY)
    lab["head"].firewall(f"ip saddr {lab['w3'].address} tcp dport 6379 reject with tcp reset")
    lab["w4"].write("lab", ".ssh/authorized_keys", "")
    lab["w5"].firewall(  # it refuses the first connection, and the head is no way round that
        f"ip saddr {lab['head'].address} tcp dport 22 reject with tcp reset",
        "tcp dport 22 tcp flags == syn numgen inc mod 1000000 < 1 reject with tcp reset",
    )

    run = cluster.run("verify", code=1)

    assert run.findings() == {
        "ray-version": ["w1", "w2"],
        "head-reachable": ["w3"],
        "login": ["w4"],
    }
    assert len(run.json["findings"]) == 3
    assert run.by_host("attempts")["w5"] == 2
    assert "Ray is 2.9.0 here" in run.stderr
    assert [host for host, state in run.by_host("state").items() if state == "ready"] == [
        "head",
        "w5",
    ]


@pytest.mark.parametrize("severity", ["error", "warning"])
def test_faults_on_a_worker_each_are_named_with_their_hosts_and_nothing_else(lab, severity):
    faults = [fault for fault in FAULTS if fault.on_any_worker and fault.severity == severity]
    cluster = Cluster(lab, workers=len(faults) + 1, ray=NEW_RAY)
    planted = [(fault, [name]) for fault, name in zip(faults, cluster.names[1:], strict=False)]
    for fault, [name] in planted:
        fault.plant(cluster, name)

    assert_named(cluster, planted)


# These do not hide each other. tests/long/commands/test_verify.py plants every fault alone.
@pytest.mark.parametrize(
    "names",
    [
        "dashboard_without_its_packages open_files_too_few_for_the_cluster cpus_over_ulimit_u",
        "heads_port_is_held temp_dir_is_too_long tls_certificate_has_expired",
        "dashboards_port_is_held temp_dir_is_shared another_token tls_key_is_missing",
    ],
    ids=lambda names: names.split()[0],
)
def test_faults_of_the_head_or_of_several_hosts_are_named_and_nothing_else(lab, names):
    by_name = {fault.name: fault for fault in FAULTS}
    faults = [by_name[name] for name in names.split()]
    cluster = Cluster(lab, workers=2, ray=NEW_RAY)
    for fault in faults:
        fault.plant(cluster)

    assert_named(cluster, [(fault, fault.hosts) for fault in faults])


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
