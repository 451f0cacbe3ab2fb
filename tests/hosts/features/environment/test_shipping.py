"""From hosts with no Python to a job. tests/long has the other forms, and the faults."""

import json
import subprocess

import pytest
import yaml

from sshcluster.features.environment.bundles import cached_bundle
from tests.lab import indexes
from tests.lab.indexes import (
    PASSWORD,
    PRIVATE_INDEX,
    Indexes,
    answers,
    bare_cluster,
    environments,
    in_project,
    on_every_node,
    pretend,
    received,
    write_wheel,
)

PYPROJECT = f"""\
[project]
name = "sweep"
version = "1"
dependencies = ["ujson; python_version >= '3.12'"]

[[tool.uv.index]]
url = "{PRIVATE_INDEX}"
default = true
"""


def test_init_up_and_submit_on_bare_hosts(lab):
    index, hosts = Indexes(lab), [lab[name] for name in ("head", "w1")]
    for host in hosts:
        indexes.make_bare(host)
    hosts[1].attach(hosts[0].home(), "/home/lab")
    project = lab.laptop.home("ada") / "project"
    lab.laptop.write("ada", "project/pyproject.toml", PYPROJECT)
    task = "open('wrote.txt', 'w') and __import__('ujson').__file__"
    lab.laptop.write("ada", "project/job.py", on_every_node(task))

    run = in_project(lab, "init", "lab@head", "w1")
    written = yaml.safe_load((project / "cluster.yaml").read_text())
    assert written["provider"]["sshcluster"] == {"environment": {"project": "."}}
    assert "To send to head, w1: " in run.stdout
    assert [list(host.home().glob(".local")) for host in hosts] == [[], []]
    pinned, asked = (project / "pylock.cluster.toml").read_text(), index.requests

    run = in_project(lab, "up", "--json")
    name, whole = run.json["environment"], max(map(received, hosts))
    assert min(map(received, hosts)) < 5e6 < 100e6 < whole  # they have one home
    assert (index.requests, (project / "pylock.cluster.toml").read_text()) == (asked, pinned)

    lab.laptop.write(
        "ada", "project/pyproject.toml", PYPROJECT.replace('["uj', '["iniconfig", "uj')
    )
    run = in_project(lab, "submit", "job.py", "--fetch")
    fetched = project.glob("sshcluster-jobs/job-*/**/[!.]*.*")
    assert sorted(path.name for path in fetched) == [
        "output.log",
        "run.json",
        "wrote.txt",
        "wrote.txt",
    ]
    assert "another environment than the file now describes" in run.stderr
    loaded = answers(run.stdout)
    assert sorted(loaded) == ["head", "w1"]
    assert all(f"/{name}/" in path and path.endswith(".so") for path in loaded.values())
    assert "pyproject.toml" in hosts[0].sh("ls sshcluster-jobs/*/work")
    places = [hosts[0].home() / top for top in (".local", "sshcluster-jobs")]
    places += [lab.laptop.home("ada") / ".local/state", project / "pylock.cluster.toml"]
    assert subprocess.run(["grep", "-rlsF", PASSWORD, *places], capture_output=True).stdout == b""

    run = in_project(lab, "verify", "--json")
    assert 0 < run.json["nodes"][0]["bytes_to_send"] < 0.02 * whole
    assert 'name = "iniconfig"' in (project / "pylock.cluster.toml").read_text()
    assert environments(hosts[0]) == [name]


@pytest.mark.long
def test_bad_input_gets_one_error_and_changes_no_host(lab, monkeypatch):
    Indexes(lab)
    cluster, home = bare_cluster(lab, 1), lab.laptop.home("ada")
    write_wheel(home / "wheels", "onlymac", {}, "cp312-cp312-macosx_11_0_arm64")
    write_wheel(home / "wheels", "newglibc", {}, "cp312-cp312-manylinux_2_39_x86_64")

    def refusal(**environment):
        cluster.settings["environment"] = {"python": "3.12"} | environment
        run = cluster.run("up", code=1)
        assert [list(host.home().glob(".local")) for host in cluster.hosts] == [[], []]
        [error] = (f for f in run.json["findings"] if f["check"] != "not-started")
        return error["hosts"], " ".join([error["message"], *error["output"]])

    for packages, *words in [
        (["ujsonn"], "was not found", "ujsonn"),
        (["iniconfig==2.0.0", "iniconfig>2.0"], "conflict", "iniconfig"),
        (["-f wheels", "onlymac"], "no build for x86_64 with glibc 2.36", "macosx"),
        (["-f wheels", "newglibc"], "no build for x86_64 with glibc 2.36", "manylinux_2_39"),
        ([f"iniconfig==2.0.0 --hash=sha256:{'0' * 64}"], "iniconfig has a file whose hash"),
        (["-i http://ada:wrong-one@gate:8001/simple"], "refuses us"),
    ]:
        said = refusal(packages=packages)[1]
        assert all(word in said for word in words), said
        assert "wrong-one" not in said
    assert "cannot be read" in refusal(requirements="missing.txt")[1]
    assert "python 3.99" in refusal(python="3.99")[1]
    assert not list(home.glob("pylock*"))

    pretend(lab["w1"], cpu="aarch64")
    assert refusal() == (["w1"], "its CPU is aarch64 and the head's is x86_64")
    pretend(lab["w1"], libc="glibc 2.12")
    assert "glibc 2.12, and Python and Ray need glibc 2.17" in refusal()[1]

    for host in cluster.hosts:
        pretend(host, cpu="aarch64", libc="glibc 2.31")
    lab["w1"].sh("mount -o remount,size=50m /var/tmp", "root")
    hosts, said = refusal(packages=["ujson"], path="/var/tmp/environments")
    assert (hosts, "the disk has 52 MB free" in said) == (["w1"], True)
    assert [host.sh("ls /var/tmp") for host in cluster.hosts] == ["", ""]

    # That has built what aarch64 nodes would get.
    monkeypatch.setenv("XDG_CACHE_HOME", str(home / ".cache"))
    [folder] = (home / ".cache/sshcluster/bundles").iterdir()
    bundle = cached_bundle(folder.name)
    starts = {
        e.path.decode(): next(bundle.content(e.value), b"") for e in bundle.entries if e.has_blob
    }
    machines = {path: data[18] for path, data in starts.items() if data.startswith(b"\x7fELF")}
    assert set(machines.values()) == {183}, json.dumps(machines)  # EM_AARCH64
    for wanted in ("bin/python3.12", "/_raylet.so", "/ujson.cpython-312-aarch64-linux-gnu.so"):
        assert any(path.endswith(wanted) for path in machines)
