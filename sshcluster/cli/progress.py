"""Progress on stderr: a live line for each host on a terminal, plain lines in a pipe."""

import contextlib
import getpass
import sys
import termios
import threading
import time
from collections.abc import Iterator, Sequence

from rich.console import Console
from rich.live import Live
from rich.table import Table
from rich.text import Text

from sshcluster.cli.tables import MANY_HOSTS, host_list
from sshcluster.events import Event, Progress

_SPINNER = "|/-\\"
_AT_REST = {"joined": "green", "ready": "green", "stopped": "green", "failed": "red"}


class Display:
    def __init__(self, hosts: Sequence[str], verbose: bool, quiet: bool) -> None:
        self._quiet = quiet
        self._told: set[str] = set()
        self._verbose = verbose
        self._doing = dict.fromkeys(hosts, "waiting")
        self._width = max(map(len, hosts))
        self._began = time.monotonic()
        self._printing = threading.RLock()
        self._console = Console(stderr=True)
        self._live: Live | None = None
        self._is_live = sys.stderr.isatty() and not (
            self._console.is_dumb_terminal or verbose or quiet
        )
        self.can_ask = bool(sys.stdin) and sys.stdin.isatty() and sys.stderr.isatty()
        self._terminal_mode = termios.tcgetattr(sys.stdin) if self.can_ask else None

    def __enter__(self) -> "Display":
        self._resume()
        return self

    def __exit__(self, *_: object) -> None:
        self._is_live = False
        self._pause()
        # Ctrl-C may have come while another thread had turned the echo off for a password.
        if self._terminal_mode:
            with contextlib.suppress(termios.error):
                termios.tcsetattr(sys.stdin, termios.TCSANOW, self._terminal_mode)

    def show(self, event: Event) -> None:
        is_progress = isinstance(event, Progress)
        if is_progress:
            self._doing[event.host] = event.text
            # In a pipe, a step that many hosts take is told once.
            is_progress = (
                len(self._doing) <= MANY_HOSTS or self._verbose or event.text not in self._told
            )
            self._told.add(event.text)
        if not self._is_live and ((is_progress and not self._quiet) or self._verbose):
            # A reader that has gone away must not cut a change short.
            with self._printing, contextlib.suppress(OSError):
                for line in event.text.splitlines():
                    sys.stderr.write(
                        f"{event.host:{self._width}}  {'' if is_progress else '| '}{line}\n"
                    )

    def confirm(self, question: str, items: Sequence[str]) -> bool:
        with self._asking():
            sys.stderr.write("".join(f"  {item}\n" for item in items) + f"{question} [y/N] ")
            sys.stderr.flush()
            return sys.stdin.readline().strip().lower() in ("y", "yes")

    def ask_secret(self, prompt: str) -> str:
        with self._asking(), contextlib.suppress(EOFError):
            return getpass.getpass(prompt)
        return ""

    @contextlib.contextmanager
    def _asking(self) -> Iterator[None]:
        with self._printing:
            self._pause()
            yield
            self._resume()

    def _resume(self) -> None:
        if self._is_live:
            self._live = Live(
                console=self._console,
                get_renderable=self._table,
                transient=True,
                refresh_per_second=8,
                redirect_stdout=False,
                redirect_stderr=False,
            )
            self._live.start()

    def _pause(self) -> None:
        if self._live:
            self._live.stop()
            self._live = None

    def _table(self) -> Table:
        doing = list(self._doing.items())
        if len(doing) > self._console.height - 3:
            alike: dict[str, list[str]] = {}
            for host, text in doing:
                alike.setdefault(text, []).append(host)
            doing = [(host_list(hosts, 3), text) for text, hosts in alike.items()]
        elapsed = time.monotonic() - self._began
        table = Table.grid(padding=(0, 2))
        table.caption, table.caption_justify = f"{elapsed:.0f} s", "left"
        for host, text in doing:
            colour = _AT_REST.get(text.partition(":")[0])
            mark = " " if colour else _SPINNER[int(elapsed * 8) % len(_SPINNER)]
            table.add_row(
                Text(f"{mark} {host}"), Text(text, colour or "", no_wrap=True, overflow="ellipsis")
            )
        return table
