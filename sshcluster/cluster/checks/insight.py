"""What a running cluster's figures mean."""

from collections.abc import Iterator, Sequence

from sshcluster.base.amounts import size
from sshcluster.base.model import Finding, NodeReport, Usage

MOSTLY = 0.75
HARDLY = 0.25
NEARLY_FULL = 0.8


def conclusions(
    nodes: Sequence[NodeReport], drivers: Sequence[tuple[str, str, float]]
) -> Iterator[Finding]:
    """`drivers` has each running driver's host, description and load."""
    measured = [(node, node.usage) for node in nodes if node.usage]
    total = sum(node.cpus or 0 for node, _ in measured)
    reserved = sum(usage.cpus_reserved or 0 for _, usage in measured)
    used = sum(usage.cpus_used for _, usage in measured)
    host, job, load = max(drivers, key=lambda driver: driver[2], default=("", "", 0.0))
    if reserved and reserved >= MOSTLY * total and used < HARDLY * reserved and load >= MOSTLY:
        message = (
            f"CPUs are reserved but idle ({reserved:g} of {total:g} reserved, {used:.1f} in use) "
            f"while the driver is at {load:.0%}: {job}"
        )
        fix = "The driver is the bottleneck. Profile it (py-spy top), and move its work into tasks."
        yield Finding("driver-bound", "warning", (host,), message, fix)
    for node, usage in measured:
        for check, message, fix in _shortages(usage):
            yield Finding(check, "warning", (node.name,), message, fix)


def _shortages(usage: Usage) -> Iterator[tuple[str, str, str]]:
    for name, (count, limit) in usage.open_files.items():
        if count >= NEARLY_FULL * limit:
            message = f"the {name} is at {count / limit:.0%} of its open files ({count} of {limit})"
            yield "open-files", message, "Raise the hard limit, then restart this node."
    if (share := usage.memory_used / max(1, usage.memory_total)) >= 0.9:
        message = f"memory is {share:.0%} full, and Ray kills tasks at 95%"
        yield "memory", message, "Run fewer tasks at once, or have them ask for memory."
    if usage.store_total and (usage.store_used or 0) >= NEARLY_FULL * usage.store_total:
        message = "its object store is nearly full, so objects spill to disk"
        yield "object-store", message, "Hold fewer references."
    if usage.temp_free < 1e9:
        message = f"its temp dir has {size(usage.temp_free)} free"
        yield "disk-space", message, "Run `sshcluster clean --budget 0`."
