"""Keepers on hosts with real cron. tests/long has jobs that outlive the head, and systemd."""

from tests.lab.boot_services import with_cron
from tests.lab.cluster import Cluster, leftovers
from tests.lab.hosts import poll

CRONTAB = "# mine, in Latin-1: \\351\\n\\nMAILTO=''\\n0 3 1 1 *  echo '100\\\\%%'  \\n"


def restarts(host):
    return sum(
        file.read_text().count("], [") + 1
        for file in host.home().glob(".local/state/sshcluster/keeper-*/restarts")
    )


def traces(host):
    said = host.sh(
        "crontab -l; ls -d .local/state/sshcluster/keeper-* .config/systemd/user/*", check=False
    )
    lines = [line for line in said.splitlines() if "keeper-" in line and "cannot" not in line]
    return lines + [args for args in leftovers(host).values() if "systemd --user" not in args]


def test_nodes_come_back_by_themselves_and_down_leaves_no_trace(lab):
    cluster = Cluster(lab, workers=1)
    cluster.settings["keep_alive"] = True
    head, worker = cluster.hosts
    with_cron(head)
    assert cluster.run("verify", code=1).findings() == {"keep-alive": ["w1"]}
    with_cron(worker)
    worker.sh(f'printf "{CRONTAB}" | tee mine | crontab -')
    cluster.run("up")

    before = cluster.raylets()
    worker.sh("pkill -STOP -x raylet")
    poll(lambda: restarts(worker) == 1, "the worker")
    assert cluster.raylets()["head"] == before["head"]

    head.reboot()
    poll(lambda: (restarts(head), restarts(worker)) == (1, 2), "both nodes")
    causes = cluster.run("status").by_host("restarts")
    assert {host: [each["cause"] for each in listed] for host, listed in causes.items()} == {
        "head": ["the host rebooted"],
        "w1": ["its raylet is frozen", "the head went away"],
    }

    cluster.run("down", "-y")
    assert [traces(host) for host in cluster.hosts] == [[], []]
    worker.sh("crontab -l | cmp - mine")
    assert "no crontab" in head.sh("crontab -l", check=False)
