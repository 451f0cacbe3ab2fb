"""A live line for each host. Only a terminal needs this, and rich is slow to import."""

import time
from collections.abc import Mapping

from rich.console import Console
from rich.live import Live
from rich.table import Table
from rich.text import Text

from sshcluster.cli.tables import group_hosts
from sshcluster.config.hosts import host_list

_SPINNER = "|/-\\"
_AT_REST = {"joined": "green", "ready": "green", "stopped": "green", "failed": "red"}


class LiveProgress:
    def __init__(self, doing: Mapping[str, str]) -> None:
        self._doing = doing
        self._began = time.monotonic()
        self._console = Console(stderr=True)
        self._live: Live | None = None

    def resume(self) -> None:
        self._live = Live(
            console=self._console,
            get_renderable=self._table,
            transient=True,
            refresh_per_second=8,
            redirect_stdout=False,
            redirect_stderr=False,
        )
        self._live.start()

    def pause(self) -> None:
        if self._live:
            self._live.stop()
            self._live = None

    def _table(self) -> Table:
        doing = list(self._doing.items())
        if len(doing) > self._console.height - 3:
            doing = [(host_list(hosts, 3), text) for hosts, text in group_hosts(doing)]
        elapsed = time.monotonic() - self._began
        table = Table.grid(padding=(0, 2))
        table.caption = f"{elapsed:.0f} s"
        table.caption_justify = "left"
        for host, text in doing:
            colour = _AT_REST.get(text.partition(":")[0])
            mark = " " if colour else _SPINNER[int(elapsed * 8) % len(_SPINNER)]
            step = Text(text, colour or "", no_wrap=True, overflow="ellipsis")
            table.add_row(Text(f"{mark} {host}"), step)
        return table
