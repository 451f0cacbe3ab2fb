"""Locks torch for several drivers and cards, against the real index. No GPU is needed.

What is expected is read from each wheel's own requirements, and not from sshcluster's tables.
"""

import re
import subprocess

import pytest
from packaging.version import Version
from uv import find_uv_bin

from sshcluster.base.errors import HostError
from sshcluster.base.model import EnvironmentSpec
from sshcluster.features.environment.builder import EnvironmentBuilder
from sshcluster.features.environment.cuda_builds import cuda_builds, cuda_of
from sshcluster.features.environment.lock import Gpu, Platform

CARDS = {"GTX 1080": 6.1, "V100": 7.0, "A100": 8.0, "RTX 5090": 12.0}


@pytest.fixture(autouse=True)
def only_pypi(monkeypatch):
    """A setting of the user's keeps sshcluster from PyTorch's own index."""
    monkeypatch.setenv("UV_DEFAULT_INDEX", "https://pypi.org/simple")


def lock(folder, driver, card, *packages):
    spec = EnvironmentSpec(str(folder / "pylock.toml"), packages=packages)
    builder = EnvironmentBuilder(spec, 900, warn=lambda message, _: print(f"    {message}"))
    gpu = Gpu("w1", cuda_of(driver), driver, card, CARDS[card])
    print(f"\ndriver {driver}, {card}, {' '.join(packages)}:")
    found = builder.lock(Platform("x86_64", (2, 35)), False, lambda: (gpu,))
    versions = {each["name"]: each["version"] for each in found.packages}
    shown = (f"{n} {v}" for n, v in versions.items() if re.search("torch|jax|cuda-runtime", n))
    print(f"    Python {found.python}, {', '.join(shown)}")
    return versions


def runtime_in(versions):
    [runtime] = (v for name, v in versions.items() if name.startswith("nvidia-cuda-runtime"))
    return Version(runtime).release[:2]


@pytest.mark.parametrize(
    ("driver", "card", "oldest", "newest"),
    [
        (580, "A100", (13, 0), (13, 9)),
        (570, "A100", (12, 8), (12, 9)),
        (535, "A100", (12, 8), (12, 9)),
        (470, "A100", (11, 7), (11, 8)),
        (580, "V100", (12, 8), (12, 8)),
        (580, "GTX 1080", (12, 6), (12, 6)),
        (570, "RTX 5090", (12, 8), (12, 9)),
    ],
)
def test_torch_has_a_cuda_that_runs_there(tmp_path, driver, card, oldest, newest):
    assert oldest <= runtime_in(lock(tmp_path, driver, card, "torch", "torchvision")) <= newest


def test_jax_gets_its_plugin_for_the_driver(tmp_path):
    assert "jax-cuda12-plugin" in lock(tmp_path, 535, "A100", "jax[cuda]")


@pytest.mark.parametrize(
    ("driver", "card", "pin"),
    [
        (535, "A100", "torch==2.12.0"),
        (580, "V100", "torch>=2.11"),
        (580, "RTX 5090", "torch==2.6.0"),
        (570, "A100", "jax[cuda13]"),
        (570, "A100", "cupy-cuda13x"),
    ],
)
def test_an_impossible_pin_is_refused_and_its_way_out_locks(tmp_path, driver, card, pin):
    with pytest.raises(HostError) as refused:
        lock(tmp_path, driver, card, pin)
    print(f"    refused: {refused.value.message}. {refused.value.fix}")
    assert refused.value.check == "gpus"
    lock(tmp_path, driver, card, refused.value.fix.split("`")[1])


@pytest.mark.parametrize("minor", ["1.13", *(f"2.{number}" for number in range(13))])
def test_the_table_of_pypis_builds(minor):
    options = ["--python-version=3.10", "--python-platform=x86_64-manylinux_2_35"]
    argv = [find_uv_bin(), "pip", "compile", "--quiet", "-", *options]
    said = subprocess.check_output(argv, input=f"torch=={minor}.*", text=True)
    versions = dict(re.findall(r"^([\w-]+)==(\S+)", said, re.M))
    [build] = cuda_builds([{"name": name, "version": each} for name, each in versions.items()])
    assert build.cuda.release[:2] == runtime_in(versions)
