"""Does a running node offer what the file's `hosts` asks of it? Ray reads that only at a start."""

import math
from collections.abc import Iterator, Mapping

from sshcluster.base.model import Finding, NodeSpec
from sshcluster.cluster.facts.prover import RayNode
from sshcluster.config.ray_variables import OVERRIDES_VARIABLE, overridden_names

_PRECISION = 1e-4  # Ray rounds amounts to this


def check_applied(
    node: NodeSpec, listed: RayNode, started_with: Mapping[str, str]
) -> Iterator[Finding]:
    """`started_with` has its raylet's variables."""
    differences = list(_differences(node, listed, started_with))
    if not differences:
        return
    message = f"its Ray runs without the file's settings: {'; '.join(differences)}"
    if node.role == "head" or node.shares_host:
        fix = "`sshcluster up` restarts the cluster with them."
    else:
        fix = "`sshcluster restart HOST` restarts that worker with them."
    yield Finding("settings-not-applied", "error", (node.name,), message, fix, "prove")


def _differences(node: NodeSpec, listed: RayNode, started_with: Mapping[str, str]) -> Iterator[str]:
    for name, wanted in node.resources.items():
        offered = listed.resources.get(name, 0)  # Ray does not list an amount of 0
        if not math.isclose(offered, wanted, abs_tol=_PRECISION):
            yield f"{name} is {offered:.15g}, not {wanted:.15g}"
    for name, value in node.labels.items():
        if name not in listed.labels:
            yield f"it lacks the label {name}"
        elif listed.labels[name] != value:
            yield f"the label {name} is {listed.labels[name]!r}, not {value!r}"
    # Ray's list cannot tell what an earlier file set from what the start commands set.
    earlier = started_with.get(OVERRIDES_VARIABLE, "").split()
    for name in sorted(set(earlier) - set(overridden_names(node))):
        yield f"{name} is still set"
