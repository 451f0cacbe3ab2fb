"""The variables that Ray is started with, and that pre-flight rehearses."""

import json
from urllib.parse import quote

from sshcluster.base.model import ClusterSpec, NodeSpec

# These variables mark running clusters, so later releases must know them.
CLUSTER_VARIABLE = "SSHCLUSTER_CLUSTER"
HOST_VARIABLE = "SSHCLUSTER_HOST"
OVERRIDES_VARIABLE = "SSHCLUSTER_OVERRIDES"


def ray_variables(spec: ClusterSpec, node: NodeSpec, head_address: str | None) -> dict[str, str]:
    if head_address and ":" in head_address:
        head_address = f"[{head_address}]"
    wanted = {
        CLUSTER_VARIABLE: spec.identity,
        HOST_VARIABLE: node.name,
        "SPT_NOENV": "1",  # or a process that sets its title would overwrite those two
        "RAY_HEAD_IP": head_address,
        "RAY_AUTH_MODE": spec.auth_mode,
        # Unlike flags, these merge with the user's own, and get through a wrapper script.
        "RAY_OVERRIDE_RESOURCES": json.dumps(node.resources) if node.resources else None,
        "RAY_OVERRIDE_LABELS": json.dumps(node.labels) if node.labels else None,
        OVERRIDES_VARIABLE: " ".join(overridden_names(node)),
    }
    return {name: value for name, value in wanted.items() if value}


def overridden_names(node: NodeSpec) -> list[str]:
    """The resources and labels that the file sets on this node, as words with no blank."""
    resources = [f"resources.{quote(name)}" for name in node.resources]
    return resources + [f"labels.{quote(name)}" for name in node.labels]
