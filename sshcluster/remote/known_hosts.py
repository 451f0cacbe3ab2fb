"""known_hosts as OpenSSH reads it. paramiko's reader knows no wildcards or markers."""

import base64
import contextlib
import hmac
import os
import threading
from dataclasses import dataclass
from fnmatch import fnmatchcase

from sshcluster.remote import login_errors
from sshcluster.remote.ssh_settings import SshSettings

_WRITING = threading.Lock()


@dataclass(frozen=True)
class Entry:
    marker: str  # "", "@cert-authority" or "@revoked"
    kind: str
    key: str
    file: str


def entries_for(settings: SshSettings) -> list[Entry]:
    found = []
    for path in settings.user_known_hosts + settings.global_known_hosts:
        with contextlib.suppress(OSError), open(path, errors="replace") as file:
            for fields in map(str.split, file):
                marker = fields.pop(0) if fields and fields[0].startswith("@") else ""
                if len(fields) >= 3 and matches(fields[0], settings.known_as):
                    found.append(Entry(marker, fields[1], fields[2], path))
    return found


def matches(patterns: str, name: str) -> bool:
    if patterns.startswith("|1|"):
        try:
            return patterns == _hashed(name, base64.b64decode(patterns.split("|")[2]))
        except ValueError:
            return False
    globs = patterns.lower().replace("[", "[[]").split(",")  # here a bracket is part of a name
    hits = [glob for glob in globs if fnmatchcase(name, glob.lstrip("!"))]
    return bool(hits) and not any(glob.startswith("!") for glob in hits)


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
