"""Locks that the code of release 5160425 has written."""

import json
import os
import shutil
import subprocess
import sys
from dataclasses import asdict, replace

import pytest

from sshcluster.features.environment.lock import read_lock
from tests.lab.fixtures import ROOT
from tests.pure.features.environment.made_up import NODES, chosen, metadata

LOCK_STEP = """
import json, sys
from sshcluster.environment.lock import Platform
from sshcluster.environment.supply import Supply
from sshcluster.model import EnvironmentSpec
supply = Supply(EnvironmentSpec(**json.loads(sys.argv[1])), 60, id)
lock = supply.lock(Platform("x86_64", (2, 28)), False, lambda: "")
supply.save(lock)
print(lock.name)
"""


@pytest.fixture(scope="module")
def release_source(tmp_path_factory):
    folder = tmp_path_factory.mktemp("release")
    shutil.unpack_archive(ROOT / "tests/release/5160425.tar.gz", folder)
    return folder


@pytest.fixture
def old_lock(laptop, release_source):
    def old_lock(files, **settings):
        laptop.write(files)
        spec = asdict(laptop.spec(**settings))
        del spec["cuda"]
        argv = [sys.executable, "-c", LOCK_STEP, json.dumps(spec)]
        name = subprocess.check_output(argv, cwd=release_source, env=os.environ, text=True)
        lock = read_lock(laptop.folder / "pylock.toml")
        assert (lock.format, lock.name) == (1, name.strip())
        return lock

    return old_lock


def test_a_right_one_stays_and_the_indexes_are_asked_once(laptop, old_lock):
    laptop.channel.add_python_package("six", "1")
    line = f"tool==1 \\\n --hash=sha256:{laptop.public.wheel('tool', '1')}"
    laptop.public.sdist("tool", "1")
    files = {"e.yml": "dependencies: [six, pip: [-r more.txt]]", "more.txt": line}
    old = old_lock(files, conda="e.yml")
    laptop.public.wheel("pip", "4.0")
    laptop.public.sdist("pip", "4.0")
    assert laptop.lock({}, conda="e.yml") == old
    (laptop.public.folder / "tool/index.html").write_text("")
    assert (laptop.lock({}, conda="e.yml"), laptop.notes) == (old, [])


def test_only_the_package_that_was_passed_over_is_renewed(laptop, old_lock):
    for name in ("deepspeed", "tool"):
        laptop.public.wheel(name, "1")
    laptop.public.sdist("pip", "3.0")
    laptop.public.wheel("deepspeed", "2", tag="cp312-cp312-win_amd64")
    laptop.public.sdist("deepspeed", "2")
    old = old_lock({"r.txt": "deepspeed\ntool"}, requirements="r.txt")
    assert chosen(old)["deepspeed"] == ("1", "public")
    laptop.public.wheel("tool", "2")
    renewed = laptop.lock({}, requirements="r.txt")
    assert chosen(renewed) == {"deepspeed": ("2", "public"), "tool": ("1", "public")}
    assert laptop.notes[0].endswith("is renewed: deepspeed 1 becomes 2")


def test_condas_torch_loses_the_cuda_of_pypis_and_gets_its_own(laptop, old_lock):
    about = {"lib/python3.12/site-packages/torch-2.dist-info/METADATA": metadata("torch", "2")}
    laptop.channel.add("pytorch", "2", about, "cpu")
    laptop.channel.add("pytorch", "2", about, "cuda", 1, ["__cuda", "cuda-version"])
    laptop.channel.add("cuda-version", "12")
    laptop.public.wheel("torch", "2", "triton")
    laptop.public.wheel("triton", "1")
    laptop.public.wheel("metrics", "1", "torch")
    old = old_lock({"e.yml": "dependencies: [pytorch, pip: [metrics]]"}, conda="e.yml")
    assert "triton" in chosen(old)
    renewed = laptop.lock({}, nodes=replace(NODES, cuda="12.4"), conda="e.yml")
    assert list(chosen(renewed)) == ["metrics"]
    assert "pytorch 2 cpu becomes 2 cuda, triton goes, cuda-version comes" in laptop.notes[0]
