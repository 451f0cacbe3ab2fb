"""Inputs -> a lock. What an earlier lock has pinned stays as it is, where it can."""

import contextlib
import re
from collections.abc import Collection, Mapping, Sequence
from pathlib import Path
from typing import Any

from packaging.version import Version

from sshcluster.base.errors import HostError
from sshcluster.base.quoting import without_passwords
from sshcluster.features.environment.files import read_text, read_toml
from sshcluster.features.environment.from_conda import describe_as_wheels
from sshcluster.features.environment.lock import Lock, make_lock, python_in
from sshcluster.features.environment.poetry import PoetryNeeds
from sshcluster.features.environment.tools import Tools, scratch_folder

# Where the user names none. The newest Python is the one with the fewest wheels.
_PYTHONS = ("3.12", "3.11", "3.13", "3.10", "3.14")
_NAMES_A_MINOR = re.compile(r"python[= ]3\.[\d.*]+")
# Beside the user's own line for Ray, this only adds what `submit` needs. Without pip, a setup
# command would reach the host's own.
_ALWAYS = ("ray[default]", "pip")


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
        python = python_in(conda)
        pylock = scratch / "pylock.toml"
        binary: set[str] = set()
        command = ["pip", "compile", "--no-header", *tools.target(python), "-o", str(pylock)]
        command += _sources(tools, scratch) + _from_conda(tools, conda, scratch)
        while True:
            pylock.unlink(missing_ok=True)
            if earlier:  # uv keeps what its output has pinned
                pylock.write_text(earlier.text_for(scratch), encoding="utf-8")
            tools.uv(*command, *(f"--only-binary={name}" for name in binary))
            compiled = _lacking_our_wheel(tools, python, pylock) - binary
            more = [file for file in _what_an_old_ray_forgets(pylock) if file not in command]
            if not (compiled or more):
                break
            binary = binary | compiled
            command = command + more
        # An editable install would point to a folder on this machine.
        text = pylock.read_text(encoding="utf-8").replace("editable = true", "editable = false")
        pylock.write_text(without_passwords(text), encoding="utf-8")
        lock = make_lock(pylock, folder, tools.inputs, tools.platform, conda)
    _check_hashes(lock, tools.inputs.hashes)
    if poetry := tools.inputs.project.poetry:
        _check_against_poetrys_lock(lock, poetry.hashes)
    return lock


def _listed(path: Path, lines: Sequence[str]) -> str:
    path.write_text("".join(f"{line}\n" for line in lines), encoding="utf-8")
    return str(path)


def _sources(tools: Tools, scratch: Path) -> list[str]:
    inputs = tools.inputs
    project = tools.inputs.project
    locked = scratch / "locked.txt"
    extras = [f"--extra={name}" for name in project.extras]
    versions: Sequence[str] = ()
    own = _listed(scratch / "packages.in", [*inputs.lines, *_ALWAYS])
    arguments = [*map(str, inputs.files), own]
    if project.poetry:
        return arguments + _from_poetry(project.poetry, scratch)
    arguments += extras
    if project.has_uv_lock:
        options = ["--frozen", "--no-hashes", "--no-annotate", "--no-default-groups", *extras]
        tools.uv("export", *options, "--format=requirements.txt", "-o", locked)
        versions = re.findall(r"^[\w.-]+==.*", read_text(locked), re.M)
        commits = re.findall(r"^[\w.-]+ @ git\+.*", read_text(locked), re.M)
        arguments += ["--overrides", _listed(scratch / "commits.txt", commits)] if commits else []
    return [*arguments, "--constraints", _listed(scratch / "versions.txt", versions)]


def _from_poetry(poetry: PoetryNeeds, scratch: Path) -> list[str]:
    (scratch / "poetry").mkdir()
    (pyproject := scratch / "poetry/pyproject.toml").write_text(poetry.as_pyproject, "utf-8")
    commits = [f"{name} @ {url}" for name, url in poetry.commits.items()]
    arguments = [str(pyproject), "--constraints", _listed(scratch / "versions.txt", poetry.pins)]
    arguments += ["--overrides", _listed(scratch / "commits.txt", commits)]
    return arguments + _searching(poetry.searched, poetry.strategy, scratch)


def _searching(urls: Sequence[str], strategy: str, scratch: Path) -> list[str]:
    """uv's arguments to look in these indexes first. A file keeps their passwords out of `ps`."""
    file = _listed(scratch / "indexes.in", [f"--extra-index-url {url}" for url in urls])
    return [file, f"--index-strategy={strategy}"] if urls else []


def _what_an_old_ray_forgets(pylock: Path) -> list[str]:
    """Its dashboard imports a part of setuptools that has since been removed."""
    versions = (
        p.get("version") for p in read_toml(pylock).get("packages", ()) if p["name"] == "ray"
    )
    is_old = any(version and Version(version) < Version("2.11") for version in versions)
    return [_listed(pylock.with_name("old.in"), ["setuptools<70"])] if is_old else []


def _check_hashes(lock: Lock, allowed: Mapping[str, Collection[str]]) -> None:
    for package in (each for each in lock.packages if each["name"] in allowed):
        for file in package.get("wheels") or filter(None, [package.get("sdist")]):
            if (found := file.get("hashes", {}).get("sha256")) not in allowed[package["name"]]:
                message = f"{package['name']} has a file whose hash the requirements do not allow"
                fix = "Find out why it differs. If the file is right, add its hash."
                raise HostError("packages", message, fix, [f"{file.get('url')} sha256:{found}"])


def _check_against_poetrys_lock(lock: Lock, locked: Mapping[str, Collection[str]]) -> None:
    """One file in common is enough, since an index may gain wheels for a version."""
    for package in lock.packages:
        files = [*package.get("wheels", ()), package.get("sdist", {})]
        found = {file.get("hashes", {}).get("sha256") for file in files} - {None}
        if found and (known := locked.get(package["name"])) and found.isdisjoint(known):
            message = f"{package['name']} {package['version']} is not the one in poetry.lock"
            fix = "Find out why its hashes differ. If these files are right, run `poetry lock`."
            raise HostError("packages", message, fix, [f["url"] for f in files if "url" in f])


def _from_conda(tools: Tools, conda: Sequence[Mapping[str, Any]], scratch: Path) -> list[str]:
    """uv has to fit in with the Python packages that conda installs, and leave them alone."""
    if not tools.inputs.conda:
        return []
    tools.install_conda(conda, scratch / "conda")
    wheels = describe_as_wheels(scratch / "conda", scratch)
    given = [f"{name} @ {wheel.as_uri()}" for name, wheel in wheels.items()]
    return [
        "--constraints",
        _listed(scratch / "conda.txt", given),
        *(f"--no-emit-package={name}" for name in wheels),
    ]


def _lacking_our_wheel(tools: Tools, python: str, pylock: Path) -> set[str]:
    """The packages with wheels for other kinds of Linux only. An older version may have ours.

    One with no wheel for any Linux is usually plain Python there, and uv builds it here.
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
    if poetry := tools.inputs.project.poetry:
        options += _searching(poetry.urls, "unsafe-first-match", pylock.parent / "poetry")
    tools.uv("pip", "compile", *options, asked)
    return {
        package["name"]
        for package in read_toml(everywhere)["packages"]
        for wheel in package.get("wheels", ())
        if "linux" in (wheel.get("url") or wheel["path"]).rpartition("-")[2]
    }
