"""The user's lists and locks as text, or an error that names the file."""

import json
from pathlib import Path
from typing import Any

import tomli

from sshcluster.base.errors import HostError
from sshcluster.base.quoting import without_passwords

MAX_BYTES = 20_000_000  # a large uv.lock has a few million


def read_text(path: Path) -> str:
    try:
        with path.open("rb") as file:
            raw = file.read(MAX_BYTES + 1)
        if len(raw) > MAX_BYTES:
            raise bad_file(path, f"is larger than {MAX_BYTES} bytes")
        # PowerShell's `pip freeze > FILE` writes UTF-16.
        return "\n".join(raw.decode(json.detect_encoding(raw)).splitlines())
    except OSError as error:
        fix = "Correct provider.sshcluster.environment. Its paths start at the cluster file."
        raise bad_file(path, f"cannot be read: {error.strerror}", fix) from error
    except UnicodeDecodeError as error:
        raise bad_file(path, "is not UTF-8 text", "Save it as UTF-8.") from error


def read_toml(path: Path) -> dict[str, Any]:
    try:
        return tomli.loads(read_text(path))
    except tomli.TOMLDecodeError as error:
        raise bad_file(path, f"is not valid TOML: {error}") from error


def bad_file(path: Path, problem: str, fix: str = "Correct it.") -> HostError:
    return HostError("packages", f"{path} {without_passwords(problem)}", fix)
