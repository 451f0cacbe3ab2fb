"""The table of nodes, and lists of hosts."""

from collections.abc import Iterable, Sequence
from typing import TypeVar

import click

from sshcluster.base.model import CardReport, NodeReport, Outcome, Report, State, Usage
from sshcluster.config.hosts import host_list

T = TypeVar("T")

MANY_HOSTS = 24
_COLOURS = {
    State.JOINED: "green",
    State.READY: "green",
    State.FAILED: "red",
    State.UNKNOWN: "yellow",
}
_LEGEND = (
    "CPUS and GPUS: in use / reserved / there. FILES: the daemon that is nearest to its limit."
)


def group_hosts(pairs: Iterable[tuple[str, T]]) -> list[tuple[list[str], T]]:
    """The hosts that have the same value, with that value. It need not be hashable."""
    groups: dict[str, tuple[list[str], T]] = {}
    for host, value in pairs:
        groups.setdefault(repr(value), ([], value))[0].append(host)
    return list(groups.values())


def node_table(report: Report) -> str:
    """A column that would be empty is left out."""
    detailed = any(node.usage for node in report.nodes)
    rows = []
    for node in report.nodes:
        row = {"HOST": node.name, "ROLE": node.role, "STATE": node.state.value}
        row["LAST STEP"] = node.step if report.outcome is Outcome.INTERRUPTED else ""
        row["TIME LEFT"] = "" if node.seconds_left is None else duration(node.seconds_left)
        rows.append(row | (_usage_cells(node, node.usage) if detailed else _cells(node)))
    rows = rows if detailed or len(rows) <= MANY_HOSTS else _folded(rows)
    names = list(dict.fromkeys(name for row in rows for name in row))
    names = [name for name in names if any(row.get(name) for row in rows)]
    widths = {name: max(len(name), *(len(row.get(name, "")) for row in rows)) for name in names}
    lines = [click.style("  ".join(name.ljust(widths[name]) for name in names).rstrip(), bold=True)]
    for row in rows:
        cells = {name: (row.get(name) or "-").ljust(widths[name]) for name in names}
        cells["STATE"] = click.style(cells["STATE"], fg=_COLOURS.get(State(row["STATE"])))
        lines.append("  ".join(cells.values()).rstrip())
    return "\n".join([*lines, _LEGEND] if detailed else lines)


def card_table(nodes: Iterable[NodeReport]) -> str:
    rows = [["HOST", "GPU", "MODEL", "MEMORY", "LOAD", "IN RAY", "USED BY"]]
    rows += ([node.name, *_card_cells(card)] for node in nodes for card in node.cards)
    return aligned(rows)


def aligned(rows: Sequence[Sequence[str]]) -> str:
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return "\n".join("  ".join(map(str.ljust, row, widths)).rstrip() for row in rows)


def _card_cells(card: CardReport) -> list[str]:
    sizes = (card.memory_used, card.memory_total)
    return [
        str(card.index),
        card.model,
        "/".join("?" if each is None else _bytes(each) for each in sizes),
        "?" if card.load is None else f"{card.load}%",
        "yes" if card.in_ray else "no",
        ", ".join(card.used_by) or "-",
    ]


def _folded(rows: list[dict[str, str]]) -> list[dict[str, str]]:
    own = ("HOST", "MEMORY", "TIME", "TIME LEFT")
    pairs = ((row["HOST"], {k: v for k, v in row.items() if k not in own}) for row in rows)
    return [{"HOST": host_list(hosts, 3), **shared} for hosts, shared in group_hosts(pairs)]


def _cells(node: NodeReport) -> dict[str, str]:
    return {
        "CPUS": "" if node.cpus is None else f"{node.cpus:g}",
        "GPUS": "" if node.gpus is None else f"{node.gpus:g}",
        "MEMORY": "" if node.memory is None else f"{node.memory / 2**30:.1f} GiB",
        "ATTEMPTS": str(node.attempts),
        "TIME": "" if node.seconds is None else f"{node.seconds:.1f} s",
    }


def _usage_cells(node: NodeReport, usage: Usage | None) -> dict[str, str]:
    if usage is None:
        return {}
    fullest = max(usage.open_files.values(), key=lambda pair: pair[0] / pair[1], default=None)
    has_gpus = node.gpus or usage.gpus_used is not None
    store = usage.store_total
    return {
        "UP": duration(usage.uptime),
        "CPUS": _counts(usage.cpus_used, usage.cpus_reserved, node.cpus),
        "GPUS": _counts(usage.gpus_used, usage.gpus_reserved, node.gpus) if has_gpus else "",
        "MEMORY": f"{_bytes(usage.memory_used)}/{_bytes(usage.memory_total)}",
        "STORE": f"{_bytes(usage.store_used or 0)}/{_bytes(store)}" if store else "",
        "TEMP FREE": _bytes(usage.temp_free),
        "LOGS": _bytes(usage.log_bytes),
        "FILES": f"{fullest[0]}/{fullest[1]}" if fullest else "",
    }


def _counts(*values: float | None) -> str:
    return "/".join("?" if value is None else f"{round(value, 1):g}" for value in values)


def _bytes(count: float) -> str:
    return f"{count / 2**30:.1f}G" if count >= 2**30 else f"{count / 2**20:.0f}M"


def duration(seconds: float) -> str:
    for unit, length in (("d", 86400), ("h", 3600), ("m", 60)):
        if seconds >= 2 * length:
            return f"{seconds // length:.0f}{unit}"
    return f"{seconds:.0f}s"
