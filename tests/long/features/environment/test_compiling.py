"""Source packages, for hosts that have no compiler and no way out."""

import pytest

from tests.lab.cluster import SMALL
from tests.lab.gpus import HostCards
from tests.lab.indexes import (
    Indexes,
    answers,
    bare_cluster,
    environments,
    in_project,
    on_every_node,
    received,
)

SETUP = """
import sys
from setuptools import Extension, setup
assert sys.version_info[:2] == (3, 12), "it is not the nodes' Python that builds this"
setup(name="own", version="1", packages=["own"], description=open("README").read(),
      ext_modules=[Extension("own.fast", ["kernels/fast.cpp"])])
"""
EXTENSION = """
#include <Python.h>
#include <string>
static PyModuleDef about = {PyModuleDef_HEAD_INIT, "fast"};
PyMODINIT_FUNC PyInit_fast() {
    PyObject *module = PyModule_Create(&about);
    PyModule_AddStringConstant(module, "answer", std::to_string(%s).c_str());
    return module;
}
"""
LOADED = (
    "__import__('evdev').ecodes.KEY_A, __import__('own.fast').fast.answer, "
    "__import__('own').edition"
)


def test_an_index_package_and_the_projects_own_are_compiled_once_on_the_head(lab):
    Indexes(lab)
    cluster = bare_cluster(lab, 1, requirements="requirements/base.txt")
    cluster.config["head_start_ray_commands"] = [f"ray start --head {SMALL}"]
    cluster.file = "project/cluster.yaml"
    files = {
        "requirements/base.txt": "evdev\n-e .\n",
        "setup.py": SETUP,
        "README": "An extension",
        "own/__init__.py": "edition = 'installed'",
        "kernels/fast.cpp": EXTENSION % "6 * 7",
        "job.py": on_every_node(f"({LOADED})"),
    }
    for name, text in files.items():
        lab.laptop.write("ada", f"project/{name}", text)

    assert "evdev has no wheel, and is yet to be compiled" in cluster.run("verify").stdout
    assert [list(host.home().glob(".local")) for host in cluster.hosts] == [[], []]
    assert "compiling evdev" in cluster.run("up").stderr
    assert len(environments(cluster.hosts[1])) == 1

    # The job's own copy of the package comes first, and has no compiled module of its own.
    lab.laptop.write("ada", "project/own/__init__.py", "edition = 'sent with the job'")
    loaded = [30, "42", "sent with the job"]
    assert answers(in_project(lab, "submit", "job.py").stdout) == {"head": loaded, "w1": loaded}

    raylets = cluster.raylets()
    lab.laptop.write("ada", "project/kernels/fast.cpp", EXTENSION % "misspelt")
    failed = cluster.run("up", "-y", code=1)
    assert failed.findings()["compile"] == ["head"]
    assert "misspelt" in failed.stdout
    assert cluster.raylets() == raylets

    before = received(cluster.head)
    lab.laptop.write("ada", "project/kernels/fast.cpp", EXTENSION % "43")
    again = cluster.run("up", "-y")
    assert ("compiling own" in again.stderr, "compiling evdev" in again.stderr) == (True, False)
    assert received(cluster.head) - before < 20e6
    assert answers(in_project(lab, "submit", "job.py").stdout)["w1"][1] == "43"

    cluster.run("clean")
    assert environments(cluster.head) == [again.json["environment"]]


def test_a_head_without_the_kernels_headers_gets_condas(lab):
    Indexes(lab)
    cluster = bare_cluster(lab, 0, packages=["evdev"])
    cluster.head.sh("mount -t tmpfs none /usr/include", "root")
    cluster.run("up")
    said = cluster.run("exec", "python -c 'import evdev; print(evdev.ecodes.KEY_A)'")
    assert said.json["results"][0]["stdout"] == "30\n"


@pytest.mark.parametrize("works", [True, False])
def test_a_conda_lock_notes_the_drivers_cuda_or_says_that_it_could_not(lab, works):
    Indexes(lab)
    cluster = bare_cluster(lab, 1, conda="environment.yml")
    lab.laptop.write("ada", "environment.yml", "dependencies: [python=3.12]")
    HostCards(lab["w1"]).set("" if works else "exit 18", driver="535.183.01")
    run = cluster.run("verify")
    lock = (lab.laptop.home("ada") / "pylock.cluster.toml").read_text()
    assert ('cuda = "12.2"' in lock, "gpus" in run.findings("warning")) == (works, not works)
