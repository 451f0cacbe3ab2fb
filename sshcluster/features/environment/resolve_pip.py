"""The packages that do not come from conda, chosen by uv for one version of Python."""

import re
import sys
from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from pathlib import Path

from packaging.utils import canonicalize_name, canonicalize_version
from packaging.version import Version

from sshcluster.base.errors import HostError
from sshcluster.base.quoting import without_passwords
from sshcluster.features.environment import indexes
from sshcluster.features.environment.explain import NoSolutionError, Note
from sshcluster.features.environment.files import read_text
from sshcluster.features.environment.fit_gpus import Steering, steer
from sshcluster.features.environment.from_conda import describe_as_wheels
from sshcluster.features.environment.lock import Package, as_pylock, packages_in, python_in
from sshcluster.features.environment.tools import GLIBC_LEVELS, Tools, write_list

# Beside the user's own line for Ray, this only adds what `submit` needs. Without pip, a setup
# command would reach the host's own.
_ALWAYS = ("ray[default]", "pip")
# The dashboard of an older Ray imports a part of setuptools that has since been removed.
_OLD_RAY = Version("2.11")
_FOR_OLD_RAY = "setuptools<70"
_PIN = re.compile(r"([\w.-]+)==([^\s;]+)")


class PipResolver:
    def __init__(
        self, tools: Tools, conda: Sequence[Package], earlier: Sequence[Package], scratch: Path
    ) -> None:
        self.pylock = scratch / "pylock.toml"
        self.notes: list[Note] = []
        self._tools = tools
        self._scratch = scratch
        self._python = python_in(conda)
        self._conda = conda
        self._earlier = earlier
        self._added = list(_ALWAYS)
        self._only_binary: dict[str, str] = {}  # each with the version that was passed over
        self._steering = Steering()
        self._in_conda: Mapping[str, str] = {}
        self._arguments, self._pins = _read_sources(tools, scratch)

    def resolve(self) -> list[Package]:
        """Also writes them to `pylock`."""
        if self._tools.inputs.conda:
            self._tools.install_conda(self._conda, self._scratch / "conda")
            self._in_conda = describe_as_wheels(self._scratch / "conda", self._scratch / "given")
        packages = self._with_ray()
        if any(_is_old_ray(each) for each in packages):
            self._added.append(_FOR_OLD_RAY)
            packages = self._with_ray()
        first = self._steering
        steering, self.notes = steer(self._tools, self._steered, packages, self._earlier)
        if self._steering is not first:  # a try has overwritten `pylock`
            packages = self._steered(steering)
        while names := self._needing_newer_glibc(packages):
            self._only_binary |= names
            try:
                packages = self._with_ray()
            except NoSolutionError:  # the user's lists allow no older one, so it is compiled
                self._only_binary = {n: v for n, v in self._only_binary.items() if n not in names}
                packages = self._with_ray()
                break
        self._note_choices(packages)
        # An editable install would point to a folder on this machine.
        text = read_text(self.pylock).replace("editable = true", "editable = false")
        self.pylock.write_text(without_passwords(text) + "\n", encoding="utf-8")
        return packages_in(read_text(self.pylock), self._scratch)

    def _steered(self, steering: Steering) -> list[Package]:
        self._steering = steering
        return self._with_ray()

    def _with_ray(self) -> list[Package]:
        """What conda installs and what the project has pinned give way to Ray only if they must."""
        own = self._compile([], self._pins) if self._in_conda else []
        try:
            return self._compile(self._added, self._pins, self._kept_from_conda(own))
        except NoSolutionError:
            if not self._in_conda:
                self._compile([], self._pins)  # an error of the user's lists alone names only them
        try:
            loose = self._compile(self._added, [])
        except NoSolutionError as error:
            raise _blaming_us(error, self._added) from error
        return self._compile(self._added, [], self._kept_from_conda(loose))

    def _kept_from_conda(self, chosen: Sequence[Package]) -> dict[str, str]:
        kept = dict(self._in_conda)
        for each in chosen:
            if each["name"] in kept and each.get("version") != kept[each["name"]]:
                del kept[each["name"]]
        return kept

    def _compile(
        self, added: Sequence[str], pins: Sequence[str], kept: Mapping[str, str] | None = None
    ) -> list[Package]:
        tools = self._tools
        # As pip does, uv stays with a version that is there if nothing needs another.
        preferred = self._preferences(self._in_conda if kept is None else kept)
        self.pylock.write_text(as_pylock(preferred), encoding="utf-8")
        kept = kept or {}
        constraints = [*tools.inputs.constraints, *pins, *map("==".join, kept.items())]
        constraints += self._steering.constraints
        backend = [f"--torch-backend={self._steering.backend}"] if self._steering.backend else []
        given = [f"--find-links {(self._scratch / 'given').as_uri()}"] if self._in_conda else []
        # The wheels that stand for conda's packages are empty, and no build can use them.
        for_builds = list(map("!=".join, self._in_conda.items()))
        tools.uv(
            *("pip", "compile", "--no-header", f"--output-file={self.pylock}"),
            f"--python={tools.local_python(self._python)}",
            *tools.target(self._python),
            *self._arguments,
            *backend,
            write_list(self._scratch / "added.in", [*given, *added]),
            f"--constraints={write_list(self._scratch / 'constraints.txt', constraints)}",
            *([f"-b={write_list(self._scratch / 'builds.txt', for_builds)}"] if for_builds else []),
            *(f"--no-emit-package={name}" for name in kept),
            *(f"--only-binary={name}" for name in self._only_binary),
        )
        return packages_in(read_text(self.pylock), self._scratch)

    def _preferences(self, from_conda: Mapping[str, str]) -> list[Package]:
        """An earlier lock is no reason to replace a package that conda now installs."""
        versions = {**_versions(self._earlier), **from_conda, **_pinned(self._pins)}
        commits = {each["name"]: each for each in self._earlier if "vcs" in each}
        named = {name: {"name": name, "version": version} for name, version in versions.items()}
        return list((named | commits).values())

    def _needing_newer_glibc(self, packages: Sequence[Package]) -> dict[str, str]:
        """An older version of such a package is a better choice than to compile it."""
        newest = replace(
            self._tools, platform=replace(self._tools.platform, glibc=GLIBC_LEVELS[-1])
        )
        return {
            each["name"]: each["version"]
            for each in packages
            if "sdist" in each
            and "wheels" not in each
            and not self._tools.inputs.values_of("--no-binary")
            and has_wheel(newest, each, self._python, self._scratch)
        }

    def _note_choices(self, packages: Sequence[Package]) -> None:
        chosen = {each["name"]: each.get("version", "source") for each in packages}
        from_conda = {name: v.removesuffix("+conda") for name, v in self._in_conda.items()}
        if replaced := _differences(from_conda, chosen, even_if_equal=True):
            message = f"pip's packages or Ray need others than conda has installed: {replaced}"
            self.notes.append((message, "To keep one of conda's, name a version that they allow."))
        pins = _pinned(self._pins)
        if moved := _differences(pins, chosen):
            message = f"Ray needs other versions than the project's lock has: {moved}"
            self.notes.append((message, "Add `ray[default]` to the project, and lock it again."))
        if older := _differences(self._only_binary, chosen):
            message = f"newer versions have no wheel for {self._tools.platform}: {older}"
            self.notes.append((message, "To have one compiled instead, name that version."))


def has_wheel(tools: Tools, package: Package, python: str, scratch: Path) -> bool:
    """Whether an index has one of that very version, for this Python on the tools' platform."""
    poetry = tools.inputs.project.poetry
    lines = [*tools.inputs.index_options, f"{package['name']}=={package['version']}"]
    lines += (f"--extra-index-url {url}" for url in (poetry.urls if poetry else ()))
    asked = write_list(scratch / "wheel.in", lines)
    options = ["--no-deps", "--only-binary=:all:", f"--python={sys.executable}"]
    try:
        tools.uv("pip", "compile", asked, *options, *tools.target(python))
    except NoSolutionError:
        return False
    return True


def _read_sources(tools: Tools, scratch: Path) -> tuple[list[str], list[str]]:
    """uv's arguments for the user's lists, and the versions in the project's own lock."""
    inputs = tools.inputs
    project = inputs.project
    extras = [f"--extra={name}" for name in project.extras]
    arguments = [*map(str, project.files), write_list(scratch / "listed.in", inputs.requirements)]
    arguments += (f"--constraints={file}" for file in indexes.pip_constraints())
    if inputs.values_of("--pre") or indexes.pip_flag("pre"):
        arguments.append("--prerelease=allow")
    pins: list[str] = []
    commits = []
    if poetry := project.poetry:
        (pyproject := scratch / "poetry/pyproject.toml").parent.mkdir()
        pyproject.write_text(poetry.as_pyproject, "utf-8")
        arguments.insert(0, str(pyproject))
        if urls := [f"--extra-index-url {url}" for url in poetry.searched]:
            arguments.append(write_list(scratch / "indexes.in", urls))
            arguments.append(f"--index-strategy={poetry.strategy}")
        pins += poetry.pins
        commits = [f"{name} @ {url}" for name, url in poetry.commits.items()]
    else:
        arguments += extras
    if project.has_uv_lock:
        options = ["--frozen", "--no-hashes", "--no-annotate", "--no-default-groups", *extras]
        tools.uv("export", *options, "--format=requirements.txt", "-o", scratch / "locked.txt")
        locked = read_text(scratch / "locked.txt")
        pins += re.findall(r"^[\w.-]+==.*", locked, re.M)
        commits = re.findall(r"^[\w.-]+ @ git\+.*", locked, re.M)
    if commits:
        arguments.append(f"--overrides={write_list(scratch / 'commits.txt', commits)}")
    return arguments, pins


def _is_old_ray(package: Package) -> bool:
    return package["name"] == "ray" and Version(package.get("version", "99")) < _OLD_RAY


def _versions(packages: Sequence[Package]) -> dict[str, str]:
    return {each["name"]: each["version"] for each in packages if "version" in each}


def _pinned(pins: Collection[str]) -> dict[str, str]:
    """A package that is there twice has a version for each platform, and is left out."""
    pairs = [(canonicalize_name(found[1]), found[2]) for found in map(_PIN.match, pins) if found]
    names = [name for name, _ in pairs]
    return {name: version for name, version in pairs if names.count(name) == 1}


def _differences(
    before: Mapping[str, str], after: Mapping[str, str], even_if_equal: bool = False
) -> str:
    return ", ".join(
        f"{name} {after[name]} in place of {version}"
        for name, version in before.items()
        if name in after and (even_if_equal or _release(after[name]) != _release(version))
    )


def _release(version: str) -> str:
    return canonicalize_version(version.partition("+")[0])


def _blaming_us(error: HostError, added: Sequence[str]) -> NoSolutionError:
    """The user's lists alone have a solution, and uv cannot tell them from our additions."""
    fix = f"sshcluster itself adds {' and '.join(_ALWAYS)}."
    if _FOR_OLD_RAY in added:
        fix += f" It also adds {_FOR_OLD_RAY}, because a Ray before {_OLD_RAY} needs that."
    output = re.sub(r"you\s+require", "the environment needs", "\n".join(error.output))
    output = re.sub(r"your(?=\s+requirements)", "the", output)
    message = f"once Ray is added, {error.message}"
    return NoSolutionError(error.check, message, f"{fix} {error.fix}", output.splitlines())
