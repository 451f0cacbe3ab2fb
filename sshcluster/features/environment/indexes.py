"""The user's settings for pip and conda, which neither uv nor rattler reads."""

import configparser
import contextlib
import os
import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import yaml

from sshcluster.base.quoting import without_passwords

_UV_NAMES = {
    "index-url": "UV_INDEX_URL",
    "extra-index-url": "UV_EXTRA_INDEX_URL",
    "strategy": "UV_INDEX_STRATEGY",
    "find-links": "UV_FIND_LINKS",
    "trusted-host": "UV_INSECURE_HOST",
    "cert": "SSL_CERT_FILE",
    "client-cert": "SSL_CLIENT_CERT",
    "proxy": "ALL_PROXY",
}
_PYPI = "https://pypi.org/simple"
_DEFAULTS = "https://repo.anaconda.com/pkgs/main"


def _config_homes() -> list[Path]:
    """The least important first."""
    system = (os.environ.get("XDG_CONFIG_DIRS") or "/etc/xdg").split(":")
    own = os.environ.get("XDG_CONFIG_HOME") or Path.home() / ".config"
    return list(map(Path, [*system, "/etc", own]))


def _pip_settings() -> dict[str, str]:
    *system, own = (home / "pip/pip.conf" for home in _config_homes())
    older = [Path.home() / f"{top}/pip.conf" for top in (".pip", "Library/Application Support/pip")]
    named = os.environ.get("PIP_CONFIG_FILE", "")
    parser = configparser.RawConfigParser()
    found: dict[str, str] = {}
    for path in [] if named == os.devnull else [*system, "/etc/pip.conf", *older, own, named]:
        with contextlib.suppress(configparser.Error, UnicodeError):  # pip will say what is wrong
            parser.read(str(path), "utf-8-sig")
    for section in filter(parser.has_section, ("global", "install")):
        found |= dict(parser.items(section))
    found |= {name[4:].lower(): value for name, value in os.environ.items() if name[:4] == "PIP_"}
    return {name.replace("_", "-"): value for name, value in found.items() if value}


def pip_flag(name: str) -> bool:
    """For one that uv takes only on its command line."""
    return _pip_settings().get(name, "").lower() in ("1", "y", "yes", "t", "true", "on")


def pip_constraints() -> list[str]:
    return _pip_settings().get("constraint", "").split()


def _uv_settings(folder: Path) -> str:
    files = [home / "uv/uv.toml" for home in _config_homes()]
    files += [
        top / name for top in (folder, *folder.parents) for name in ("uv.toml", "pyproject.toml")
    ]
    return "\n".join(file.read_text(errors="replace") for file in files if os.path.isfile(file))


def has_own_settings(folder: Path) -> bool:
    """Whether pip or uv has been told to use another index than PyPI, or none."""
    pip = _pip_settings()
    is_pypi = pip.get("index-url", _PYPI).rstrip("/") == _PYPI
    variables = ("UV_INDEX", "UV_DEFAULT_INDEX", "UV_EXTRA_INDEX", "UV_TORCH_BACKEND", "UV_OFFLINE")
    return bool(
        not is_pypi
        or "extra-index-url" in pip
        or pip_flag("no-index")
        or any(name.startswith(variables) for name in os.environ)
        or re.search(r"index]]|index-url|no-index|torch-backend", _uv_settings(folder))
    )


def uv_variables(folder: Path, index_options: Sequence[str] = ()) -> dict[str, str]:
    """pip's settings under uv's names. What uv's own settings or the requirements say wins."""
    pip = _pip_settings()
    uv = _uv_settings(folder)
    written = "\n".join(index_options)
    has_default = re.search(r"^\s*(index-url\s*=|default\s*=\s*true)", uv, re.M)
    if (
        has_default
        or "UV_DEFAULT_INDEX" in os.environ
        or re.search("^(-i|--index-url)", written, re.M)
    ):
        pip.pop("index-url", None)
    if re.search(r"index]]|index-url|index-strategy", uv) or "UV_INDEX" in os.environ:
        pip.pop("extra-index-url", None)
    elif "extra-index-url" in pip or "--extra-index-url" in written:
        pip["strategy"] = "unsafe-best-match"  # pip's way, which these indexes were set up for
    if bundle := os.environ.get("REQUESTS_CA_BUNDLE") or os.environ.get("CURL_CA_BUNDLE"):
        pip.setdefault("cert", bundle)
    links = (
        link for link in pip.get("find-links", "").split() if ":" in link or os.path.exists(link)
    )
    pip["find-links"] = ",".join(links)  # pip passes over a folder that is not there
    told = {ours: " ".join(pip[name].split()) for name, ours in _UV_NAMES.items() if pip.get(name)}
    return {"UV_SYSTEM_CERTS": "1", **told, **os.environ, "UV_PYTHON_DOWNLOADS": "never"}


def _conda_settings() -> dict[str, Any]:
    files = [home / "conda/.condarc" for home in _config_homes()]
    files += [Path.home() / name for name in (".conda/.condarc", ".condarc", ".mambarc")]
    found: dict[str, Any] = {}
    for file in [*files, Path(os.environ.get("CONDARC", ""))]:
        with contextlib.suppress(OSError, yaml.YAMLError, TypeError, ValueError):
            found |= yaml.safe_load(file.read_bytes()) or {}
    return found | {name[6:].lower(): v for name, v in os.environ.items() if name[:6] == "CONDA_"}


def conda_variables() -> dict[str, str]:
    """A proxy that pip needs is the way out for conda too. pip's `cert` may fit one index only."""
    settings = _conda_settings()
    fallbacks = {
        "ALL_PROXY": _pip_settings().get("proxy"),
        "SSL_CERT_FILE": os.environ.get("REQUESTS_CA_BUNDLE") or os.environ.get("CURL_CA_BUNDLE"),
    }
    told = {f"{kind}_proxy": url for kind, url in (settings.get("proxy_servers") or {}).items()}
    if os.path.isfile(bundle := os.path.expanduser(str(settings.get("ssl_verify")))):
        told["SSL_CERT_FILE"] = bundle
    return {name: value for name, value in fallbacks.items() if value} | dict(os.environ) | told


def channel_url(channel: str, written: Sequence[str]) -> str:
    """Where a channel is for this user. A lock names it without its mirror or password."""
    if "://" in channel or channel.startswith("/"):
        url = next((url for url in written if without_passwords(url) == channel), channel)
        return os.path.expandvars(url)
    settings = _conda_settings()
    if channel == "defaults":
        return str(next(iter(settings.get("default_channels") or ()), _DEFAULTS))
    base = (settings.get("custom_channels") or {}).get(channel.partition("/")[0])
    base = base or settings.get("channel_alias") or "https://conda.anaconda.org"
    return os.path.expandvars(f"{base.rstrip('/')}/{channel}")
