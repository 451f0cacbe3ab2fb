"""Fixtures for the tests that boot hosts."""

import fcntl
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from tests.lab.cluster import NEW_RAY
from tests.lab.containers import build_root
from tests.lab.hosts import CACHE, Lab
from tests.lab.janitor import Janitor

_SCRATCH = "SSHCLUSTER_TEST_SCRATCH"
ROOT = Path(__file__).parents[2]
# Each is `git archive -o tests/release/C.tar.gz C LICENSE README.md pyproject.toml sshcluster`.
RELEASES = sorted(path.name.partition(".")[0] for path in ROOT.glob("tests/release/*.tar.gz"))


def uv(*arguments):
    subprocess.run([sys.executable, "-m", "uv", "--quiet", *map(str, arguments)], check=True)


def pytest_configure(config):
    """The workers of one run inherit this, and share what is built in it."""
    if _SCRATCH not in os.environ:
        os.environ[_SCRATCH] = folder = str(CACHE / f"run-{os.getpid()}")
        config.add_cleanup(Janitor(folder).clean_up)


@pytest.fixture(scope="session")
def scratch():
    """A folder that the test hosts' users can read, which the checkout need not be."""
    if os.geteuid() or not NEW_RAY.exists():
        pytest.exit("These tests need root and Ray's environments: run scripts/test.", 1)
    (folder := Path(os.environ[_SCRATCH])).mkdir(0o755, exist_ok=True)
    return folder


def built_once(path, build):
    with open(f"{path}.lock", "w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not path.exists():
            build()
    return path


@pytest.fixture(scope="session")
def install(scratch):
    def install(name, requirement):
        uv("venv", "--python", "/usr/bin/python3", scratch / name)
        uv("pip", "install", "--compile-bytecode", "--python", scratch / name, requirement)
        return scratch / name

    return install


def _install_wheel(scratch, install, name, source):
    """Tests on hosts run a built wheel, far from the checkout."""

    def build():
        uv("build", "--wheel", "--out-dir", scratch / f"{name}-wheel", source)
        install(name, next(scratch.glob(f"{name}-wheel/*.whl")))

    return built_once(scratch / name, build)


@pytest.fixture(scope="session")
def install_release(scratch, install):
    """Gives a venv with a release whose promises we keep, by its commit."""

    def install_release(commit):
        if commit not in RELEASES:
            pytest.exit(f"{commit} is not a pinned release. Choose from {RELEASES}.", 2)
        source = scratch / f"{commit}-source"
        archive = ROOT / f"tests/release/{commit}.tar.gz"
        built_once(source, lambda: shutil.unpack_archive(archive, source))
        return _install_wheel(scratch, install, commit, source)

    return install_release


@pytest.fixture(scope="session")
def release(install_release):
    return install_release("834da6a")


@pytest.fixture(scope="session")
def product(scratch, install, install_release):
    """A venv with the code under test. The variable shows that a new test fails on a release."""
    if commit := os.environ.get("SSHCLUSTER_TEST_RELEASE"):
        return install_release(commit)
    return _install_wheel(scratch, install, "product", ROOT)


@pytest.fixture
def lab(request, product):
    """The benchmarks, and tests marked `ray_defaults`, get Ray as it comes."""
    is_benchmark = request.path.parent.name == "benchmarks"
    has_defaults = is_benchmark or request.node.get_closest_marker("ray_defaults")
    lab = Lab(product, thrifty=not has_defaults)
    yield lab
    lab.close()


@pytest.fixture(scope="session")
def image_archive(scratch):
    return built_once(scratch / "image.tar", lambda: build_root(scratch / "image"))
