"""The system's ssh, for what paramiko cannot do. All commands share one master connection."""

import contextlib
import os
import re
import shutil
import subprocess
import tempfile
from pathlib import Path

from sshcluster.base import quoting
from sshcluster.base.errors import HostError
from sshcluster.base.model import Timeouts
from sshcluster.base.threads import Deadline
from sshcluster.remote import login_errors
from sshcluster.remote.credentials import Secrets
from sshcluster.remote.link import BOOTSTRAP_COMMAND, Link
from sshcluster.remote.paramiko_link import locked_keys
from sshcluster.remote.process import ProcessPipe
from sshcluster.remote.shell import clean_lines
from sshcluster.remote.ssh_settings import SshSettings, run_openssh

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
    if settings.has_control_path:
        with contextlib.suppress(subprocess.TimeoutExpired):
            return run_openssh("-O", "check", *settings.destination, timeout=5).returncode == 0
    return False


class OpenSshLink(Link):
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
        control = f"{self._folder}/master"
        # With the master gone, ssh would quietly make a connection of its own.
        self._client = _ssh("ControlMaster=no", f"ControlPath={control}", "ProxyCommand=false")
        try:
            self._start_master(control, proxy_command, secrets, timeouts)
        except BaseException:
            self.close()
            raise

    def _start_master(
        self, control: str, proxy_command: str | None, secrets: Secrets, timeouts: Timeouts
    ) -> None:
        settings = self._settings
        has_secrets = secrets != Secrets()
        options = [
            f"ControlPath={control}",
            "ControlMaster=yes",
            "ControlPersist=no",
            "LogLevel=INFO",
            f"ConnectTimeout={max(1, round(timeouts.connect))}",
            "ServerAliveInterval=10",
            f"StrictHostKeyChecking={'accept-new' if settings.accepts_new_keys else 'yes'}",
            f"BatchMode={'no' if has_secrets else 'yes'}",
            f"NumberOfPasswordPrompts={1 if has_secrets else 0}",
        ]
        if settings.login.key:
            escaped = re.sub(r'(["\\])', r"\\\1", settings.login.key).replace("%", "%%")
            options.append(f'IdentityFile="{escaped}"')
        if proxy_command:
            options.append(f"ProxyCommand={proxy_command.replace('%', '%%')}")
        # The master waits on its stdin, so that it ends with us even if we are killed.
        argv = [*_ssh(*options), *settings.destination, f"echo {_READY}; exec cat"]
        env = {**os.environ, **self._askpass(secrets)} if has_secrets else None
        self._master = ProcessPipe(argv, env)
        deadline = Deadline(timeouts.connect + timeouts.probe)
        login_files = Deadline(timeouts.silence)
        stdout = stderr = b""
        while _READY.encode() not in stdout:
            if not os.path.exists(control):  # ssh makes it once it has logged in
                login_files.restart()
            elif login_files.passed:
                raise login_errors.login_files_hang(clean_lines(stdout))
            received = self._master.read(0.2)
            if received is None or deadline.passed:
                raise _explain(clean_lines(stderr + stdout) or ["timed out"], settings, secrets)
            stdout = stdout + received[0]
            stderr = stderr + received[1]

    def _askpass(self, secrets: Secrets) -> dict[str, str]:
        script = Path(self._folder, "askpass")
        script.write_text(_ASKPASS)
        script.chmod(0o700)
        return {
            "SSH_ASKPASS": str(script),
            "SSH_ASKPASS_REQUIRE": "force",
            # Before 8.4, ssh runs the script only when it has a DISPLAY and no terminal.
            "DISPLAY": os.environ.get("DISPLAY") or "none",
            "SSHCLUSTER_PASSPHRASE": secrets.passphrase or "",
            "SSHCLUSTER_PASSWORD": secrets.password or "",
        }

    @property
    def alive(self) -> bool:
        return self._master is None or self._master.running

    def ping(self) -> bool:
        """sshd refuses an unknown subsystem without starting a shell."""
        request = [*self._client[1:], "-s", *self._settings.destination, "sshcluster-ping"]
        with contextlib.suppress(subprocess.TimeoutExpired):
            run_openssh(*request, timeout=5)
            return self.alive
        return False

    def spawn(self) -> ProcessPipe:
        return ProcessPipe([*self._client, *self._settings.destination, BOOTSTRAP_COMMAND])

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
        return login_errors.UnresolvedError()
    if denied := re.search(r"Permission denied \((.*)\)|Too many authentication failures", said):
        methods = (denied[1] or "publickey").split(",")
        return login_errors.RejectedError(settings.user, methods, locked_keys(settings, secrets))
    if "Unable to negotiate" in said:
        message = "ssh and the host have no algorithm in common"
        return HostError("login", message, "Update one.", lines)
    known = (text for text in ("refused", "banner", "kex_exchange", "timed out") if text in said)
    return login_errors.unreachable(settings.port, next(known, lines[-1]), lines[-3:])
