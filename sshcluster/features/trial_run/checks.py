"""What the results of `sshcluster test` mean."""

import statistics
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from sshcluster.base.model import Finding

SLOW = 0.5  # of the usual link's bandwidth

_RANDOM_PORTS = (
    "torch picks its own ports, which `ports` does not pin: allow all TCP between the nodes."
)
_FAILURES = {
    "start": ("a worker process does not start", "`sshcluster logs --hosts HOST` may say why."),
    "link": ("an object from {giver} does not arrive", "Check the firewalls and MTUs of the two."),
    "checkpoint": (
        "a checkpoint that it writes cannot be read on the head",
        "Set `storage: ~/ray_results` under provider.sshcluster, and run `sshcluster up`. "
        "If your scripts write to S3 or its like, pass --waive storage.",
    ),
    "torch": ("torch does not load", "Install it again, at a version that fits this Python."),
    "gpu": (
        "a sum on its GPU fails",
        "Install a torch for a CUDA version that the driver supports; `nvidia-smi` shows it.",
    ),
    "gloo": ("the all-reduce with Gloo fails", _RANDOM_PORTS),
    "nccl": (
        "the all-reduce with NCCL fails",
        f"{_RANDOM_PORTS} NCCL_DEBUG=INFO under the hosts' `env` puts more in their logs.",
    ),
}


@dataclass(frozen=True)
class LinkSpeed:
    source: str
    target: str
    bytes_per_second: float
    latency: float  # of a call there and back, in seconds


def failure(test: str, host: str, said: str, giver: str, has_storage: bool) -> Finding:
    message, fix = _FAILURES[test]
    if test == "gloo" and ("[127.0." in said or "Unable to find" in said):
        fix = "GLOO_SOCKET_IFNAME has to name the cluster's interface. Unset yours, and run `up`."
    if test == "nccl" and "Duplicate GPU detected" in said:
        fix = "Two ranks are on one card. See that `gpus` or --num-gpus is the number of its cards."
    if test == "checkpoint" and has_storage:
        fix = "It needs `ray[tune]` and `pyarrow>=21`, and room on the storage's disk."
    check = "storage" if test == "checkpoint" else test
    lines = tuple(said.strip().splitlines()[:6])
    return Finding(check, "error", (host,), message.format(giver=giver), fix, "test", lines)


def slow_links(links: Sequence[LinkSpeed]) -> Iterator[Finding]:
    """One slow host drags half of a small cluster's links down, so the median will not do."""
    rates = [link.bytes_per_second for link in links]
    usual = statistics.quantiles(rates, n=4, method="inclusive")[2] if len(rates) > 1 else 0
    slow = [link for link in links if link.bytes_per_second < SLOW * usual]
    if not slow:
        return
    common = set.intersection(*({link.source, link.target} for link in slow))
    fix = "Check the cable, and the speed that `ethtool` shows. Or the host may be busy."
    for group in [slow] if len(common) == 1 else ([link] for link in slow):
        ends = sorted(common) if len(common) == 1 else [group[0].source, group[0].target]
        what = (
            "its links carry" if len(ends) == 1 else "the link from the first to the second carries"
        )
        least = min(link.bytes_per_second for link in group)
        message = f"{what} {least / 1e6:.0f} MB/s, where others carry {usual / 1e6:.0f} MB/s"
        yield Finding("slow-link", "warning", tuple(ends), message, fix, "test")
