"""Inputs -> a lock. What an earlier lock has pinned stays as it is, where it can."""

import contextlib
import re
import sys
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace

from sshcluster.base.errors import HostError
from sshcluster.features.environment.cache import scratch_folder
from sshcluster.features.environment.explain import NEEDS_TORCH, BuildError, Note
from sshcluster.features.environment.lock import (
    Lock,
    Package,
    local_source,
    make_lock,
    minor_of,
    python_in,
)
from sshcluster.features.environment.resolve_conda import (
    PYTHONS,
    CondaSolution,
    exact_specs,
    solve_afresh,
    solve_keeping,
)
from sshcluster.features.environment.resolve_pip import PipResolver, has_wheel
from sshcluster.features.environment.sources import examine_sources
from sshcluster.features.environment.tools import Tools, write_list

_NAMES_A_MINOR = re.compile(r"python[= ]3\.[\d.*]+")


@dataclass(frozen=True)
class Resolution:
    lock: Lock
    notes: Sequence[Note]
    compiled: Sequence[Package]


def resolve(tools: Tools, earlier: Lock | None, unpinned: Collection[str] = ()) -> Resolution:
    _check_local_versions(tools)
    conda = solve_keeping(tools, earlier)
    kept = [each for each in earlier.packages if each["name"] not in unpinned] if earlier else []
    first = minor_of(python_in(conda.packages))
    try:
        found = _resolve_for(tools, conda, kept)
    except HostError as error:
        return _after_failure(tools, first, kept, error)
    # Where the earlier lock had it compiled too, the Python has been chosen before.
    if new := [each for each in found.compiled if "sdist" in each and each not in kept]:
        return _with_more_wheels(tools, first, kept, new, len(found.compiled)) or found
    return found


def _check_local_versions(tools: Tools) -> None:
    """Such a version as 2.1.2+cu118 needs its own index. Conda's downloads would come first."""
    inputs = tools.inputs
    pins = [line for line in inputs.requirements if re.match(r"[\w.-]+==[\w.]+\+[\w.]+$", line)]
    if pins and inputs.conda:
        with scratch_folder() as scratch:
            asked = write_list(scratch / "pins.in", [*inputs.index_options, *pins])
            try:
                tools.uv("pip", "compile", "--no-deps", f"--python={sys.executable}", asked)
            except HostError as error:
                if error.check != "platform":  # that is about this machine
                    raise


def _other_pythons(tools: Tools, first: str) -> list[str]:
    is_chosen = _NAMES_A_MINOR.fullmatch(tools.inputs.python)
    return [] if is_chosen else [each for each in PYTHONS if each != first]


def _solutions(tools: Tools, pythons: Sequence[str]) -> Iterator[CondaSolution]:
    for python in pythons:
        try:
            yield solve_afresh(tools, [[f"python={python}"]])
        except HostError:  # the user's files rule it out
            continue


def _depends_on_python(error: HostError) -> bool:
    is_about_torch = NEEDS_TORCH in "\n".join(error.output)
    return error.check == "platform" or (isinstance(error, BuildError) and not is_about_torch)


def _after_failure(
    tools: Tools, first: str, kept: Sequence[Package], error: HostError
) -> Resolution:
    """A pinned package may be too old for the first Python, or too new."""
    if not _depends_on_python(error):
        raise error
    errors = [error]
    for conda in _solutions(tools, _other_pythons(tools, first)):
        try:
            return _on_another_python(_resolve_for(tools, conda, kept), first, error.message)
        except HostError as other:
            errors.append(other)
    # An error that no Python would cure is the one to mend. A lack of wheels says the least.
    raise min(errors, key=lambda each: (_depends_on_python(each), each.check == "platform"))


def _with_more_wheels(
    tools: Tools, first: str, kept: Sequence[Package], lacking: Sequence[Package], compiled: int
) -> Resolution | None:
    with scratch_folder() as scratch:
        pythons = [
            python
            for python in _other_pythons(tools, first)[:4]  # an older one would hold Ray back
            if any(has_wheel(tools, each, python, scratch) for each in lacking)
        ]
    for conda in _solutions(tools, pythons):
        with contextlib.suppress(HostError):
            found = _resolve_for(tools, conda, kept)
            if len(found.compiled) < compiled:
                names = ", ".join(each["name"] for each in lacking)
                return _on_another_python(found, first, f"there is no wheel of {names}")
    return None


def _on_another_python(found: Resolution, first: str, cause: str) -> Resolution:
    message = f"Python {minor_of(found.lock.python)} is taken, since with {first} {cause}"
    note = (message, "Set provider.sshcluster.environment.python to choose it yourself.")
    return replace(found, notes=[note, *found.notes])


def _resolve_for(tools: Tools, solution: CondaSolution, kept: Sequence[Package]) -> Resolution:
    inputs = tools.inputs
    conda = solution.packages
    with scratch_folder() as scratch:
        resolver = PipResolver(tools, conda, kept, scratch)
        packages = resolver.resolve()
        _check_hashes(packages, inputs.hashes)
        if poetry := inputs.project.poetry:
            _check_against_poetrys_lock(packages, poetry.pins, poetry.hashes)
        sources = examine_sources(tools, conda, packages)
        compiled = [source.package for source in sources if source.is_compiled]
        notes = resolver.notes
        if _lacks_mpi(compiled, conda):
            conda = tools.solve_specs([*exact_specs(conda), "mpich"], [[]])
            message = "mpi4py is compiled against conda-forge's MPICH, which is added"
            notes.append((message, "For another MPI, name it in a `conda:` file."))
        if inputs.project.has_extension and inputs.folder.resolve() not in map(
            local_source, packages
        ):
            message = "the project has compiled code, which `project:` alone does not build"
            fix = "Add the project's folder to `packages` too, as in `packages: [.]`."
            notes.append((message, fix))
        lock = make_lock(resolver.pylock, inputs.cluster_folder, inputs, tools.platform, conda)
    return Resolution(lock, [*notes, *solution.notes], compiled)


def _lacks_mpi(compiled: Sequence[Package], conda: Sequence[Package]) -> bool:
    """Each of conda's MPIs depends on the package `mpi`."""
    has_mpi = any(each["name"] == "mpi" for each in conda)
    return not has_mpi and any(each["name"] == "mpi4py" for each in compiled)


def _check_hashes(packages: Sequence[Package], allowed: Mapping[str, Collection[str]]) -> None:
    for package in (each for each in packages if each["name"] in allowed):
        for file in package.get("wheels") or filter(None, [package.get("sdist")]):
            if (found := file.get("hashes", {}).get("sha256")) not in allowed[package["name"]]:
                message = f"{package['name']} has a file whose hash the requirements do not allow"
                fix = "Find out why it differs. If the file is right, add its hash."
                raise HostError("packages", message, fix, [f"{file.get('url')} sha256:{found}"])


def _check_against_poetrys_lock(
    packages: Sequence[Package], pins: Collection[str], locked: Mapping[str, Collection[str]]
) -> None:
    """One file in common is enough, since an index may gain wheels for a version."""
    pins = {pin.partition(" ;")[0] for pin in pins}
    for package in packages:
        version = package.get("version", "")
        if {f"{package['name']}=={v}" for v in (version, version.split("+")[0])}.isdisjoint(pins):
            continue
        files = [*package.get("wheels", ()), package.get("sdist", {})]
        found = {file.get("hashes", {}).get("sha256") for file in files} - {None}
        if found and (known := locked.get(package["name"])) and found.isdisjoint(known):
            message = f"{package['name']} {version} is not the one in poetry.lock"
            fix = "Find out why its hashes differ. If these files are right, run `poetry lock`."
            raise HostError("packages", message, fix, [f["url"] for f in files if "url" in f])
