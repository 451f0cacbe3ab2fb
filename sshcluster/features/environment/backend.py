"""A source folder's build backend, such as setuptools or hatchling (PEP 517)."""

import subprocess
from pathlib import Path
from typing import Any

from uv import find_uv_bin

from sshcluster.base.scripts import Scripts
from sshcluster.features.environment import indexes
from sshcluster.features.environment.cache import scratch_folder
from sshcluster.features.environment.files import read_toml

_SCRIPTS = Scripts(__file__)
_SECONDS = 60


def build_requirements(folder: Path) -> list[str]:
    return list(_build_system(folder).get("requires", ["setuptools"]))


def ask_version(folder: Path, python: Path) -> str | None:
    """For a project that works out its version as it is built. None if the backend fails."""
    system = _build_system(folder)
    backend = system.get("build-backend", "setuptools.build_meta:__legacy__")
    argv = [find_uv_bin(), "run", "--quiet", "--isolated", "--no-project", f"--python={python}"]
    argv += (f"--with={each}" for each in build_requirements(folder))
    argv += ["--no-index"] if indexes.pip_flag("no-index") else []
    with scratch_folder() as scratch:
        argv += ["python", "-B", str(_SCRIPTS.path("write_metadata.py")), str(scratch), backend]
        try:
            subprocess.run(
                argv + system.get("backend-path", []),
                cwd=folder,
                env=indexes.uv_variables(folder),
                stdin=subprocess.DEVNULL,
                capture_output=True,
                timeout=_SECONDS,
                check=True,
            )
        except subprocess.SubprocessError:
            return None
        return (scratch / "version").read_text()


def _build_system(folder: Path) -> dict[str, Any]:
    file = folder / "pyproject.toml"
    return dict(read_toml(file).get("build-system", {})) if file.exists() else {}
