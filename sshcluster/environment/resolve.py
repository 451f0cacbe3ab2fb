"""Inputs -> a lock. What an earlier lock has pinned stays as it is, where it can."""

import contextlib
import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from sshcluster.environment.inputs import read_toml
from sshcluster.environment.lock import Lock, make_lock, python_in
from sshcluster.environment.tools import Tools, scratch_folder
from sshcluster.errors import HostError
from sshcluster.quoting import without_passwords

# Where the user names none. The newest Python is the one with the fewest wheels.
_PYTHONS = ("3.12", "3.11", "3.13", "3.10", "3.14")
_NAMES_A_MINOR = re.compile(r"python[= ]3\.[\d.*]+")
_RAY = "ray[default]"  # beside the user's own line for Ray, this only adds what `submit` needs


def resolve(tools: Tools, folder: Path, earlier: Lock | None, cuda: str = "") -> Lock:
    """`folder` is the lock's. `cuda` is the version that the nodes' drivers support."""
    pins = [f"{r['name']} =={r['version']} {r['build']}" for r in earlier.conda] if earlier else []
    usual = [[f"python={version}"] for version in _PYTHONS]
    first = [pins, [f"python=={earlier.python}"]] if earlier else []
    conda = tools.solve_conda([*first, *usual, []], cuda)
    try:
        return _resolve_for(tools, conda, folder, earlier)
    except HostError as error:
        if error.check != "platform" or _NAMES_A_MINOR.fullmatch(tools.inputs.python):
            raise
        # A pinned package may be too old for this Python, or too new.
        for others in (each for each in usual if f"{each[0]}." not in f"python={python_in(conda)}"):
            with contextlib.suppress(HostError):
                return _resolve_for(tools, tools.solve_conda([others], cuda), folder, earlier)
        raise


def _resolve_for(
    tools: Tools, conda: Sequence[Mapping[str, Any]], folder: Path, earlier: Lock | None
) -> Lock:
    with scratch_folder() as scratch:
        python, pylock, binary = python_in(conda), scratch / "pylock.toml", set[str]()
        command = ["pip", "compile", "--no-header", *tools.target(python), "-o", str(pylock)]
        command += _sources(tools, scratch) + _from_conda(tools, conda, scratch)
        while True:
            pylock.unlink(missing_ok=True)
            if earlier:  # uv keeps what its output has pinned
                pylock.write_text(earlier.text_for(scratch), encoding="utf-8")
            tools.uv(*command, *(f"--only-binary={name}" for name in binary))
            if not (compiled := _lacking_our_wheel(tools, python, pylock) - binary):
                break
            binary |= compiled
        # An editable install would point to a folder on this machine.
        text = pylock.read_text(encoding="utf-8").replace("editable = true", "editable = false")
        pylock.write_text(without_passwords(text), encoding="utf-8")
        return make_lock(pylock, folder, tools.inputs, tools.platform, conda)


def _listed(path: Path, lines: Sequence[str]) -> str:
    path.write_text("".join(f"{line}\n" for line in lines), encoding="utf-8")
    return str(path)


def _sources(tools: Tools, scratch: Path) -> list[str]:
    inputs = tools.inputs
    arguments = [*map(str, inputs.files), _listed(scratch / "packages.in", [*inputs.lines, _RAY])]
    if inputs.uv_lock:
        options = ["--frozen", "--no-hashes", "--no-annotate", "--all-extras", "--all-groups"]
        tools.uv(
            "export",
            *options,
            "--format=requirements.txt",
            "--no-header",
            "-o",
            scratch / "locked.txt",
        )
        lines = (scratch / "locked.txt").read_text(encoding="utf-8")
        versions = re.findall(r"^[\w.-]+==.*", lines, re.M)
        commits = re.findall(r"^[\w.-]+ @ git\+.*", lines, re.M)
        arguments += ["--constraints", _listed(scratch / "uv.lock.txt", versions)]
        arguments += ["--overrides", _listed(scratch / "commits.txt", commits)] if commits else []
    return arguments


def _from_conda(tools: Tools, conda: Sequence[Mapping[str, Any]], scratch: Path) -> list[str]:
    """uv has to fit in with the Python packages that conda installs, and leave them alone."""
    if not tools.inputs.conda:
        return []
    tools.install_conda(conda, scratch / "conda")
    infos = (scratch / "conda").glob("lib/python3.*/site-packages/*-*.*-info")
    found = dict(info.stem.split("-")[:2] for info in infos)
    versions = [f"{name}=={version}" for name, version in found.items()]
    return [
        "--constraints",
        _listed(scratch / "conda.txt", versions),
        *(f"--no-emit-package={name}" for name in found),
    ]


def _lacking_our_wheel(tools: Tools, python: str, pylock: Path) -> set[str]:
    """The packages with wheels for other platforms only. An older version may have ours.

    One with no wheel at all is usually plain Python, and uv builds it here.
    """
    packages = read_toml(pylock).get("packages", ())
    sources = [
        f"{p['name']}=={p['version']}" for p in packages if "sdist" in p and "wheels" not in p
    ]
    if not sources:
        return set()
    everywhere = pylock.with_name("pylock.everywhere.toml")
    everywhere.unlink(missing_ok=True)
    asked = _listed(pylock.with_name("sources.in"), [*tools.inputs.index_options, *sources])
    options = ["--universal", "--no-deps", *tools.target(python)[:2], f"--output-file={everywhere}"]
    tools.uv("pip", "compile", *options, asked)
    return {each["name"] for each in read_toml(everywhere)["packages"] if "wheels" in each}
