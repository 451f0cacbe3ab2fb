"""Each form of `environment`, changes to it, and faults on the way."""

import hashlib
import os
import shutil
import signal

import pytest

from tests.lab.cluster import SMALL
from tests.lab.hosts import CACHE, poll
from tests.lab.indexes import (
    ENVIRONMENTS,
    OPEN_INDEX,
    Indexes,
    answers,
    bare_cluster,
    environments,
    in_project,
    judge,
    make_bare,
    on_every_node,
    received,
    sent,
    write_wheel,
)
from tests.lab.schedulers import Slurm

COMPILED = "[__import__(m).__file__ for m in ('ujson', 'msgpack')], __import__('sys').version"
FORMS = {
    "requirements": {
        "requirements.txt": "\ufeff# as Windows saves it\r\n\r\n-r more/base.txt\r\n",
        "more/base.txt": "UJson>=5  # fast\r\n",
        "pyproject.toml": "[tool.ruff]\nline-length = 100\n",
    },
    "conda": {
        "environment.yml": "name: lab\nchannels: [conda-forge]\ndependencies:\n"
        "  - python=3.12\n  - markupsafe\n  - pip:\n    - ujson\n    - iniconfig==2.0.0\n"
        "variables:\n  GREETING: it's $HOME\n"
    },
    "project": {
        "pyproject.toml": '[project]\nname = "sweep"\nversion = "1"\nrequires-python = "==3.12.*"\n'
        'dependencies = ["ujson", "iniconfig==2.0.0"]\n'
    },
    "packages": {},
}


@pytest.mark.parametrize("form", FORMS)
def test_each_form_from_init_to_a_job(lab, form):
    Indexes(lab)
    for name in ("head", "w1", "w2"):
        make_bare(lab[name])
    versions = "__import__('importlib.metadata').metadata.version('iniconfig')"
    more = {"conda": "__import__('markupsafe._speedups').__file__", "project": versions}
    job = on_every_node(f"[{COMPILED}, {more.get(form, 0)}]")
    for name, text in (FORMS[form] | {"job.py": job}).items():
        lab.laptop.write("ada", f"project/{name}", text)
    if form == "project":  # its uv.lock holds on to a version that the project has since let go
        uv = f"{lab.product}/bin/uv lock --index-url {OPEN_INDEX} --python 3.11"
        loosen = "sed -i 's/==3.12.\\*/>=3.11/' pyproject.toml"
        lab.laptop.sh(f"cd project && {loosen} && {uv} && sed -i s/==2.0.0// pyproject.toml", "ada")

    in_project(lab, "init", "lab@head", "w1", "w2")
    assert f"      {form}: " in lab.laptop.sh("cat project/cluster.yaml", "ada")
    if form == "packages":
        lab.laptop.sh("""sed -i 's/"ray.default."/ujson/' project/cluster.yaml""", "ada")
    name = in_project(lab, "up", "--json").json["environment"]
    seen = answers(in_project(lab, "submit", "job.py").stdout)
    assert sorted(seen) == ["head", "w1", "w2"]
    assert seen["head"] == seen["w1"] == seen["w2"]
    files, python, extra = seen["head"]
    assert (f"/{name}/" in files[0], files[0].endswith(".so")) == (True, True)
    assert name.startswith(f"py{python.split()[0]}-")
    if form == "conda":
        assert in_project(lab, "exec", "printenv GREETING").stdout == "it's $HOME\n"
    assert {"conda": f"/{name}/" in str(extra), "project": extra == "2.0.0"}.get(form, True)


def test_a_package_is_added_and_ray_goes_to_another_version_and_back(lab):
    index = Indexes(lab)
    cluster = bare_cluster(lab, 1, packages=["ray==2.54.0"])
    cluster.config["auth_mode"] = "disabled"
    cluster.config["setup_commands"] = ["python -c 'import sys; print(sys.prefix)' >> set-up-in"]
    cluster.head.write("lab", ".bashrc", "export PYTHONHOME=/nowhere")
    worker, packages = lab["w1"], cluster.settings["environment"]["packages"]

    def up(*flags):
        before = received(worker)
        report = cluster.run("up", "-y", *flags).json
        return report["environment"], report["ray_version"], received(worker) - before

    first, _, whole = up()
    packages.append("iniconfig")
    assert cluster.run("status").findings("warning")["environment-changed"] == ["head"]
    small, _, sent = up()
    print(f"one small package: {sent} of {whole} bytes")
    assert sent < 0.02 * whole
    assert "environment-changed" not in cluster.run("status").findings("warning")
    cluster.run("exec", "--all-nodes", "python -c 'import iniconfig'")
    assert len(set((worker.home() / "set-up-in").read_text().split())) == 2

    packages[0] = "ray"
    assert up()[:2] == (small, "2.54.0")  # what is pinned stays
    newest, version, _ = up("--upgrade")
    assert version != "2.54.0"
    packages[0] = "ray==2.54.0"
    assert (back := up())[:2] == (small, "2.54.0")
    assert back[2] < 0.005 * whole

    judge(cluster)
    asked = index.requests
    assert up()[0] == small
    assert index.requests == asked

    # With no cache here and an edited file, a new disk still gets what the head runs.
    packages.append("ujson")
    shutil.rmtree(lab.laptop.home("ada") / ".cache/sshcluster/bundles")
    cluster.run("down", "--hosts", "w1")
    shutil.rmtree(worker.home() / ENVIRONMENTS)
    assert cluster.run("restart", "w1").json["environment"] == small
    judge(cluster)

    assert environments(cluster.head) == sorted([first, small, newest])
    used = int(cluster.head.sh("du -sm .local").split()[0])
    assert "would remove 2 old environments" in cluster.run("clean", "--dry-run").stdout
    assert len(environments(cluster.head)) == 3
    cluster.run("clean")
    assert environments(cluster.head) == [small]
    assert int(cluster.head.sh("du -sm .local").split()[0]) < 0.65 * used
    cluster.run("exec", "python -c 'import iniconfig, ray.dashboard.head'")


def test_the_running_cluster_outlasts_a_transfer_that_fails(lab):
    Indexes(lab)
    cluster = bare_cluster(lab, 1, path="/var/tmp/my environments")
    cluster.settings.update(timeouts={"silence": 5, "connect": 2}, retry={"attempts": 1})
    worker, home = lab["w1"], lab.laptop.home("ada")
    worker.sh("mount -o remount,size=1500m /var/tmp", "root")
    cluster.run("up")
    raylets = cluster.raylets()
    write_wheel(home / "wheels", "large", {"large.bin": (weights := os.urandom(200_000_000))})
    cluster.settings["environment"]["packages"] = ["-f wheels", "large"]
    limit = "tc qdisc replace dev eth0 root tbf rate 400mbit burst 256kb latency 50ms"
    for host in (lab.laptop, cluster.head):
        host.sh(limit, "root")

    def in_mid_transfer():
        before, run = received(worker), cluster.start("up", "-y", "--json")
        poll(lambda: received(worker) > before + 30e6, "the transfer", 120, 0.02)
        return run

    def assert_undisturbed():
        assert cluster.raylets() == raylets
        judge(cluster)
        assert len(worker.sh("ls -d /var/tmp/my*/py3*").splitlines()) == 1

    run = in_mid_transfer()
    worker.sh("! head -c 2G /dev/zero > /var/tmp/x")
    assert run.finish(1).findings()["disk-space"] == ["w1"]
    assert int(worker.sh("df -B1 --output=avail /var/tmp").split()[1]) > 30e6
    assert_undisturbed()
    worker.sh("rm /var/tmp/x")

    began, run = received(worker), in_mid_transfer()
    # Ray's small packets still pass.
    worker.firewall(
        f"ip saddr {lab.laptop.address} drop", "tcp dport 22 drop", "ip length > 1400 drop"
    )
    assert run.finish(1, 60).findings()["link"] == ["w1"]
    assert_undisturbed()
    worker.firewall()

    run = in_mid_transfer()
    run.signal(signal.SIGKILL)
    run.process.wait()
    assert_undisturbed()

    # This time the link comes back, and `up` goes on by itself.
    cluster.settings["retry"]["attempts"] = 4
    run = in_mid_transfer()
    worker.sh("pkill -x sshd")
    assert run.finish(0).by_host("attempts")["w1"] > 1
    assert received(worker) - began < 1.15 * len(weights)
    there = worker.sh("sha256sum /var/tmp/my*/last-*/lib/python3.12/site-packages/large.bin")
    assert there.split()[0] == hashlib.sha256(weights).hexdigest()


def test_a_ray_that_does_not_load_stops_nothing_and_an_edited_file_does_not_spread(lab):
    Indexes(lab)
    cluster, home = bare_cluster(lab, 0, packages=[]), lab.laptop.home("ada")
    first = cluster.run("up").json["environment"]
    raylets = cluster.raylets()
    write_wheel(
        home / "wheels", "breaks", {"breaks.pth": b"import sys; sys.modules['yaml'] = None"}
    )
    cluster.settings["environment"]["packages"] = ["-f wheels", "breaks"]
    assert cluster.run("up", "-y", code=1).findings()["import"] == ["head"]
    assert cluster.raylets() == raylets
    assert f"/{first}/" in cluster.run("exec", "type python").json["results"][0]["stdout"]

    edit = f"f=$(echo {ENVIRONMENTS}/{first}/lib/python3.12/this.py); chmod u+w $f; echo '1/0' > $f"
    cluster.head.sh(edit)
    cluster.settings["environment"]["packages"] = ["iniconfig"]
    cluster.config["head_start_ray_commands"] = [f"{CACHE}/ray-bare/bin/ray start --head {SMALL}"]
    cluster.head.sh("umount -l /usr/bin", "root")
    assert "not in the environment" in cluster.run("up", "-y", code=1).stderr
    cluster.run("down", "-y")
    del cluster.config["head_start_ray_commands"]
    assert "Zen of Python" in cluster.run("exec", "python -m this").json["results"][0]["stdout"]


def test_a_package_that_needs_an_older_python_gets_one_and_a_local_one_follows_its_source(lab):
    Indexes(lab)
    home = lab.laptop.home("ada")
    write_wheel(home / "wheels", "dated", {"dated.py": b""}, "cp311-cp311-manylinux2014_x86_64")
    project = (
        '[project]\nname = "mylib"\nversion = "1"\n[tool.setuptools.package-data]\n"*" = ["*"]'
    )
    lab.laptop.write("ada", "lib/pyproject.toml", project)
    lab.laptop.write("ada", "lib/mylib/__main__.py", "print(open(__file__[:-11] + 'data').read())")
    cluster = bare_cluster(lab, 0, packages=["-f wheels", "dated", "-e ./lib"])
    for value in "12":
        lab.laptop.write("ada", "lib/mylib/data", value)
        assert cluster.run("up", "-y").json["environment"].startswith("py3.11.")
        assert cluster.run("exec", "python -m mylib").json["results"][0]["stdout"] == f"{value}\n"


def test_a_queue_and_a_job_use_it(lab):
    index, scheduler = Indexes(lab), Slurm(lab)
    cluster = scheduler.pool(workers=1)
    cluster.config["head_start_ray_commands"] = [f"ray start --head {SMALL}"]
    del cluster.config["worker_start_ray_commands"]
    cluster.settings["environment"] = {"packages": ["ujson"]}
    script = on_every_node("__import__('ujson').__file__")
    lab.laptop.write("ada", "job.py", script)
    name = cluster.run("up").json["environment"]
    seen = answers(cluster.start("submit", "job.py").finish(0).stdout)
    assert [f"/{name}/" in path for path in seen.values()] == [True, True]
    lab.laptop.write("ada", "project/rank.sh", "#!/bin/sh\ntouch rank-$NODE_RANK")
    cluster.start("submit", "project/rank.sh", "--nodes=2", "--fetch").finish(0)
    fetched = lab.laptop.home("ada").glob("sshcluster-jobs/rank-*/work/rank-*")
    assert sorted(path.name for path in fetched) == ["rank-0", "rank-1"]
    cluster.run("down", "-y")

    index.host.firewall()
    index.use(scheduler.head, "lab")
    scheduler.head.write("lab", "job.py", script)
    settings = "provider: {sshcluster: {environment: {packages: [ujson, iniconfig]}}}"
    scheduler.head.write("lab", "run.yaml", settings)
    line = f"{lab.product}/bin/sshcluster run run.yaml -- python job.py"
    output = scheduler.wait_until_gone(scheduler.batch(line, *scheduler.two_nodes))
    [other] = set(environments(scheduler.head)) - {name}
    assert {host: f"/{other}/" in path for host, path in answers(output).items()} == {
        "w1": True,
        "w2": True,
    }


def test_the_newest_python_unpacks_itself_too(lab):
    Indexes(lab)
    cluster = bare_cluster(lab, 0, python="3.14")
    assert cluster.run("up").json["environment"].startswith("py3.14.")
    judge(cluster)


def test_hosts_hand_an_environment_on_and_one_that_cannot_get_it_so_is_sent_it(lab):
    Indexes(lab)
    cluster = bare_cluster(lab, 2, packages=[])
    cluster.run("verify")
    lab["w2"].firewall("tcp flags & syn == syn tcp dport > 32000 drop")  # in both directions
    before, run = sent(lab.laptop), cluster.start("up", "--json", "-v")
    run.wait_for("importing Ray")
    lab["w2"].firewall()
    lengths = run.finish(0).by_host("bytes_sent")
    assert "cannot be reached on port" in run.stderr
    assert 1.9 < (sent(lab.laptop) - before) / lengths["w2"] < 2.3
    assert 0.8 * lengths["w2"] < max(sent(cluster.head), sent(lab["w1"]))
    judge(cluster)
    for host in cluster.hosts:
        assert list((host.home() / ENVIRONMENTS).glob(".[fd]*")) == []
        assert "SSHCLUSTER_PROBE" not in str(host.processes())


def test_results_come_back_from_a_bare_worker_and_its_absence_is_named(lab):
    Indexes(lab)
    cluster = bare_cluster(lab, 1, packages=[])
    lab.laptop.write("ada", "project/shipped [1]*.txt", "")
    cluster.run("up")
    copies = "/tmp/ray/session_latest/runtime_resources/working_dir_files"
    assert lab["w1"].sh(f"stat -c %a {copies}") == "700\n"
    words = ["--hosts=w1", "--working-dir=project", "--fetch", "--", "touch", "made.txt"]
    cluster.start("submit", *words).finish(0)
    [folder] = lab.laptop.home("ada").glob("sshcluster-jobs/touch-*/nodes/w1")
    assert [path.name for path in folder.iterdir()] == ["made.txt"]

    said = cluster.start("submit", "--cpus=5", *words).finish(1).stderr
    assert "(5 CPUs on w1); the most on one node is 1 CPU" in said
    cluster.run("down", "-y", "--hosts=w1")
    assert (
        "Ray is not running on w1" in cluster.start("submit", "--cpus=5", *words).finish(1).stderr
    )
