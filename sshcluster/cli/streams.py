"""Our stdin to commands on hosts, and their output back: as it is, under host names, or folded."""

import contextlib
import itertools
import os
import sys
import threading
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence

import click

from sshcluster.cli.tables import host_list

MOST_STREAMED = 8


def write_all(is_error: bool, data: bytes) -> None:
    """Raises BrokenPipeError once the reader has gone, which hangs up on the command."""
    file = (sys.stderr if is_error else sys.stdout).buffer
    file.write(data)
    file.flush()


class HostStreams:
    def __init__(
        self, hosts: Sequence[str], is_named: bool, gathers: bool, takes_input: bool = True
    ) -> None:
        self._takes_input = takes_input and (len(hosts) == 1 or not os.isatty(0))
        self._hosts = hosts
        self._is_named = is_named
        self._gathers = gathers
        self._width = max(map(len, hosts))
        self._held: dict[tuple[str, bool], bytearray] = defaultdict(bytearray)
        self._input: list[bytes] = []
        self._reading, self._writing = threading.Lock(), threading.Lock()

    def stdin(self) -> Iterator[bytes]:
        """Every host gets all of it. What is typed at a terminal goes to a single host only."""
        if self._takes_input:
            yield from iter(_read, b"") if len(self._hosts) == 1 else self._replayed()

    def _replayed(self) -> Iterator[bytes]:
        for index in itertools.count():
            if index == len(self._input):
                with self._reading:
                    if index == len(self._input):
                        self._input.append(_read())
            if not self._input[index]:
                return
            yield self._input[index]

    def write(self, host: str, is_error: bool, data: bytes) -> None:
        held = self._held[host, is_error]
        if self._gathers:
            held += data
        elif self._is_named:
            *lines, held[:] = (held + data).split(b"\n")
            prefix = f"{host:{self._width}} | ".encode()
            with self._writing:
                write_all(is_error, b"".join(prefix + line + b"\n" for line in lines))
        else:
            write_all(is_error, data)

    def text(self, host: str, is_error: bool) -> str:
        return self._held[host, is_error].decode(errors="replace")

    def finish(self, codes: Mapping[str, int]) -> None:
        """Show what is still held, and where the command failed."""
        for is_error in (False, True):
            alike: dict[bytes, list[str]] = {}
            for host in self._hosts:
                if held := bytes(self._held[host, is_error]):
                    alike.setdefault(held, []).append(host)
            for held, hosts in alike.items():
                if self._gathers:
                    title = f"--- {host_list(hosts)} ---\n".encode()
                    write_all(is_error, title + held.removesuffix(b"\n") + b"\n")
                for host in () if self._gathers else hosts:
                    self.write(host, is_error, b"\n")
        for code in sorted(set(codes.values()) - {0}) if self._is_named else ():
            failed = [host for host in self._hosts if codes.get(host) == code]
            click.echo(f"{host_list(failed)}: exit {code}", err=True)


def _read() -> bytes:
    with contextlib.suppress(OSError):
        return os.read(0, 1 << 16)
    return b""
