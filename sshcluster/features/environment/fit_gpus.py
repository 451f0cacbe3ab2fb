"""Where the user's lists leave a choice, this takes the newest torch that runs on all the cards."""

import contextlib
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from packaging.version import Version

from sshcluster.base.errors import HostError
from sshcluster.features.environment import indexes
from sshcluster.features.environment.cuda_builds import (
    CudaBuild,
    cuda_builds,
    cuda_in,
    torch_build,
    what_would_run,
)
from sshcluster.features.environment.explain import NoSolutionError, Note, naming
from sshcluster.features.environment.lock import Gpu, Lock, Package
from sshcluster.features.environment.tools import Tools

# uv's names for parts of PyTorch's own index. Those that have had the later releases come first.
_BACKENDS = ("cu130", "cu126", "cu128", "cu118")
_WITH_MOST_CARDS = Version("2.10")
_MOST_TRIES = 30


@dataclass(frozen=True)
class Steering:
    """What is added to the user's lists, for the sake of the GPUs."""

    backend: str = ""
    constraints: tuple[str, ...] = ()


Solve = Callable[[Steering], Sequence[Package]]


def depends_on_gpus(packages: Sequence[Package]) -> bool:
    return bool(_torch_in(packages) or any(cuda_builds(packages)))


def suits(lock: Lock, gpus: Sequence[Gpu] | None) -> bool:
    """A build for the CPU is kept only if the GPUs were known when it was chosen."""
    is_for_cpus = _torch_in(lock.packages).endswith("+cpu") and not lock.platform.cuda
    return not gpus or not (is_for_cpus or _misfit(lock.packages, _known(gpus)))


def steer(
    tools: Tools, solve: Solve, chosen: Sequence[Package], earlier: Sequence[Package]
) -> tuple[Steering, list[Note]]:
    """`chosen` is what the lists give by themselves."""
    gpus = tools.platform.gpus
    if gpus and (misfit := _misfit(chosen, gpus)):
        return _for_gpus(tools, solve, chosen, misfit, gpus)
    has_cuda = any(build.family == "torch" for build in cuda_builds(chosen))
    if gpus == () and has_cuda and not any(cuda_builds(earlier)):
        return _for_cpus(tools, solve, _torch_in(chosen))
    return Steering(), []


def _for_cpus(tools: Tools, solve: Solve, version: str) -> tuple[Steering, list[Note]]:
    if "+" in version:  # the user has chosen its index
        return Steering(), []
    steering = Steering("cpu", (f"torch=={version}",))
    if _may_use_pytorchs_index(tools):
        with contextlib.suppress(HostError):
            solve(steering)
            message = "no host has a GPU, so torch's build for the CPU is taken, from its own index"
            return steering, [(message, "For the other, set provider.sshcluster.environment.cuda.")]
    message = "no host has a GPU, but the indexes have only the torch with gigabytes of CUDA"
    return Steering(), [(message, "Add an index such as https://download.pytorch.org/whl/cpu.")]


def _for_gpus(
    tools: Tools, solve: Solve, chosen: Sequence[Package], misfit: CudaBuild, gpus: Sequence[Gpu]
) -> tuple[Steering, list[Note]]:
    families = {build.family for build in cuda_builds(chosen)}
    backends = _backends_for(gpus) if misfit.family == "torch" else []
    check = "gpus"
    is_reachable = _may_use_pytorchs_index(tools)
    for backend in [*backends, ""]:
        try:
            if (is_reachable or not backend) and (found := _newest(solve, backend, gpus, families)):
                steering, packages = found
                return steering, [_why_not(misfit, gpus, packages)]
        except HostError as error:
            if not (backend or isinstance(error, NoSolutionError)):
                raise
            is_reachable &= error.check != "index"
            if not backend and error.check == "platform":
                check = error.check  # so that another Python is tried
    if certain := _misfit(chosen, _known(gpus)):
        raise _refusal(check, tools, certain, _known(gpus))
    return Steering(), []


def _newest(
    solve: Solve, backend: str, gpus: Sequence[Gpu], families: set[str]
) -> tuple[Steering, Sequence[Package]] | None:
    steering = Steering(backend)
    for _ in range(_MOST_TRIES):
        packages = solve(steering)
        if not families <= {build.family for build in cuda_builds(packages)}:
            return None  # uv has gone back to a release that uses no GPU
        if not (misfit := _misfit(packages, gpus)):
            return steering, packages
        steering = Steering(backend, (*steering.constraints, _ruling_out(misfit, gpus)))
    return None


def _ruling_out(build: CudaBuild, gpus: Sequence[Gpu]) -> str:
    version = build.version
    if build.family != "torch":  # its name says which CUDA it is for
        return f"{build.name}<0"
    if version.local:  # the index may have another build of this version
        return f"torch!={version}"
    if build.is_too_old_for(gpus):
        return f"torch>={version.major}.{version.minor + 1}"
    return f"torch<{version.major}.{version.minor}"


def _backends_for(gpus: Sequence[Gpu]) -> list[str]:
    return [
        name
        for name in _BACKENDS
        if (cuda := cuda_in(name)) and not torch_build(_WITH_MOST_CARDS, cuda).obstacle(gpus)
    ]


def _may_use_pytorchs_index(tools: Tools) -> bool:
    """Not if the user has said where packages come from, or which files they must be."""
    inputs = tools.inputs
    has_own = inputs.index_options or indexes.has_own_settings(inputs.folder)
    return not (has_own or inputs.hashes or inputs.project.poetry)


def _misfit(packages: Sequence[Package], gpus: Sequence[Gpu]) -> CudaBuild | None:
    builds = sorted(cuda_builds(packages), key=lambda build: build.family != "torch")
    return next((build for build in builds if build.obstacle(gpus)), None)


def _known(gpus: Sequence[Gpu]) -> list[Gpu]:
    return [gpu for gpu in gpus if not gpu.is_guess]


def _torch_in(packages: Sequence[Package]) -> str:
    return next((each.get("version", "") for each in packages if each["name"] == "torch"), "")


def _why_not(misfit: CudaBuild, gpus: Sequence[Gpu], packages: Sequence[Package]) -> Note:
    taken = next(build for build in cuda_builds(packages) if build.family == misfit.family)
    message = f"{taken} is taken, since {misfit} {misfit.obstacle(gpus)}"
    return message, "Once the hosts have changed, `sshcluster up --upgrade` chooses anew."


def _refusal(check: str, tools: Tools, misfit: CudaBuild, gpus: Sequence[Gpu]) -> HostError:
    lines = naming(f"{misfit.family} {misfit.name}", tools.written)
    message = f"{misfit} {misfit.obstacle(gpus)}, and the lists allow none that runs{lines}"
    other = what_would_run(misfit, gpus)
    fix = f"`{other}` would run on all the cards." if other else "No release runs on all the cards."
    fix += " To leave a host's cards out, give it `gpus: 0` under provider.sshcluster.hosts."
    return HostError(check, message, fix)
