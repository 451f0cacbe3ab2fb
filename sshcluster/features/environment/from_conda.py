"""The Python packages that conda installs, as uv has to see them."""

import importlib.metadata
import re
import zipfile
from pathlib import Path

from packaging.utils import canonicalize_name
from packaging.version import InvalidVersion, Version


def describe_as_wheels(prefix: Path, folder: Path) -> dict[str, Path]:
    """For each package in the prefix, a wheel with its name, its version and its extras alone.

    Conda has met its other needs. The index's build of the same name has different ones, such as
    gigabytes of CUDA for a torch that conda has built for the CPU.
    """
    paths = [str(each) for each in prefix.glob("lib/python3.*/site-packages")]
    wheels = {}
    for package in importlib.metadata.distributions(path=paths):
        about = package.metadata
        if "Name" not in about:
            continue
        name = canonicalize_name(about["Name"]).replace("-", "_")
        version = _normalized(about["Version"] or "")
        lines = ["Metadata-Version: 2.1", f"Name: {name}", f"Version: {version}"]
        lines += (f"Provides-Extra: {extra}" for extra in about.get_all("Provides-Extra", []))
        lines += (
            f"Requires-Dist: {requirement}"
            for requirement in package.requires or ()
            if re.search(r";.*\bextra\s*==", requirement)
        )
        wheels[name] = folder / f"{name}-{version}-py3-none-any.whl"
        with zipfile.ZipFile(wheels[name], "w") as wheel:
            wheel.writestr(f"{name}-{version}.dist-info/METADATA", "\n".join(lines))
            wheel.writestr(f"{name}-{version}.dist-info/RECORD", "")
    return wheels


def _normalized(version: str) -> str:
    try:
        return str(Version(version))
    except InvalidVersion:
        return "0"  # it meets a requirement that names no version
