"""A cluster under TLS, and what a job brings to it and takes away."""

import tarfile

import yaml

from tests.lab.cluster import ACTIVATE, BARE_RAY, OLD_FULL_RAY, OLD_RAY, SMALL, Cluster, Run
from tests.lab.plant import as_root, use_tls

JOB = """
import os, ray
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy as On
ray.init(runtime_env={"py_modules": ["helper"]})

@ray.remote(num_cpus=0)
def read():
    print(text := open(".env").read())
    return text + os.environ["MORE"]

tasks = [read.options(scheduling_strategy=On(n["NodeID"], False)).remote() for n in ray.nodes()]
print(*ray.get(tasks), file=open("result", "w"))
"""
COUNT = "import ray; ray.init(address='auto'); print(len(ray.nodes()), 'nodes')"


def test_under_tls_a_job_reads_its_secrets_and_nobody_else_does(lab):
    start = [f"{ACTIVATE} && ray start --head {SMALL}"]
    cluster, laptop = Cluster(lab, ray=OLD_FULL_RAY, head_start_ray_commands=start), lab.laptop
    use_tls(cluster, cluster.names)
    for host in cluster.hosts:  # as Debian has it, so that a plain `ssh` gets none of the variables
        host.sh("sed -i '1i case $- in *i*) ;; *) return ;; esac' .bashrc; chmod 755 ~")
    laptop.write("ada", "project/job.py", JOB)
    laptop.write("ada", "project/.env", "KEY=hush", 0o644)
    laptop.write("ada", "project/helper/__init__.py", "")
    cluster.head.write("lab", "job.py", COUNT)

    line = cluster.start("up").finish(0).stdout.splitlines()[-1]
    assert "2 nodes" in laptop.sh(line, "ada")
    assert "2 nodes" in cluster.start("exec", "--hosts=head", "python job.py").finish(0).stdout
    for host in cluster.hosts:  # `up` has closed it; a Ray that was started otherwise has it open
        unpacked = "/tmp/ray/session_latest/runtime_resources/working_dir_files"
        assert host.sh(f"stat -c %a {unpacked}; chmod 777 {unpacked}") == "700\n"
    run = cluster.run("submit", "project/job.py", "--fetch", "--env", "MORE=!")
    assert "That includes secrets: .env" in run.stderr
    result = laptop.home("ada") / "sshcluster-jobs" / run.json["job"]["id"] / "work/result"
    assert result.read_text() == "KEY=hush! KEY=hush!\n"
    for host in cluster.hosts:
        find = "grep -rls KEY=hush /tmp/ray/session_2* /home/lab; true"
        assert ".env" in host.sh(find)
        assert "/logs/worker-" in host.sh(find)
        assert host.sh(find, "bob") == ""

    result.write_text("edited")
    assert cluster.run("jobs", "--fetch", "last").findings("warning") == {"edited": []}
    assert result.read_text() == "edited"

    # Without the file's consent this Ray is not started again, but it can be seen and stopped.
    del cluster.config["auth_mode"]
    raylets = cluster.raylets()
    assert cluster.run("up", "-y", code=1).findings()["open-cluster"] == cluster.names
    assert cluster.raylets() == raylets
    assert cluster.run("status").findings("warning")["open-cluster"] == ["head"]
    cluster.run("down")
    cluster.assert_nothing_runs()


def test_a_certificate_that_lacks_an_address_stops_nothing(lab):
    cluster = Cluster(lab)
    use_tls(cluster, cluster.names)
    request = "req -x509 -key tls.key -subj /CN=lab -addext subjectAltName=DNS:localhost"
    lab["w1"].sh(f"openssl {request} -out tls.crt")
    run = cluster.run("up", code=1)
    assert run.findings() == {"tls": ["w1"], "not-started": []}
    assert lab["w1"].address in run.json["findings"][0]["message"]


def test_a_warning_shows_at_once_and_a_failed_start_names_it(lab):
    cluster = Cluster(lab, workers=0)
    cluster.settings["retry"] = {"attempts": 1}
    cluster.config["head_start_ray_commands"].insert(
        0, "until [ -e go ]; do sleep 0.1; done; false"
    )
    as_root(cluster, "head", "sed -i /localhost/d /etc/hosts")
    run = cluster.start("up", "--json")
    run.wait_for("warning: `localhost` does not resolve")
    cluster.head.write("lab", "go", "")
    fix = run.finish(1).json["findings"][0]["fix"]
    assert fix.startswith("The likely cause: `localhost` does not resolve")


def test_the_archive_is_written_whatever_else_is_wrong(lab):
    cluster = Cluster(lab, file_mounts={"~/data": "absent"})
    cluster.settings["scheduler"] = {"type": "slurm", "workers": 1, "walltime": "1:00:00"}
    cluster.head.write("lab", ".bashrc", "sbatch() { return 1; }")
    lab["w1"].stop_sshd()
    run = cluster.run("logs", "--archive", "report.tar.gz")
    assert set(run.findings("warning")) == {"file-mount", "connect", "scheduler"}
    with tarfile.open(lab.laptop.home("ada") / "report.tar.gz") as archive:
        assert "sshcluster-logs/head/facts.txt" in archive.getnames()


def test_init_takes_the_newest_ray_and_names_the_others(lab):
    def init(*arguments, code=0):
        argv = [lab.product / "bin/sshcluster", "init", "lab@head", "-o", "new.yaml", *arguments]
        said = Run(lab.laptop, argv, "ada", None).finish(code).stderr
        written = lab.laptop.sh("cat new.yaml 2>/dev/null && rm new.yaml; true", "ada")
        return said, yaml.safe_load(written).get("head_start_ray_commands", [written])[0]

    (lab["head"].home() / "new").symlink_to(BARE_RAY)
    lab["head"].write("lab", ".bashrc", f"PATH={OLD_RAY}/bin:$PATH")
    said, command = init()
    assert "/new/bin/activate" in command
    assert "every host also has Ray 2.9.0" in said
    said, command = init("--ray", "2.9", code=1)
    assert command.startswith("ray start")
    assert "auth_mode: disabled" in said
    said, written = init("--ray", "2.10", code=1)  # this lab has no index
    assert "no Ray 2.10 in common" in said
    assert 'packages: ["ray[default]==2.10.*"]' in written
