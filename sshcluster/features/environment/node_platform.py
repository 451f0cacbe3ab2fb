"""What the nodes can run, as far as it decides between the builds of a package."""

import os
import re
from collections.abc import Sequence

from sshcluster.base.errors import HostError
from sshcluster.base.model import EnvironmentSpec
from sshcluster.cluster.engine.node import Node
from sshcluster.cluster.engine.parallel import on_each
from sshcluster.features.environment.lock import Platform
from sshcluster.features.environment.tools import GLIBC_LEVELS

_SETTING = "provider.sshcluster.environment.cuda"
# A queue's nodes cannot be asked before their job starts.
_QUEUES_CPU_LEVEL = 2
_QUEUES_CUDA = "12.0"
# The driver that came with each CUDA, from the table "CUDA Toolkit and Corresponding Driver
# Versions" at https://docs.nvidia.com/cuda/cuda-toolkit-release-notes/
_CUDA_BY_DRIVER = {
    410: "10.0", 418: "10.1", 440: "10.2", 450: "11.0", 455: "11.1", 460: "11.2", 465: "11.3",
    470: "11.4", 495: "11.5", 510: "11.6", 515: "11.7", 520: "11.8", 525: "12.0", 530: "12.1",
    535: "12.2", 545: "12.3", 550: "12.4", 555: "12.5", 560: "12.6", 570: "12.8", 575: "12.9",
    580: "13.0", 590: "13.1",
}  # fmt: skip
_ASK_DRIVER = """command -v nvidia-smi >/dev/null || exit 0
timeout -k 1 10 nvidia-smi --query-gpu=driver_version --format=csv,noheader"""
_NO_CARD = 6  # nvidia-smi's exit code where it finds no device


def platform_of(nodes: Sequence[Node]) -> Platform:
    oldest = min(node.facts.glibc for node in nodes)
    cpu_levels = [node.facts.cpu_level for node in nodes]
    cpu_levels += [_QUEUES_CPU_LEVEL] if nodes[0].cluster.pool else []
    glibc = max(level for level in GLIBC_LEVELS if level <= oldest)
    return Platform(nodes[0].facts.cpu, glibc, min(cpu_levels))


def ask_cuda(spec: EnvironmentSpec, nodes: Sequence[Node]) -> str:
    """The newest CUDA that every driver supports."""
    if (stated := spec.cuda or os.environ.get("CONDA_OVERRIDE_CUDA")) is not None:
        if not re.fullmatch(r"(\d+(\.\d+)*)?", stated):
            message = f"CONDA_OVERRIDE_CUDA is {stated!r}, which is not a version"
            raise HostError("packages", message, "Set it to one such as 12.4, or unset it.")
        return stated
    pool = nodes[0].cluster.pool
    if pool and pool.gpus:
        message = (
            f"the queue's drivers cannot be asked, so they are taken to run CUDA {_QUEUES_CUDA}"
        )
        fix = f"Set {_SETTING} to the version that nvidia-smi shows in a job."
        nodes[0].warn("gpus", message, fix)
        return _QUEUES_CUDA
    drivers = on_each(nodes, "environment", _ask_driver, optional=nodes).values()
    return cuda_of(min(filter(None, drivers), default=0))


def cuda_of(driver: int) -> str:
    supported = [cuda for oldest, cuda in _CUDA_BY_DRIVER.items() if oldest <= driver]
    return supported[-1] if supported else ""


def _ask_driver(node: Node) -> int | None:
    result = node.host.ask(_ASK_DRIVER)
    if result.status not in (0, _NO_CARD):
        message = "nvidia-smi fails or hangs, so the packages are not chosen for its GPUs"
        raise HostError("gpus", message, f"Mend its driver, or set {_SETTING}.", result.lines[:2])
    found = re.search(r"^(\d+)\.\d+", "\n".join(result.lines), re.M)
    return int(found[1]) if found else None
