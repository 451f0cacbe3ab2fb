"""Our stdin to commands on hosts, and their output back: as it is, under host names, or folded."""

import contextlib
import os
import tempfile
import threading
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import asdict
from typing import IO

import click

from sshcluster.base.amounts import size
from sshcluster.cli.output import StreamError, write_all
from sshcluster.commands.execute import Gathered
from sshcluster.config.hosts import host_list

MOST_STREAMED = 8
MAX_LINE = 1_000_000
MAX_SHARED_INPUT = 2_000_000_000
_CHUNK = 1 << 16


class _SharedInput:
    """Our stdin, kept in a file, since each host reads it at a pace of its own."""

    def __init__(self) -> None:
        self.failure = ""
        self._file: IO[bytes] | None = None
        self._size = 0
        self._ended = False
        self._reading = threading.Lock()

    def __iter__(self) -> Iterator[bytes]:
        position = 0
        while True:
            if position == self._size:
                with self._reading:
                    if position == self._size and not self._ended:
                        self._ended = not self._extend()
            if position == self._size or not self._file:
                return
            chunk = os.pread(self._file.fileno(), min(_CHUNK, self._size - position), position)
            position += len(chunk)
            yield chunk

    def _extend(self) -> bool:
        if not (chunk := _read()):
            return False
        if self._size + len(chunk) > MAX_SHARED_INPUT:
            self.failure = f"several hosts can share at most {size(MAX_SHARED_INPUT)}"
            return False
        try:
            self._file = self._file or tempfile.TemporaryFile()  # noqa: SIM115
            self._file.write(chunk)
            self._file.flush()
        except OSError as error:
            self.failure = f"it cannot be kept in $TMPDIR ({error.strerror})"
            return False
        self._size += len(chunk)
        return True


class HostStreams:
    def __init__(
        self, hosts: Sequence[str], is_named: bool, gathers: bool, takes_input: bool = True
    ) -> None:
        self._takes_input = takes_input and (len(hosts) == 1 or not os.isatty(0))
        self.hosts = hosts
        self._is_named = is_named
        self._gathers = gathers
        self._width = max(map(len, hosts))
        self._gathered = Gathered()
        self._held = self._gathered.held
        self._input = _SharedInput()
        self._writing = threading.Lock()

    def stdin(self) -> Iterator[bytes]:
        """Every host gets all of it. What is typed at a terminal goes to a single host only."""
        if self._takes_input:
            yield from iter(_read, b"") if len(self.hosts) == 1 else self._input

    def write(self, host: str, is_error: bool, data: bytes) -> None:
        with self._writing:
            held = self._held[host, is_error]
            if self._gathers:
                self._gathered.write(host, is_error, data)
            elif self._is_named:
                *lines, held[:] = (held + data).split(b"\n")
                if len(held) >= MAX_LINE:
                    lines.append(held[:])
                    held.clear()
                prefix = f"{host:{self._width}} | ".encode()
                write_all(is_error, b"".join(prefix + line + b"\n" for line in lines))
            else:
                write_all(is_error, data)

    def results(self, codes: Mapping[str, int]) -> list[dict[str, object]]:
        """What was gathered, for --json."""
        self._check_input()
        return [asdict(self._gathered.result(host, codes.get(host))) for host in self.hosts]

    def finish(self, codes: Mapping[str, int]) -> None:
        """Show what is still held, and where the command failed."""
        for is_error in (False, True):
            alike: dict[bytes, list[str]] = {}
            for host in self.hosts:
                held = self._held[host, is_error]
                if held and self._gathers:
                    alike.setdefault(bytes(held), []).append(host)
                elif held:
                    self.write(host, is_error, b"\n")
            for output, hosts in alike.items():
                title = f"--- {host_list(hosts)} ---\n".encode()
                write_all(is_error, title + output.removesuffix(b"\n") + b"\n")
        for code in sorted(set(codes.values()) - {0}) if self._is_named else ():
            failed = [host for host in self.hosts if codes.get(host) == code]
            click.echo(f"{host_list(failed)}: exit {code}", err=True)
        self._check_input()

    def _check_input(self) -> None:
        if self._input.failure:
            fix = "Copy it with `sshcluster rsync-up`, or stream it to one host at a time."
            raise StreamError(f"the input was cut short: {self._input.failure}", fix)


def _read() -> bytes:
    with contextlib.suppress(OSError):
        return os.read(0, _CHUNK)
    return b""
