"""The variables that Ray is started with, and that pre-flight rehearses."""

import json

from sshcluster.model import ClusterSpec, NodeSpec

# They mark running clusters, so later releases must know them.
CLUSTER_VARIABLE = "SSHCLUSTER_CLUSTER"
HOST_VARIABLE = "SSHCLUSTER_HOST"
ENVIRONMENT_VARIABLE = "SSHCLUSTER_ENVIRONMENT"

# Defaults that the user's own environment may overrule. Ray's own resolver can hang for minutes
# on a name that is only in /etc/hosts. Open files go up to the hard limit, but not to the billion
# that some containers allow, which makes programs that close them all crawl.
DEFAULTS = """\
grep -qs '"usage_stats": *true' ~/.ray/config.json ||
    export RAY_USAGE_STATS_ENABLED=${RAY_USAGE_STATS_ENABLED:-0}
export RAY_ROTATION_MAX_BYTES=${RAY_ROTATION_MAX_BYTES:-50000000}
export RAY_ROTATION_BACKUP_COUNT=${RAY_ROTATION_BACKUP_COUNT:-3}
export GRPC_DNS_RESOLVER=${GRPC_DNS_RESOLVER:-native}
(($(ulimit -Sn) >= 1048576)) || ulimit -Sn 1048576 2>/dev/null || ulimit -Sn hard
"""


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
    }
    return {name: value for name, value in wanted.items() if value}
