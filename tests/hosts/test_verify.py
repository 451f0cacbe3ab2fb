"""`verify` names what is wrong, and changes nothing."""

from tests.lab.cluster import ACTIVATE, HEAD_START, OLD_RAY, WORKER_START, Cluster
from tests.lab.hosts import poll


def test_all_faults_are_reported_together_and_alike_hosts_once(lab):
    cluster = Cluster(lab, workers=5)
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


def test_a_held_port_is_named_with_its_holder(lab):
    cluster = Cluster(lab)
    cluster.head.start("exec /usr/bin/python3 -m http.server 6379")
    poll(lambda: cluster.head.sh("ss -Hltn sport = :6379"), "the server")
    run = cluster.run("verify", code=1)
    assert f"port 6379 is held by python3 (pid {cluster.head.pids('python3')[0]})" in run.stderr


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


def test_a_refused_ulimit_is_named(lab):
    cluster = Cluster(lab, workers=0)
    cluster.head.write("lab", ".bashrc", "ulimit -c 0")
    cluster.config["head_start_ray_commands"] = [
        f"{ACTIVATE} && ulimit -c unlimited && {HEAD_START}"
    ]
    assert cluster.run("verify", code=1).findings() == {"ulimit": ["head"]}


def test_one_machine_under_two_names(lab):
    cluster = Cluster(lab)
    cluster.config["provider"]["worker_ips"].append(lab["w1"].address)
    assert cluster.run("verify", code=1).findings() == {"same-host": [lab["w1"].address]}
