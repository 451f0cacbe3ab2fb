"""Start, prove and stop a Ray cluster over SSH. Only the names in `__all__` are public."""

from typing import TYPE_CHECKING, Any

from sshcluster.base.errors import ClusterError, ConfigError
from sshcluster.base.model import ExecResult, Finding, NodeReport, Outcome, Report, State

if TYPE_CHECKING:
    from sshcluster.api import Cluster, Job, load

__all__ = [
    "Cluster",
    "ClusterError",
    "ConfigError",
    "ExecResult",
    "Finding",
    "Job",
    "NodeReport",
    "Outcome",
    "Report",
    "State",
    "load",
]


def __getattr__(name: str) -> Any:
    """The SSH libraries load on first use, which keeps `sshcluster --help` quick."""
    if name not in __all__:
        raise AttributeError(f"module 'sshcluster' has no attribute {name!r}")
    from sshcluster import api

    return getattr(api, name)
