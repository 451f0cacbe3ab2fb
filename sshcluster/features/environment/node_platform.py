"""What the nodes can run, as far as it decides between the builds of a package."""

import os
import re
from collections.abc import Sequence

from sshcluster.base.errors import HostError
from sshcluster.base.model import EnvironmentSpec
from sshcluster.cluster.engine.node import Node
from sshcluster.cluster.engine.parallel import on_each
from sshcluster.cluster.facts.host import is_loopback
from sshcluster.features.environment.cuda_builds import cuda_of
from sshcluster.features.environment.lock import Gpu, Platform
from sshcluster.features.environment.tools import GLIBC_LEVELS
from sshcluster.features.gpus.cards import DriverError, given_to_ray, read_cards

_SETTING = "provider.sshcluster.environment.cuda"
# A queue's nodes cannot be asked before their job starts.
_QUEUES_CPU_LEVEL = 2
_QUEUES_CUDA = "12.0"


def platform_of(nodes: Sequence[Node]) -> Platform:
    oldest = min(node.facts.glibc for node in nodes)
    cpu_levels = [node.facts.cpu_level for node in nodes]
    cpu_levels += [_QUEUES_CPU_LEVEL] if nodes[0].cluster.pool else []
    glibc = max(level for level in GLIBC_LEVELS if level <= oldest)
    return Platform(nodes[0].facts.cpu, glibc, min(cpu_levels))


def ask_gpus(spec: EnvironmentSpec, nodes: Sequence[Node]) -> tuple[Gpu, ...] | None:
    """The cards that Ray may get. None if none was found, but there may be some."""
    if (stated := spec.cuda or os.environ.get("CONDA_OVERRIDE_CUDA")) is not None:
        if not re.fullmatch(r"(\d+(\.\d+)*)?", stated):
            message = f"CONDA_OVERRIDE_CUDA is {stated!r}, which is not a version"
            raise HostError("packages", message, "Set it to one such as 12.4, or unset it.")
        return (Gpu("the cluster", stated),) if stated else None
    cluster = nodes[0].cluster
    answers = on_each(nodes, "environment", _ask, optional=nodes)
    gpus = tuple(gpu for found in answers.values() for gpu in found)
    if cluster.pool and cluster.pool.gpus:
        message = (
            f"the queue's drivers cannot be asked, so they are taken to run CUDA {_QUEUES_CUDA}"
        )
        fix = f"Set {_SETTING} to the version that nvidia-smi shows in a job."
        nodes[0].warn("gpus", message, fix)
        return (*gpus, Gpu("the queue", _QUEUES_CUDA, is_guess=True))
    # A scheduler's next job may be granted GPUs, and its login node may make the lock for it.
    is_login_node = len(cluster.nodes) == 1 and is_loopback(cluster.head.login.host)
    is_for_jobs = cluster.pool or cluster.head.shares_host or is_login_node
    return gpus or (None if is_for_jobs or len(answers) < len(cluster.nodes) else ())


def _ask(node: Node) -> list[Gpu]:
    count = node.spec.resources.get("GPU")
    try:
        cards = [] if count == 0 else read_cards(node.host)
    except DriverError as error:
        message = f"{error.message}, so the packages are not chosen for its GPUs"
        raise HostError("gpus", message, f"Mend its driver, or set {_SETTING}.") from error
    return [
        Gpu(node.name, cuda_of(card.driver) or "9.0", card.driver, card.model, card.capability)
        for card in given_to_ray(cards, node.spec.env, count)
    ]
