"""What the user has stopped stays stopped, and what they have not agreed to lose is not lost."""

import signal

from tests.hosts.features.keep_alive.test_keep_alive import traces
from tests.lab.boot_services import with_cron
from tests.lab.cluster import ACTIVATE, Cluster, leftovers
from tests.lab.hosts import poll

DRIVER = "import ray, time; ray.init(); open('running', 'w'); time.sleep(1000)"


def start_driver(head):
    head.write("lab", "driver.py", DRIVER)
    head.start(f"{ACTIVATE} && RAY_ADDRESS=auto python driver.py")
    poll((head.home() / "running").exists, "the driver", 120)


def keeper_state(host):
    return "".join(f.read_text() for f in host.home().glob(".local/state/*/keeper-*/state"))


def test_a_job_that_starts_during_the_setup_is_asked_about_and_named_by_a_dry_run(lab):
    cluster = Cluster(lab)
    cluster.run("up")
    raylets = cluster.raylets()
    cluster.config["head_setup_commands"] = ["until [ -e go ]; do sleep 0.1; done"]
    run = cluster.start("up", "--json")
    run.wait_for("setup command")
    start_driver(cluster.head)
    cluster.head.write("lab", "go", "")
    assert run.finish(1).findings() == {"jobs": ["head"]}
    assert cluster.raylets() == raylets

    said = cluster.start("down", "--hosts", "w1", "--dry-run").finish(0).stdout
    assert "running job: python driver.py" in said


def test_a_worker_that_leaves_the_file_while_it_is_off_is_kept_out_and_remembered(lab):
    cluster = Cluster(lab, workers=2)
    cluster.settings.update(keep_alive=True, retry={"attempts": 1}, timeouts={"connect": 2})
    _, w1, w2 = cluster.hosts
    for host in cluster.hosts:
        with_cron(host)
    cluster.run("up")
    for host in (w1, w2):
        host.power_off()
    cluster.config["provider"]["worker_ips"] = []
    cluster.run("up")
    assert cluster.run("down", "-y", code=1).findings() == {"connect": ["w1", "w2"]}
    cluster.run("up")

    w1.boot()
    poll(lambda: "left the file" in keeper_state(w1), "w1's keeper to be refused")
    assert w1.pids("raylet") == []
    assert "w3 is not a worker" in cluster.run("down", "-y", "--forget=w3", code=1).stderr
    assert cluster.run("down", "-y", "--forget=w2").by_host("state")["w1"] == "stopped"
    assert traces(w1) == []
    assert list(cluster.run("down", "-y").by_host("state")) == ["head"]


def test_down_with_a_full_home_is_heeded_by_watch(lab):
    lab.small_disk("state", "1m")
    cluster = Cluster(lab, workers=0)
    state = "/home/lab/.local/state"
    cluster.head.sh(f"mkdir -p {state}")
    cluster.head.attach(lab.folder / "disk-state", state)
    cluster.run("up")
    cluster.head.sh(f"! head -c 2M /dev/zero > {state}/filler", "root")
    cluster.run("down", "-y")
    assert (
        cluster.start("watch", "--restart-head", "--json").finish(0, 60).events()[-1][0] == "down"
    )
    assert leftovers(cluster.head) == {}

    cluster.run("up")
    watch = cluster.start("watch", "--json")
    cluster.head.sh("pkill -KILL -x raylet")
    watch.wait_for_event("dead", "head")
    watch.signal(signal.SIGINT)


def test_a_setup_command_that_has_failed_is_not_run_again_for_a_lost_node(lab):
    cluster = Cluster(lab, workers=2, min_workers=1)
    cluster.settings["keep_alive"] = True
    cluster.config["worker_setup_commands"] = ["echo >> tries; [ $HOSTNAME = w1 ]"]
    for host in cluster.hosts:
        with_cron(host)
    run = cluster.start("up", "--json")
    run.wait_for("w1    starting its keeper")
    lab["w1"].sh("pkill -KILL -x raylet")
    assert run.finish(3).by_host("attempts")["w1"] == 2
    assert (lab["w2"].home() / "tries").read_text() == "\n"
