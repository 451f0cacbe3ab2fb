"""known_hosts as OpenSSH reads it. paramiko's reader knows no wildcards or markers."""

import base64
import contextlib
import hmac
import os
import threading
from collections.abc import Callable
from dataclasses import dataclass
from fnmatch import fnmatchcase
from functools import lru_cache

from sshcluster.remote import login_errors
from sshcluster.remote.ssh_settings import SshSettings

_WRITING = threading.Lock()


@dataclass(frozen=True)
class KnownHost:
    marker: str  # "", "@cert-authority" or "@revoked"
    kind: str
    key: str
    file: str


def entries_for(settings: SshSettings) -> list[KnownHost]:
    found = []
    for path in settings.user_known_hosts + settings.global_known_hosts:
        with contextlib.suppress(OSError):
            about = os.stat(path)
            found += _entries_in(path, (about.st_mtime_ns, about.st_size), settings.known_as)
    return found


@lru_cache(maxsize=1024)
def _entries_in(path: str, version: tuple[int, int], name: str) -> list[KnownHost]:
    """A login asks three times, and a thousand hosts have a thousand lines each."""
    return [entry for names, entry in _read(path, version) if names(name)]


@lru_cache(maxsize=8)
def _read(path: str, version: tuple[int, int]) -> list[tuple[Callable[[str], bool], KnownHost]]:
    found = []
    with open(path, errors="replace") as file:
        for fields in map(str.split, file):
            marker = fields.pop(0) if fields and fields[0].startswith("@") else ""
            if len(fields) >= 3:
                found.append((matcher(fields[0]), KnownHost(marker, fields[1], fields[2], path)))
    return found


@lru_cache(maxsize=1 << 15)
def matcher(patterns: str) -> Callable[[str], bool]:
    if patterns.startswith("|1|"):
        try:
            salt, digest = map(base64.b64decode, patterns.split("|")[2:])
        except ValueError:
            return lambda name: False
        return lambda name: hmac.digest(salt, name.encode(), "sha1") == digest
    if not set("*?!").intersection(patterns):
        return set(patterns.lower().split(",")).__contains__
    globs = patterns.lower().replace("[", "[[]").split(",")  # here a bracket is part of a name

    def matches(name: str) -> bool:
        hits = [glob for glob in globs if fnmatchcase(name, glob.lstrip("!"))]
        return bool(hits) and not any(glob.startswith("!") for glob in hits)

    return matches


def check(settings: SshSettings, kind: str, key: str) -> None:
    """Accept a known key, record a new one if that is allowed, and refuse any other."""
    entries = entries_for(settings)
    if any(entry.marker == "@revoked" and entry.key == key for entry in entries):
        raise login_errors.host_key_revoked()
    known = [entry for entry in entries if not entry.marker]
    if any(entry.key == key for entry in known):
        return
    if known:
        raise login_errors.host_key_changed(settings.known_as, known[0].file)
    if not settings.accepts_new_keys:
        raise login_errors.host_key_unknown()
    name = settings.known_as
    if settings.hashes_known_hosts:
        name = _hashed(name, os.urandom(20))
    for path in settings.user_known_hosts[:1]:
        with _WRITING, contextlib.suppress(OSError):  # ssh, too, goes on when it is read-only
            os.makedirs(os.path.dirname(path) or ".", 0o700, exist_ok=True)
            with open(path, "ab+") as file:
                file.seek(max(0, file.tell() - 1))
                missing_newline = "" if file.read(1) in (b"", b"\n") else "\n"
                file.write(f"{missing_newline}{name} {kind} {key}\n".encode())


def _hashed(name: str, salt: bytes) -> str:
    digest = hmac.digest(salt, name.encode(), "sha1")
    return f"|1|{base64.b64encode(salt).decode()}|{base64.b64encode(digest).decode()}"
