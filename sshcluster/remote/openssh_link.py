"""The system's ssh, for what paramiko cannot do. All commands share one master connection."""

import os
import re
import shutil
import subprocess
import tempfile

from sshcluster import quoting
from sshcluster.errors import HostError
from sshcluster.model import Timeouts
from sshcluster.remote import login_errors
from sshcluster.remote.credentials import Secrets
from sshcluster.remote.paramiko_link import locked_keys
from sshcluster.remote.process import ProcessPipe
from sshcluster.remote.shell import clean_lines
from sshcluster.remote.ssh_settings import SshSettings
from sshcluster.threads import Deadline

_READY = "sshcluster-is-in"
# Settings meant for a person's own sessions.
_PLAIN = ("RemoteCommand=none", "ClearAllForwardings=yes", "PermitLocalCommand=no", "RequestTTY=no")
_ASKPASS = """#!/bin/sh
case $1 in *assphrase*) printenv SSHCLUSTER_PASSPHRASE;; *) printenv SSHCLUSTER_PASSWORD;; esac
"""


def _ssh(*options: str) -> list[str]:
    return ["ssh", *(word for option in (*options, *_PLAIN) for word in ("-o", option))]


def has_users_master(settings: SshSettings) -> bool:
    """Whether the user already has a connection open, perhaps after a second factor."""
    if not settings.has_control_path:
        return False
    argv = ["ssh", "-O", "check", *settings.destination]
    try:
        return not subprocess.run(
            argv, stdin=subprocess.DEVNULL, capture_output=True, timeout=5
        ).returncode
    except subprocess.TimeoutExpired:
        return False


class OpenSshLink:
    def __init__(
        self, settings: SshSettings, proxy_command: str | None, secrets: Secrets, timeouts: Timeouts
    ) -> None:
        self._settings = settings
        self._master: ProcessPipe | None = None
        self._client = _ssh("ControlMaster=no", "BatchMode=yes")
        if has_users_master(settings):
            return
        # A socket's path is limited to about 100 bytes, which macOS's TMPDIR nearly uses up.
        self._folder = tempfile.mkdtemp(prefix="sshcluster-", dir="/tmp")
        control = f"ControlPath={self._folder}/master"
        # With the master gone, ssh would quietly make a connection of its own.
        self._client = _ssh("ControlMaster=no", control, "ProxyCommand=false")
        try:
            self._start_master(control, proxy_command, secrets, timeouts)
        except BaseException:
            self.close()
            raise

    def _start_master(
        self, control: str, proxy_command: str | None, secrets: Secrets, timeouts: Timeouts
    ) -> None:
        settings = self._settings
        options = [
            control,
            "ControlMaster=yes",
            "ControlPersist=no",
            "LogLevel=INFO",
            f"ConnectTimeout={max(1, round(timeouts.connect))}",
            "ServerAliveInterval=10",
            f"StrictHostKeyChecking={'accept-new' if settings.accepts_new_keys else 'yes'}",
            f"BatchMode={'no' if secrets != Secrets() else 'yes'}",
            f"NumberOfPasswordPrompts={1 if secrets != Secrets() else 0}",
        ]
        if settings.login.key:
            escaped = re.sub(r'(["\\])', r"\\\1", settings.login.key).replace("%", "%%")
            options.append(f'IdentityFile="{escaped}"')
        if proxy_command:
            options.append(f"ProxyCommand={proxy_command.replace('%', '%%')}")
        # The master waits on its stdin, so that it ends with us even if we are killed.
        argv = [*_ssh(*options), *settings.destination, f"echo {_READY}; exec cat"]
        self._master = ProcessPipe(argv, {**os.environ, **self._askpass(secrets)})
        deadline = Deadline(timeouts.connect + timeouts.probe)
        stdout = stderr = b""
        while _READY.encode() not in stdout:
            received = self._master.read(0.2)
            if received is None or deadline.passed:
                raise _explain(clean_lines(stderr + stdout) or ["timed out"], settings, secrets)
            stdout, stderr = stdout + received[0], stderr + received[1]

    def _askpass(self, secrets: Secrets) -> dict[str, str]:
        if secrets == Secrets():
            return {}
        path = f"{self._folder}/askpass"
        with open(os.open(path, os.O_WRONLY | os.O_CREAT, 0o700), "w") as file:
            file.write(_ASKPASS)
        known = {"PASSPHRASE": secrets.passphrase, "PASSWORD": secrets.password}
        variables = {f"SSHCLUSTER_{name}": value for name, value in known.items() if value}
        return {"SSH_ASKPASS": path, "SSH_ASKPASS_REQUIRE": "force", **variables}

    @property
    def alive(self) -> bool:
        return self._master is None or self._master.running

    def spawn(self) -> ProcessPipe:
        command = f"exec {quoting.join(quoting.BOOTSTRAP)}"
        return ProcessPipe([*self._client, *self._settings.destination, command])

    def spawn_sftp(self) -> ProcessPipe:
        return ProcessPipe([*self._client, "-s", *self._settings.destination, "sftp"])

    def dial(self, host: str, port: int) -> ProcessPipe:
        return ProcessPipe(quoting.split(self.tunnel_command(host, port)))

    def terminal(self, script: str) -> list[str]:
        return [*self._client, "-qtt", *self._settings.destination, quoting.armoured(script)]

    def tunnel_command(self, host: str, port: int) -> str:
        return quoting.join([*self._client, "-W", f"[{host}]:{port}", *self._settings.destination])

    def close(self) -> None:
        if self._master:
            self._master.close()
            shutil.rmtree(self._folder, ignore_errors=True)


def _explain(lines: list[str], settings: SshSettings, secrets: Secrets) -> HostError:
    said = "\n".join(lines)
    if "REVOKED HOST KEY" in said:
        return login_errors.host_key_revoked()
    if offending := re.search(r"Offending .* key in (.*):\d+", said):
        return login_errors.host_key_changed(settings.known_as, offending[1])
    if "Host key verification failed" in said:
        return login_errors.host_key_unknown()
    if "Could not resolve hostname" in said:
        return login_errors.unresolved()
    if denied := re.search(r"Permission denied \((.*)\)|Too many authentication failures", said):
        methods = (denied[1] or "publickey").split(",")
        return login_errors.RejectedError(settings.user, methods, locked_keys(settings, secrets))
    if "Unable to negotiate" in said:
        return HostError(
            "login", "ssh and the host have no algorithm in common", "Update one.", lines
        )
    known = (text for text in ("refused", "banner", "kex_exchange", "timed out") if text in said)
    return login_errors.unreachable(settings.port, next(known, lines[-1]), lines[-3:])
