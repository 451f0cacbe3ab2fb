"""The conda half of a lock: the Python, and the packages of a conda file."""

from collections.abc import Sequence
from dataclasses import dataclass

from sshcluster.base.errors import HostError
from sshcluster.features.environment.explain import NoSolutionError, Note
from sshcluster.features.environment.lock import Lock, Package, minor_of, python_in
from sshcluster.features.environment.tools import Tools

# Where the user names none. The newest Python is the one with the fewest wheels.
PYTHONS = ("3.12", "3.11", "3.13", "3.10", "3.14", "3.9", "3.8")
_CUDA = ("cuda-version", "cudatoolkit")


@dataclass(frozen=True)
class CondaSolution:
    packages: Sequence[Package]
    notes: Sequence[Note] = ()


def solve_keeping(tools: Tools, earlier: Lock | None) -> CondaSolution:
    usual = [*([f"python={version}"] for version in PYTHONS), []]
    if not earlier:
        return solve_afresh(tools, usual)
    python = [f"python=={earlier.python}"]
    more = [each["name"] for each in earlier.conda if each["name"] == "pip" and tools.inputs.conda]
    if tools.inputs.conda and tools.platform.cuda and not earlier.platform.cuda:
        # It may hold builds for the CPU only because no GPU was known then.
        named = {line.name for line in tools.inputs.conda}
        versions = [f"{r['name']} =={r['version']}" for r in earlier.conda if r["name"] in named]
        for_gpus = tools.solve_conda([python + versions, python, *usual], more)
        if any(each["name"] in _CUDA for each in for_gpus) and not earlier.has(*_CUDA):
            return CondaSolution(for_gpus)
    return CondaSolution(tools.solve_conda([exact_specs(earlier.conda), python, *usual], more))


def solve_afresh(tools: Tools, preferences: Sequence[Sequence[str]]) -> CondaSolution:
    """rattler finds a solution in seconds, or explains why there is none.

    A file may have several, and then conda's own solver says which one conda would install.
    """
    if not tools.inputs.conda:
        return CondaSolution(tools.solve_conda(preferences))
    try:
        # conda adds pip to each Python, and with it the setuptools that old packages count on.
        found = tools.solve_conda(preferences, ["pip"])
    except NoSolutionError:  # a small mirror may have no pip, and then conda has no solution
        return CondaSolution(tools.solve_conda(preferences))
    try:
        chosen = tools.solve_with_micromamba([f"python={minor_of(python_in(found))}", "pip"])
        return CondaSolution(tools.solve_conda([exact_specs(chosen)], ["pip"]))
    except HostError as error:
        cause = error.output[-1].strip() if error.output else error.message
        message = (
            "the versions meet the conda file, but conda might choose others, "
            f"since micromamba could not be asked: {cause}"
        )
        fix = (
            "Pin the versions that matter. Or mend that and delete the lock, to have it ask again."
        )
        return CondaSolution(found, [(message, fix)])


def exact_specs(conda: Sequence[Package]) -> list[str]:
    return [f"{each['name']} =={each['version']} {each['build']}" for each in conda]
