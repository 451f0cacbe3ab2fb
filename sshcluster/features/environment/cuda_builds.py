"""Which builds of torch, jax and cupy run on which GPUs, by their publishers' tables. Pure."""

import math
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from packaging.version import Version

from sshcluster.features.environment.lock import Gpu, Package

# The driver that came with each CUDA. Within a major version, a newer CUDA runs on it too. Both are
# in the section "CUDA Driver" of https://docs.nvidia.com/cuda/cuda-toolkit-release-notes/
_CUDA_BY_DRIVER = {
    410: "10.0", 418: "10.1", 440: "10.2", 450: "11.0", 455: "11.1", 460: "11.2", 465: "11.3",
    470: "11.4", 495: "11.5", 510: "11.6", 515: "11.7", 520: "11.8", 525: "12.0", 530: "12.1",
    535: "12.2", 545: "12.3", 550: "12.4", 555: "12.5", 560: "12.6", 570: "12.8", 575: "12.9",
    580: "13.0", 590: "13.1",
}  # fmt: skip
# The oldest compute capability of each major version of CUDA, from "Deprecated Architectures" in
# those notes. It holds for cupy, and https://docs.jax.dev/en/latest/installation.html agrees.
_OLDEST_CARD = {10: 3.0, 11: 3.5, 12: 5.0, 13: 7.5}
# The CUDA of PyPI's torch for x86-64, from each version on, as its wheels' requirements name it.
# `scripts/bench gpu_locks` holds this against the index.
_PYPI_CUDA = {
    "1.5": "10.2", "1.13": "11.7", "2.1": "12.1", "2.5": "12.4", "2.7": "12.6", "2.8": "12.8",
    "2.11": "13.0",
}  # fmt: skip
# The capabilities that torch is compiled for, from each CUDA on. The sources are "PyTorch CUDA
# Support Matrix" in https://github.com/pytorch/pytorch/blob/main/RELEASE.md, and for releases
# before 2.9, TORCH_CUDA_ARCH_LIST in their .ci/manywheel/build_cuda.sh. Code for 8.6 runs on 8.9.
_TORCH_CARDS = {
    "0": (3.7, 7.5), "11.0": (3.7, 8.9), "11.8": (3.7, 9.0), "12.1": (5.0, 9.0),
    "12.8": (7.5, 12.9), "13.0": (7.5, math.inf),
}  # fmt: skip
_VOLTA_WITH_CUDA_12_8 = ((2, 8), (2, 9), (2, 10))  # the only releases of torch that have it
_NAMED_FOR_CUDA = re.compile(r"(?P<family>jax|cupy)-cuda(?P<major>1\d)(-plugin|x|\d)")
_SUFFIX = re.compile(r"cu(\d+)(\d)")


@dataclass(frozen=True)
class CudaBuild:
    family: str  # torch, jax or cupy
    name: str
    version: Version
    cuda: Version
    oldest_card: float
    newest_card: float = math.inf

    def __str__(self) -> str:
        return f"{self.name} {self.version}"

    def obstacle(self, gpus: Sequence[Gpu]) -> str:
        """Why it does not run on one of these, or nothing."""
        needed = Version(str(self.cuda.major)) if self.cuda.major > 10 else self.cuda
        for gpu in gpus:
            if Version(gpu.cuda) < needed:
                has = f"driver {gpu.driver}" if gpu.driver else f"CUDA {gpu.cuda}"
                return f"needs {_driver_for(needed)}, and {gpu.host} has {has}"
            if gpu.capability and not self.oldest_card <= gpu.capability <= self.newest_card:
                return f"has no code for the {gpu.model} in {gpu.host}"
        return ""

    def is_too_old_for(self, gpus: Sequence[Gpu]) -> bool:
        return any((gpu.capability or 0) > self.newest_card for gpu in gpus)


def cuda_of(driver: int) -> str:
    supported = [cuda for oldest, cuda in _CUDA_BY_DRIVER.items() if oldest <= driver]
    return supported[-1] if supported else ""


def newest_cuda_for(gpus: Sequence[Gpu]) -> str:
    """The newest CUDA that every driver and every card supports."""
    limits = [gpu.cuda for gpu in gpus]
    for major, oldest in _OLDEST_CARD.items():
        if any(gpu.capability and gpu.capability < oldest for gpu in gpus):
            limits.append(f"{major - 1}.9")
    return min(limits, key=Version, default="")


def cuda_builds(packages: Sequence[Package]) -> Iterator[CudaBuild]:
    versions = {each["name"]: Version(each["version"]) for each in packages if "version" in each}
    for name, version in versions.items():
        if named := _NAMED_FOR_CUDA.fullmatch(name):
            major = int(named["major"])
            oldest = _OLDEST_CARD[min(major, max(_OLDEST_CARD))]
            yield CudaBuild(named["family"], name, version, Version(str(major)), oldest)
        elif name == "torch" and (cuda := _cuda_of_torch(version, versions)):
            yield torch_build(version, cuda)


def torch_build(version: Version, cuda: Version) -> CudaBuild:
    oldest, newest = [cards for since, cards in _TORCH_CARDS.items() if Version(since) <= cuda][-1]
    if cuda.major == 12 and version.release[:2] in _VOLTA_WITH_CUDA_12_8:
        oldest = min(oldest, 7.0)
    return CudaBuild("torch", "torch", version, cuda, oldest, newest)


def cuda_in(suffix: str) -> Version | None:
    """Of one such as cu126."""
    found = _SUFFIX.match(suffix)
    return Version(f"{found[1]}.{found[2]}") if found else None


def what_would_run(build: CudaBuild, gpus: Sequence[Gpu]) -> str:
    if build.family != "torch":
        major = Version(newest_cuda_for(gpus)).major
        return f"jax[cuda{major}]" if build.family == "jax" else f"cupy-cuda{major}x"
    firsts = list(_PYPI_CUDA)
    running = [
        number
        for number, (first, cuda) in enumerate(_PYPI_CUDA.items())
        if not torch_build(Version(first), Version(cuda)).obstacle(gpus)
    ]
    if not running:
        return ""
    below = "".join(f",<{first}" for first in firsts[running[-1] + 1 :][:1])
    return f"torch>={firsts[running[0]]}{below}"


def _cuda_of_torch(version: Version, locked: dict[str, Version]) -> Version | None:
    """None for a build for the CPU, or for another maker's GPUs."""
    if version.local:
        return cuda_in(version.local)
    known = [Version(cuda) for first, cuda in _PYPI_CUDA.items() if Version(first) <= version]
    if not known:
        return None
    if known[-1].major == 10:  # these wheels hold their own CUDA
        return known[-1]
    if known[-1].major >= 13:
        return locked.get("nvidia-cuda-runtime")
    return known[-1] if f"nvidia-cuda-runtime-cu{known[-1].major}" in locked else None


def _driver_for(cuda: Version) -> str:
    drivers = (driver for driver, its in _CUDA_BY_DRIVER.items() if Version(its) >= cuda)
    return next((f"driver {each} or later" for each in drivers), f"a driver for CUDA {cuda}")
