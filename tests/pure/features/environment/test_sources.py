"""What the lock step makes of packages that have no wheel. tests/long compiles them."""

import pytest

from sshcluster.base.errors import HostError
from sshcluster.features.environment.inputs import read_inputs
from sshcluster.features.environment.local_packages import files_to_build_from, local_digest
from sshcluster.features.environment.sources import examine_sources
from sshcluster.features.environment.tools import Tools
from tests.pure.features.environment.made_up import COMPILES, NODES, chosen, source_package


def sources_of(laptop, lock, **settings):
    tools = Tools(read_inputs(laptop.spec(**settings)), NODES, 60)
    return {each.name: each for each in examine_sources(tools, lock.conda, lock.packages)}


def test_only_a_package_that_calls_a_compiler_is_left_to_a_node(laptop):
    laptop.public.wheel("helper", "1")
    laptop.public.sdist("plain", "1", files={"example.c": ""})
    laptop.public.sdist("fast", "1", COMPILES, {"fast.c": ""}, requires=["helper"])
    laptop.public.sdist("optional", "1", COMPILES.replace("check=True", "check=False"))
    settings = {"packages": ["plain", "fast", "optional"], "python": "3.12"}
    sources = sources_of(laptop, laptop.lock({}, **settings), **settings)
    assert {name: bool(each.wheel) for name, each in sources.items()} == {
        "plain": True,
        "fast": False,
        "optional": False,
    }
    assert "helper==1" in sources["fast"].build["requirements"]
    assert (sources["fast"].tree / "fast.c").exists()


@pytest.mark.parametrize(
    ("step", "requires", "cause"),
    [
        ("import torch", [], "has to be built against torch"),
        (COMPILES, ["torch>=2"], "has to be built against torch"),
        ("subprocess.run(['cargo', 'build'], check=True)", [], "has Rust code to compile"),
    ],
)
def test_what_a_node_cannot_build_is_refused_with_the_way_out(laptop, step, requires, cause):
    laptop.public.sdist("flash", "2", step, {"flash.cu": ""}, requires)
    with pytest.raises(HostError, match=rf"flash 2 has no wheel, and .*{cause}.*line 1") as refusal:
        laptop.lock({"r.txt": "flash"}, requirements="r.txt")
    assert "prebuilt wheel" in refusal.value.fix
    assert "conda-forge" in refusal.value.fix


def test_another_python_is_taken_for_its_wheel_and_that_is_said(laptop):
    laptop.public.sdist("old", "1", COMPILES)
    laptop.public.wheel("old", "1", tag="cp310-cp310-manylinux_2_17_x86_64")
    assert laptop.lock({}, packages=["old"]).python == "3.10.13"
    assert laptop.notes == ["Python 3.10 is taken, since with 3.12 there is no wheel of old"]


def test_trying_other_pythons_does_not_hide_the_real_error(laptop):
    laptop.public.wheel("old", "1", tag="cp310-cp310-manylinux_2_17_x86_64")
    laptop.public.sdist("broken", "1", "raise RuntimeError('no licence key')")
    with pytest.raises(HostError, match="broken 1 has no wheel") as refusal:
        laptop.lock({}, packages=["old", "broken"])
    assert "no licence key" in str(refusal.value.output)


def test_mpi4py_brings_an_mpi(laptop):
    laptop.public.sdist("mpi4py", "3", COMPILES)
    laptop.channel.add("mpich", "4")
    lock = laptop.lock({}, packages=["mpi4py"], python="3.12")
    assert (list(chosen(lock)), lock.has("mpich")) == (["mpi4py"], True)
    assert "MPICH, which is added" in laptop.notes[0]


def test_a_folders_build_gets_its_code_and_not_its_data(laptop):
    wanted = {"README.md": "", "kernels/cpu/add.cpp": "", "own/__init__.py": ""}
    wanted |= source_package("own", "1")
    laptop.write(wanted | {"data/train/1.png": "", "build/temp/add.o": "", ".env": ""})
    found = files_to_build_from(laptop.folder)
    assert {str(file.relative_to(laptop.folder)) for file in found} == set(wanted)
    before = local_digest([laptop.folder])
    laptop.write({"data/train/2.png": ""})
    assert local_digest([laptop.folder]) == before
    laptop.write({"kernels/cpu/add.cpp": "// edited"})
    assert local_digest([laptop.folder]) != before
