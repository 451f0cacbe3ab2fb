"""Progress on stderr: a live line for each host on a terminal, plain lines in a pipe."""

import contextlib
import getpass
import os
import sys
import termios
import threading
from collections.abc import Iterator, Sequence

from sshcluster.base.events import Event, Measured, Operator, Progress, Warned
from sshcluster.base.threads import Deadline
from sshcluster.cli.tables import MANY_HOSTS


class Display:
    def __init__(self, hosts: Sequence[str], verbose: bool, quiet: bool) -> None:
        self._quiet = quiet
        self._told: set[str] = set()
        self._next_measure = Deadline(0)
        self._verbose = verbose
        self._doing = dict.fromkeys(hosts, "waiting")
        self._width = max(map(len, hosts))
        self._printing = threading.RLock()
        self._live = None
        is_dumb = os.environ.get("TERM", "").lower() in ("dumb", "unknown")
        if sys.stderr.isatty() and not (is_dumb or verbose or quiet):
            from sshcluster.cli.live_progress import LiveProgress

            self._live = LiveProgress(self._doing)
        self._can_ask = bool(sys.stdin) and sys.stdin.isatty() and sys.stderr.isatty()
        self._terminal_mode = termios.tcgetattr(sys.stdin) if self._can_ask else None

    def __enter__(self) -> Operator:
        if self._live:
            self._live.resume()
        if self._can_ask:
            return Operator(self.show, self.confirm, self.ask_secret)
        return Operator(self.show)

    def __exit__(self, *_: object) -> None:
        live = self._live
        self._live = None
        if live:
            live.pause()
        # Ctrl-C may have come while another thread had turned the echo off for a password.
        if self._terminal_mode:
            with contextlib.suppress(termios.error):
                termios.tcsetattr(sys.stdin, termios.TCSANOW, self._terminal_mode)

    def show(self, event: Event) -> None:
        is_progress = isinstance(event, Progress)
        if isinstance(event, Warned) and self._live and event.text not in self._told:
            with self._paused():
                sys.stderr.write(f"{event.host}  {event.text}\n")
        if is_progress:
            self._doing[event.host] = event.text
            # In a pipe, a step that many hosts take is told once.
            is_news = event.text not in self._told
            is_progress = len(self._doing) <= MANY_HOSTS or self._verbose or is_news
            self._told.add(event.text)
        is_shown = is_progress and not self._quiet
        if isinstance(event, Measured):  # all hosts advance together, so one speaks for them
            is_shown = self._next_measure.passed
            self._next_measure = Deadline(1.5) if is_shown else self._next_measure
        if not self._live and (is_shown or self._verbose):
            mark = "" if is_progress else "| "
            with self._printing:
                for line in event.text.splitlines():
                    sys.stderr.write(f"{event.host:{self._width}}  {mark}{line}\n")

    def confirm(self, question: str, items: Sequence[str]) -> bool:
        with self._paused():
            sys.stderr.write("".join(f"  {item}\n" for item in items) + f"{question} [y/N] ")
            sys.stderr.flush()
            return sys.stdin.readline().strip().lower() in ("y", "yes")

    def ask_secret(self, prompt: str) -> str:
        with self._paused(), contextlib.suppress(EOFError):
            return getpass.getpass(prompt)
        return ""

    @contextlib.contextmanager
    def _paused(self) -> Iterator[None]:
        with self._printing:
            if self._live:
                self._live.pause()
            yield
            if self._live:
                self._live.resume()
