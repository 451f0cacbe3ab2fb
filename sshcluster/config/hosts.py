"""Host entries: `user@host:port`, IPv6 literals and ranges such as `gpu[01-16]`."""

import ipaddress
import itertools
import re
from collections.abc import Sequence

from sshcluster.base.model import Login

MAX_HOSTS = 10_000

# No first character that reads as an option, and nothing that ssh's %h or %r could carry into
# a ProxyCommand's shell.
_HOST = re.compile(r"[A-Za-z0-9_][A-Za-z0-9_.+-]{0,252}")
_USER = re.compile(r"\w[\w.+@\\-]{0,254}")
_RANGE = re.compile(r"\[(\d{1,9}(?:-\d{1,9})?(?:,\d{1,9}(?:-\d{1,9})?)*)\]")


def is_address(text: str) -> bool:
    try:
        ipaddress.ip_address(text)
    except ValueError:
        return False
    return bool(re.fullmatch(r"[0-9A-Fa-f:.]+(%[\w.-]+)?", text))


def is_port(text: str) -> bool:
    return bool(re.fullmatch(r"[0-9]{1,5}", text)) and 0 < int(text) < 65536


def check_user(user: str) -> str:
    if not _USER.fullmatch(user):
        raise ValueError(f"{user!r} is not a user name")
    return user


def parse_login(entry: str) -> Login:
    user, at, host = entry.strip().rpartition("@")
    port = None
    if match := re.fullmatch(r"\[(.*:.*)\](?::(.*))?|([^:]*):([^:]*)", host):
        host, port = match.group(1, 2) if match[1] else match.group(3, 4)
    if not (is_address(host) or _HOST.fullmatch(host)):
        raise ValueError(f"{entry!r} is not a host name or address")
    if port is not None and not is_port(port):
        raise ValueError(f"{entry!r} does not end in a port from 1 to 65535")
    return Login(host, check_user(user) if at else None, int(port) if port else None)


def expand(entry: str) -> list[str]:
    """`gpu[01-03,07]` -> gpu01, gpu02, gpu03, gpu07."""
    choices: list[list[str]] = []
    count = 1
    for index, piece in enumerate(_RANGE.split(entry)):
        choices.append(_numbers(piece) if index % 2 else [piece])
        count *= len(choices[-1])
        if count > MAX_HOSTS:
            raise ValueError(f"{entry!r} stands for more than {MAX_HOSTS} hosts")
    return ["".join(parts) for parts in itertools.product(*choices)]


def expand_list(entries: str) -> list[str]:
    """`a,gpu[1-2,5]` -> a, gpu1, gpu2, gpu5."""
    return [name for entry in re.split(r",(?![^\[]*\])", entries) for name in expand(entry)]


def _numbers(ranges: str) -> list[str]:
    numbers: list[str] = []
    for span in ranges.split(","):
        first, _, last = span.partition("-")
        if int(last or first) < int(first):
            raise ValueError(f"the range {span} counts downwards")
        values = range(int(first), int(last or first) + 1)
        # One past the limit is enough for the caller to refuse it.
        numbers += [str(n).zfill(len(first)) for n in values[: MAX_HOSTS + 1 - len(numbers)]]
    return numbers


def split_address(address: str) -> tuple[str, int | None]:
    """Ray's `HOST:PORT`, taken apart."""
    host, colon, port = address.rpartition(":")
    if not colon or not re.fullmatch("[0-9]{1,5}", port):
        return address, None
    return host.strip("[]"), int(port)


def join_address(host: str, port: int | None) -> str:
    return f"[{host}]:{port}" if ":" in host else f"{host}:{port}"


def host_list(hosts: Sequence[str], most: int = 12) -> str:
    """Many hosts become ranges, as a cluster file or --hosts takes them."""
    if len(hosts) <= most:
        return ", ".join(hosts)
    runs: list[tuple[str, str, str, str]] = []  # the text before, two numbers, the text after
    for host in hosts:
        match = re.fullmatch(r"(.*?)([0-9]{1,9})(\D*)", host)
        before, number, after = match.groups() if match else (host, "", "")
        same, first, last, end = runs[-1] if runs else ("", "", "", "")
        if last and (same, str(int(last) + 1).zfill(len(first)), end) == (before, number, after):
            runs[-1] = (before, first, number, after)
        else:
            runs.append((before, number, number, after))
    names = [
        f"{a}{first}{z}" if first == last else f"{a}[{first}-{last}]{z}"
        for a, first, last, z in runs
    ]
    rest = sum(int(last or 0) - int(first or 0) + 1 for _, first, last, _ in runs[most:])
    shown = ", ".join(names[:most])
    return f"{shown} and {rest} more" if rest else shown
