"""What someone on the lab's network can read, and who is let in."""

import os
import re
import subprocess

import pytest

from tests.hosts.features.keep_alive.test_keep_alive import restarts
from tests.lab.boot_services import with_cron
from tests.lab.cluster import NEW_RAY, OLD_RAY, SMALL, WITH_DASHBOARD, Cluster
from tests.lab.data import fill
from tests.lab.hosts import CACHE, poll
from tests.lab.indexes import Indexes, answers, bare_cluster, on_every_node, write_wheel
from tests.lab.plant import export, use_tls
from tests.lab.project import python_with
from tests.lab.schedulers import Slurm

# The job puts its markers together, so that its own code does not hold them.
JOB = f"""
import os, ray, sys
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy as On

@ray.remote(num_cpus=0)
def save(argument):
    sys.path.append("{CACHE}/pyarrow")
    import pyarrow.fs
    storage, top = pyarrow.fs.FileSystem.from_uri(os.environ["SSHCLUSTER_STORAGE"])
    with storage.open_output_stream(top + "/checkpoint") as file:
        file.write("-".join(["MARKER", "checkpoint"]).encode() * 1000)

ray.init()
for node in ray.nodes():
    on_it = save.options(scheduling_strategy=On(node["NodeID"], False))
    ray.get(on_it.remote("-".join(["MARKER", "argument"]) * 10))
"""
HOSTS = on_every_node("__import__('os').environ.get('RAY_USE_TLS')")


def marked(name):
    """Compression leaves it as it is."""
    return os.urandom(300_000) + f"MARKER-{name}".encode() + os.urandom(300_000)


@pytest.mark.parametrize(
    ("case", "readable"),
    [
        ("5160425", {"environment", "checkpoint", "argument", "token"}),
        ("default", {"argument", "token"}),
        ("tls", set()),
    ],
)
def test_what_a_capture_holds(lab, install_release, case, readable):
    Indexes(lab)
    home = lab.laptop.home("ada")
    write_wheel(home / "wheels", "own", {f"own/{n}.bin": marked("environment") for n in range(5)})
    cluster = bare_cluster(lab, 1, packages=["-f wheels", "own"])
    cluster.config["head_start_ray_commands"] = [f"ray start --head {SMALL}"]
    cluster.settings["environment"]["python"] = "3.11"
    cluster.settings["storage"] = "~/results"
    how = {"program": install_release(case) / "bin/sshcluster"} if case == "5160425" else {}
    fill(lab.laptop, "ada", "project", {"job.py": JOB})
    if not how:
        cluster.settings.update(data=["./data"], tls=case == "tls")
        fill(lab.laptop, "ada", "data", {"set": ""})
        (home / "data/set").write_bytes(marked("data") * 5)
    cluster.run("verify", **how)
    with lab.capture() as file:
        cluster.run("up", **how)
        cluster.run("submit", "project/job.py", **how)
        status = cluster.run("status", **how).json
    assert cluster.head.sh("head -c 17 results/checkpoint") == "MARKER-checkpoint"
    packets = file.read_bytes()
    found = {
        name.decode()
        for name in re.findall(rb"MARKER-(environment|data|checkpoint|argument)", packets)
    }
    token = (cluster.head.home() / ".ray/auth_token").read_bytes().strip()
    assert (len(packets) > 200e6, found | ({"token"} if token in packets else set())) == (
        True,
        readable,
    )
    if how:  # the next `up` encrypts it
        assert cluster.run("status").json["encrypted"]["storage"] is False
        cluster.run("jobs")
        assert cluster.run("up", "-y").json["encrypted"]["storage"] is True
    else:
        wanted = {"transfers": True, "storage": True, "ray": case == "tls", "collectives": False}
        assert status["encrypted"] == wanted


def hosts_in_a_job(cluster):
    cluster.lab.laptop.write("ada", "project/hosts.py", HOSTS)
    return answers(cluster.start("submit", "project/hosts.py", "--cpus=0.1").finish(0).stdout)


def test_a_late_worker_a_keeper_and_a_client_get_in_and_a_stranger_does_not(lab):
    cluster = Cluster(lab, 1, NEW_RAY, head_start_ray_commands=WITH_DASHBOARD)
    head, worker = cluster.hosts
    cluster.settings.update(tls=True, keep_alive=True)
    for host in cluster.hosts:
        with_cron(host)
        host.sh("chmod 755 ~")
    line = cluster.start("up", "--max-workers=0").finish(0).stdout.splitlines()[-1]
    cluster.run("up", "--no-restart")
    worker.reboot()
    poll(lambda: restarts(worker), "its keeper", 120)
    poll(lambda: cluster.start("status").process.wait() == 0, "Ray to drop the old raylet", 90)
    assert hosts_in_a_job(cluster) == {"head": "1", "w1": "1"}
    head.write("lab", "job.py", HOSTS)
    assert sorted(answers(lab.laptop.sh(line, "ada"))) == ["head", "w1"]
    program = f"""import ray, sshcluster
with sshcluster.load("../{cluster.file}").connect():
    print("sum", ray.get(ray.remote(lambda: 1 + 1).remote()))"""
    assert "sum 2" in python_with(lab, NEW_RAY, program)

    # Each has the token. The third shows that the question can be answered.
    other = Cluster(lab, 0, None, file="other.yaml", cluster_name="other")
    other.config["provider"]["head_ip"] = "w2"
    other.install(lab["w2"], NEW_RAY)
    other.settings["tls"] = True
    other.run("up")
    [own], [foreign] = (h.home().glob(".local/state/*/tls-*/*") for h in (worker, lab["w2"]))
    ask = f"timeout 20 env/bin/ray health-check --address {head.address}:6379; echo exit $?"

    def is_answered(folder):
        files = f"RAY_TLS_SERVER_CERT={folder}/certificate.pem RAY_TLS_SERVER_KEY={folder}/key.pem"
        using = f"RAY_USE_TLS=1 RAY_TLS_CA_CERT={own}/authority.pem {files}" if folder else ""
        return worker.sh(f"{using} {ask}").endswith("exit 0\n")

    assert [is_answered(folder) for folder in (None, foreign, own)] == [False, False, True]

    key = (own / "key.pem").read_text().splitlines()[1]
    secret = next(head.home().glob(".local/state/*/authority-*")).read_text()
    for text in (key, secret):
        logs = ["grep", "-rlsFe", text, lab.laptop.home("ada")]
        assert subprocess.run(logs, capture_output=True).stdout == b""
        for host in cluster.hosts:
            assert host.sh(["grep", "-rlsFe", text, "/home/lab", "/tmp"], "bob", check=False) == ""
            assert text not in str(host.processes())


def test_the_oldest_ray_takes_them_and_the_users_own_win(lab):
    cluster = Cluster(lab, 1, OLD_RAY)
    cluster.settings["tls"] = True
    assert "/sshcluster/tls-" in (first := cluster.run("up").json["tls"]["RAY_TLS_CA_CERT"])
    cluster.head.sh("rm .local/state/sshcluster/authority-*")  # the way to replace them all
    assert cluster.run("up", "-y").json["tls"]["RAY_TLS_CA_CERT"] != first
    assert hosts_in_a_job(cluster) == {"head": "1", "w1": "1"}
    use_tls(cluster, cluster.names)
    assert cluster.run("up", "-y").json["tls"]["RAY_TLS_CA_CERT"] == "/home/lab/tls.crt"
    use_tls(cluster, ["w1"], days_left=-1)
    said = cluster.run("up", "-y", code=1).stdout
    assert re.search("expired on .*, and this host's clock says", said)
    for name in cluster.names:
        export(cluster, name, RAY_USE_TLS=0)
    assert cluster.run("up", "-y").findings("warning")["tls"] == ["head"]


def test_a_queues_job_makes_its_own_certificate(lab):
    cluster = Slurm(lab).pool(workers=1)
    cluster.settings.update(tls=True, storage="~/results", data=["./data"])
    fill(lab.laptop, "ada", "data", {"a": "text"})
    run = cluster.run("up")
    assert not re.search(r"@w\d +starting Ray", run.stderr)
    expression = "[open('data/a').read(), __import__('os').environ['RAY_USE_TLS']]"
    lab.laptop.write("ada", "project/job.py", on_every_node(expression))
    seen = answers(cluster.start("submit", "project/job.py").finish(0).stdout)
    assert list(seen.values()) == [["text", "1"]] * 2
    cluster.run("down", "-y")


def test_the_last_releases_agents_are_entered_and_replaced(lab, install_release):
    scheduler = Slurm(lab)
    cluster = scheduler.pool(workers=1)
    cluster.run("up", program=install_release("5160425") / "bin/sshcluster")
    assert list(cluster.run("status").by_host("state").values()) == ["joined", "joined"]
    cluster.run("up", "-y")

    def doors():
        found = cluster.head.home().glob(".local/*/*/*pool/*.door")
        return ["BEGIN CERTIFICATE" in door.read_text() for door in sorted(found)]

    poll(lambda: True in doors(), "a new job", 90)
    cluster.run("up", "--no-restart")
    poll(lambda: len(scheduler.jobs()) == 1, "the old job to end", 90)
    cluster.run("up", "--no-restart")
    assert doors() == [True]
    cluster.run("down", "-y")
    assert scheduler.jobs() == []
