"""Fixtures for the tests that boot hosts."""

import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

import pytest

from tests.lab.cluster import NEW_RAY
from tests.lab.containers import build_root
from tests.lab.hosts import CACHE, Lab

ROOT = Path(__file__).parents[2]


def uv(*arguments):
    subprocess.run([sys.executable, "-m", "uv", "--quiet", *map(str, arguments)], check=True)


@pytest.fixture(scope="session")
def scratch():
    """A folder that the test hosts' users can read, which the checkout need not be."""
    if os.geteuid() or not NEW_RAY.exists():
        pytest.exit("These tests need root and Ray's environments: run scripts/test.", 1)
    folder = Path(tempfile.mkdtemp(dir=CACHE, prefix="run-"))
    folder.chmod(0o755)
    yield folder
    shutil.rmtree(folder)


@pytest.fixture(scope="session")
def install(scratch):
    def install(name, requirement):
        uv("venv", "--python", "/usr/bin/python3", scratch / name)
        uv("pip", "install", "--compile-bytecode", "--python", scratch / name, requirement)
        return scratch / name

    return install


@pytest.fixture(scope="session")
def product(scratch, install):
    """Every test on hosts runs the built wheel, far from the checkout."""
    uv("build", "--wheel", "--out-dir", scratch, ROOT)
    return install("from-wheel", next(scratch.glob("*.whl")))


@pytest.fixture
def lab(product):
    lab = Lab(product)
    yield lab
    lab.close()


@pytest.fixture(scope="session")
def image_archive(scratch):
    return build_root(scratch / "image")
