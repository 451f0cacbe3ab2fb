"""Runs in the place of `ray start`, with its arguments, and says what Ray would find there.

It never imports Ray: that alone takes seconds.
"""

from __future__ import annotations

import importlib.util
import json
import os
import platform
import re
import socket
import sys


def read(path: str) -> str | None:
    try:
        with open(path, errors="replace") as file:
            return file.read()
    except OSError:
        return None


def ray_folder() -> str | None:
    spec = importlib.util.find_spec("ray")
    return os.path.dirname(spec.origin) if spec and spec.origin else None


def ray_version(folder: str) -> str | None:
    for name in ("_version.py", "__init__.py"):
        found = re.search(r'^_*version_* = "(.*)"', read(os.path.join(folder, name)) or "", re.M)
        if found:
            return found.group(1)
    return None


def options(arguments: list[str]) -> dict[str, str]:
    found = {}
    for argument, following in zip(arguments, [*arguments[1:], "--"]):
        if argument.startswith("--"):
            name, equals, value = argument.partition("=")
            found[name] = value if equals or following.startswith("--") else following
    return found


def resolve(name: str) -> list[str]:
    try:
        return list(dict.fromkeys(str(info[4][0]) for info in socket.getaddrinfo(name, None)))
    except (OSError, UnicodeError):
        return []


def main() -> None:
    folder = ray_folder()
    flags = options(sys.argv[1:])
    address = flags.get("--address", os.environ.get("RAY_ADDRESS", ""))
    names = [address.rpartition(":")[0].strip("[]") or address, flags.get("--node-ip-address")]
    token_file = os.environ.get("RAY_AUTH_TOKEN_PATH") or os.path.expanduser("~/.ray/auth_token")
    answer = {
        "python": sys.executable,
        "python_version": platform.python_version(),
        "ray_version": folder and ray_version(folder),
        "knows_tokens": bool(folder and os.path.isdir(folder + "/_private/authentication")),
        "token": (os.environ.get("RAY_AUTH_TOKEN") or read(token_file) or "").strip() or None,
        "flags": flags,
        "resolved": {name: resolve(name) for name in names if name},
        "variables": {
            name: "" if name == "RAY_AUTH_TOKEN" else value
            for name, value in os.environ.items()
            if name.startswith("RAY_") or name in ("LD_LIBRARY_PATH", "TMPDIR")
        },
    }
    sys.stdout.write("\nsshcluster-answer " + json.dumps(answer) + "\n")


main()
