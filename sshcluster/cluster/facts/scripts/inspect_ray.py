"""Runs in the place of `ray start`, with its arguments, and says what Ray would find there.

It never imports Ray: that alone takes seconds.
"""

from __future__ import annotations

import contextlib
import importlib.util
import json
import os
import platform
import re
import shlex
import shutil
import socket
import sys
import sysconfig
import time
from typing import Any

TLS_FILES = ("RAY_TLS_SERVER_CERT", "RAY_TLS_SERVER_KEY", "RAY_TLS_CA_CERT")
PROXIES = ("http_proxy", "https_proxy", "grpc_proxy", "HTTP_PROXY", "HTTPS_PROXY")
PATHS = ("LD_LIBRARY_PATH", "PYTHONHOME", "PYTHONPATH", "TMPDIR")
GPUS = ("CUDA_VISIBLE_DEVICES", "CUDA_DEVICE_ORDER", "HIP_VISIBLE_DEVICES")
OTHERS = (*GPUS, "MALLOC_ARENA_MAX", "no_proxy", "NO_PROXY")
# Only that these are set is told: a proxy's address may hold a password.
SECRET = ("RAY_AUTH_TOKEN", *PROXIES)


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


def known_flags(folder: str) -> list[str] | None:
    """The options of `ray start`, read from its source. None where that looks unfamiliar."""
    text = read(os.path.join(folder, "scripts", "scripts.py")) or ""
    decorators = text.partition("\ndef start(")[0].rpartition("\n@cli.command")[2]
    flags = re.findall(r"""["'/](--[a-z0-9-]+)(?=["'/])""", decorators)
    familiar = {"--head", "--address", "--num-cpus"} <= set(flags)
    return [*flags, "--log-style", "--log-color", "--verbose", "--help"] if familiar else None


def package_versions() -> dict[str, str]:
    """Only of those that a start hook asks about, since looking is slow."""
    found = {}
    for name in os.environ.get("SSHCLUSTER_ASKED_PACKAGES", "").split():
        from importlib import metadata

        with contextlib.suppress(metadata.PackageNotFoundError):
            found[name] = metadata.version(name)
    return found


def installer() -> str:
    python = shlex.quote(sys.executable)
    pip = f"{python} -m pip install"
    # A distribution's own Python refuses `pip install` without this flag (PEP 668).
    marker = os.path.join(sysconfig.get_path("stdlib"), "EXTERNALLY-MANAGED")
    force = " --break-system-packages" if sys.prefix == sys.base_prefix and read(marker) else ""
    if importlib.util.find_spec("pip"):
        return pip + force
    if uv := shutil.which("uv"):
        return f"{shlex.quote(uv)} pip install --python {python}{force}"
    if importlib.util.find_spec("ensurepip") and not force:
        return f"{python} -m ensurepip && {pip}"
    return f"curl -fsS https://bootstrap.pypa.io/get-pip.py | {python} -{force}"


def certificate(path: str) -> dict[str, Any]:
    """Empty for a key, and for whatever else is no certificate."""
    import ssl

    try:
        return dict(ssl._ssl._test_decode_cert(path))  # type: ignore[attr-defined]
    except (AttributeError, ssl.SSLError):
        return {}


def certificate_names(path: str) -> list[str] | None:
    """gRPC looks at the common name only where there is no other, and never for an address."""
    fields = certificate(path)
    subject = dict(pair for part in fields.get("subject", ()) for pair in part)
    common = [name for name in [subject.get("commonName", "")] if re.search("[A-Za-z]", name)]
    names = [name.strip() for _, name in fields.get("subjectAltName", ())]
    return (names or common) if fields else None


def tls_problem(path: str | None) -> str | None:
    if not path or read(path) is None:
        return "cannot be read" if path else "is not set"
    import ssl

    dates = certificate(path)
    clock = time.strftime("and this host's clock says %b %d %H:%M:%S %Y GMT", time.gmtime())
    if dates and ssl.cert_time_to_seconds(dates["notAfter"]) < time.time():
        return f"expired on {dates['notAfter']}, {clock}"
    if dates and ssl.cert_time_to_seconds(dates["notBefore"]) > time.time():
        return f"is not valid until {dates['notBefore']}, {clock}"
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
    head = address.rpartition(":")[0].strip("[]") or address
    names = [head, flags.get("--node-ip-address"), "localhost"]
    uses_tls = os.environ.get("RAY_USE_TLS", "").lower() in ("1", "true")
    served = os.environ.get("RAY_TLS_SERVER_CERT", "")
    token_file = os.environ.get("RAY_AUTH_TOKEN_PATH") or os.path.expanduser("~/.ray/auth_token")
    answer = {
        "python": sys.executable,
        "is_rays_python": bool(folder) or "SSHCLUSTER_GUESSED" not in os.environ,
        "python_version": platform.python_version(),
        "ray_version": folder and ray_version(folder),
        "knows_tokens": bool(folder and os.path.isdir(folder + "/_private/authentication")),
        "token": (os.environ.get("RAY_AUTH_TOKEN") or read(token_file) or "").strip() or None,
        "flags": flags,
        "known_flags": folder and known_flags(folder),
        "has_dashboard": all(map(importlib.util.find_spec, ("aiohttp", "aiohttp_cors"))),
        "tls": {name: tls_problem(os.environ.get(name)) for name in TLS_FILES if uses_tls},
        "certificate_names": certificate_names(served) if uses_tls else None,
        "installer": installer(),
        "packages": package_versions(),
        "resolved": {name: resolve(name) for name in names if name},
        "variables": {
            name: "***" if name in SECRET else value
            for name, value in os.environ.items()
            if name.startswith("RAY_") or name in PATHS + OTHERS or (name in PROXIES and value)
        },
    }
    sys.stdout.write("\nsshcluster-answer " + json.dumps(answer) + "\n")


main()
