"""What the user's own ssh would do for a login."""

import glob
import os
import re
import shutil
import subprocess
from collections.abc import Mapping
from dataclasses import dataclass

from sshcluster.base.errors import HostError
from sshcluster.base.model import Login

Options = Mapping[str, list[str]]

# Settings that only the system's ssh honours in full. Each is off when it is unset or "no".
_OPENSSH_ONLY = (
    *("certificatefile", "pkcs11provider", "identityagent", "forwardagent"),
    *("gssapidelegatecredentials", "knownhostscommand", "revokedhostkeys"),
    *("bindaddress", "bindinterface", "proxyusefdpass", "setenv"),
)


@dataclass(frozen=True)
class SshSettings:
    login: Login
    destination: tuple[str, ...]  # the last arguments of `ssh`
    hostname: str
    user: str
    port: int
    key_files: tuple[str, ...]
    only_listed_keys: bool
    proxy_command: str | None  # tokens filled in
    jump: str | None
    known_as: str  # the name to look for in known_hosts
    user_known_hosts: tuple[str, ...]
    global_known_hosts: tuple[str, ...]
    accepts_new_keys: bool
    hashes_known_hosts: bool
    has_control_path: bool
    forwards_agent: bool
    needs_openssh: bool


def has_openssh() -> bool:
    return shutil.which("ssh") is not None


def _destination(login: Login, config_file: str | None) -> tuple[str, ...]:
    flags = {"-F": config_file, "-l": login.user, "-p": login.port}
    return *(f"{flag}{value}" for flag, value in flags.items() if value), "--", login.host


def run_openssh(*arguments: str, timeout: float) -> subprocess.CompletedProcess[str]:
    return subprocess.run(
        ["ssh", *arguments], input="", capture_output=True, errors="replace", timeout=timeout
    )


def ask_openssh(login: Login, config_file: str | None) -> Options:
    try:
        done = run_openssh("-G", "-T", *_destination(login, config_file), timeout=20)
    except subprocess.TimeoutExpired as error:
        raise HostError("ssh-config", "`ssh -G` hangs", "Check your `Match exec` lines.") from error
    if done.returncode:
        fix = "Correct them until `ssh -G HOST` works."
        raise HostError("ssh-config", "ssh refuses your settings", fix, done.stderr.splitlines())
    options: dict[str, list[str]] = {}
    for line in done.stdout.splitlines():
        name, _, value = line.partition(" ")
        options.setdefault(name, []).append(value)
    return options


def settings_from(options: Options, login: Login, config_file: str | None) -> SshSettings:
    def option(name: str, default: str = "") -> str:
        value = options.get(name, [default])[0]
        return "" if value == "none" else value

    hostname = option("hostname", login.host)
    user = login.user or option("user")
    port = login.port or int(option("port", "22"))
    home = os.path.expanduser("~")
    tokens = {"%": "%", "n": login.host, "h": hostname, "r": user, "p": str(port), "d": home}

    def fill(text: str) -> str:
        return re.sub(r"%(.)", lambda match: tokens.get(match[1], match[0]), text)

    def paths(values: list[str]) -> tuple[str, ...]:
        return tuple(os.path.expanduser(os.path.expandvars(fill(value))) for value in values)

    default_keys = [f"~/.ssh/id_{kind}" for kind in ("rsa", "ecdsa", "ed25519")]
    key_files = (*filter(None, [login.key]), *paths(options.get("identityfile", default_keys)))
    own_route = login.proxy_command or login.jump
    proxy_command = login.proxy_command if own_route else option("proxycommand")
    alias = option("hostkeyalias")
    global_known_hosts = option("globalknownhostsfile", "/etc/ssh/ssh_known_hosts")
    return SshSettings(
        login,
        _destination(login, config_file),
        hostname,
        user,
        port,
        key_files=tuple(dict.fromkeys(key_files)),
        only_listed_keys=option("identitiesonly") == "yes",
        proxy_command=fill(proxy_command) if proxy_command else None,
        jump=(login.jump if own_route else fill(option("proxyjump"))) or None,
        known_as=(alias or (hostname if port == 22 else f"[{hostname}]:{port}")).lower(),
        user_known_hosts=paths(option("userknownhostsfile", "~/.ssh/known_hosts").split()),
        global_known_hosts=paths(global_known_hosts.split()),
        accepts_new_keys=option("stricthostkeychecking") not in ("true", "yes"),
        hashes_known_hosts=option("hashknownhosts") == "yes",
        has_control_path=bool(option("controlpath")),
        forwards_agent=option("forwardagent") == "yes",
        needs_openssh=any(option(name) not in ("", "no") for name in _OPENSSH_ONLY)
        or option("verifyhostkeydns") == "true"
        or any(glob.glob(glob.escape(key) + "-cert.pub") for key in key_files),
    )
