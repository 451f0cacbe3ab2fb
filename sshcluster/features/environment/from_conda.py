"""The Python packages that conda installs, as uv has to see them."""

import importlib.metadata
import json
import re
import zipfile
from collections.abc import Collection
from pathlib import Path

from packaging.utils import canonicalize_name
from packaging.version import InvalidVersion, Version

_METADATA = re.compile(r"lib/python[^/]+/site-packages/([^/-]+)[^/]*\.(dist|egg)-info(/|$)")


def describe_as_wheels(prefix: Path, folder: Path) -> dict[str, str]:
    """Writes a wheel with only the name and the extras of each package, and returns its version.

    Conda has met its other needs. The index's build of the same name has different ones, such as
    gigabytes of CUDA for a torch that conda has built for the CPU. The version gets a local label,
    which tells it from that build, and which a requirement without one ignores.
    """
    paths = [str(each) for each in prefix.glob("lib/python3.*/site-packages")]
    folder.mkdir()
    versions: dict[str, str] = {}
    for package in importlib.metadata.distributions(path=paths):
        about = package.metadata
        if "Name" not in about:
            continue
        name = canonicalize_name(about["Name"])
        version = versions[name] = _labelled(about["Version"] or "")
        lines = ["Metadata-Version: 2.1", f"Name: {name}", f"Version: {version}"]
        lines += (f"Provides-Extra: {extra}" for extra in about.get_all("Provides-Extra", []))
        lines += (
            f"Requires-Dist: {requirement}"
            for requirement in package.requires or ()
            if re.search(r";.*\bextra\s*==", requirement)
        )
        stem = f"{name.replace('-', '_')}-{version}"
        with zipfile.ZipFile(folder / f"{stem}-py3-none-any.whl", "w") as wheel:
            wheel.writestr(f"{stem}.dist-info/METADATA", "\n".join(lines))
            wheel.writestr(f"{stem}.dist-info/RECORD", "")
    return versions


def _labelled(text: str) -> str:
    try:
        version = Version(text)
    except InvalidVersion:
        return "0+conda"  # it meets a requirement that names no version
    return str(version) if version.local else f"{version}+conda"


def replaced_files(prefix: Path, names: Collection[str]) -> set[str]:
    """What pip would take out of the prefix before it installs its own build of these packages."""
    replaced = set()
    for record in prefix.glob("conda-meta/*.json"):
        files = json.loads(record.read_bytes())["files"]
        brought = {canonicalize_name(found[1]) for found in map(_METADATA.match, files) if found}
        if not brought.isdisjoint(names):
            replaced |= {file for file in files if "/site-packages/" in file}
    return replaced
