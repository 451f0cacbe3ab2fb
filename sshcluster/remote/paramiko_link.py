"""SSH inside our own process. The one module that imports fabric and paramiko."""

import contextlib
import functools
import logging
import os
import socket
import threading
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import Any

import paramiko
from paramiko.common import cMSG_CHANNEL_CLOSE, cMSG_CHANNEL_EOF, cMSG_CHANNEL_REQUEST

from sshcluster.base import threads
from sshcluster.base.model import Timeouts
from sshcluster.remote import known_hosts, login_errors
from sshcluster.remote.credentials import Secrets
from sshcluster.remote.link import BOOTSTRAP_COMMAND, Link, Pipe
from sshcluster.remote.ssh_settings import Options, SshSettings

# Without a handler, paramiko's thread prints a traceback for every missing banner.
logging.getLogger("paramiko").addHandler(logging.NullHandler())
_LOADING_KEY = threading.Lock()


def read_ssh_config(host: str, config_file: str | None) -> Options:
    """For machines with no OpenSSH to ask."""
    import fabric  # slow to load, and rarely needed

    config = fabric.Config(runtime_ssh_path=config_file, lazy=True)
    config.load_ssh_config()
    found = {"user": config.user, **config.base_ssh_config.lookup(host)}
    return {k: v if isinstance(v, list) else [v] for k, v in found.items() if v is not None}


@contextlib.contextmanager
def _as_os_error() -> Iterator[None]:
    try:
        yield
    except (paramiko.SSHException, paramiko.SFTPError, EOFError) as error:
        raise OSError(str(error) or "connection closed") from error


class _NothingAfterClose:
    """Takes the place of a channel's transport.

    paramiko lets one thread's data follow another's CLOSE. sshd then ends the whole connection, or
    hands the data to the next channel, which has been given the same number.
    """

    def __init__(self, channel: paramiko.Channel) -> None:
        self._transport = channel.get_transport()
        self._sending = threading.Lock()
        self._has_sent_close = channel.closed

    def __getattr__(self, name: str) -> Any:
        return getattr(self._transport, name)

    def _send_user_message(self, message: paramiko.Message) -> None:
        kind = message.asbytes()[:1]
        # A connection in a tunnel closes it from its own thread, where no error is caught.
        ignored = (EOFError, OSError) if kind in (cMSG_CHANNEL_EOF, cMSG_CHANNEL_CLOSE) else ()
        with self._sending, contextlib.suppress(*ignored):
            if not self._has_sent_close:
                self._has_sent_close = kind == cMSG_CHANNEL_CLOSE
                self._transport._send_user_message(message)  # type: ignore[attr-defined]


def _safe_for_threads(channel: paramiko.Channel) -> paramiko.Channel:
    channel.transport = _NothingAfterClose(channel)  # type: ignore[assignment]
    return channel


class _Activity(threading.Event):
    def clear(self) -> None:
        """One buffer that runs empty must not hide what has come in the other."""


class ChannelPipe:
    def __init__(self, channel: paramiko.Channel) -> None:
        self._channel = channel
        self._activity = _Activity()
        # channel.fileno() would cost two descriptors, which 200 hosts cannot afford.
        for buffer in (channel.in_buffer, channel.in_stderr_buffer):
            buffer.set_event(self._activity)

    def write(self, data: bytes) -> None:
        try:
            with _as_os_error():
                self._channel.sendall(data)
        except OSError:
            # What a process that has ended left behind explains more than this.
            if not self._channel.closed:
                raise

    def feed(self, chunks: Iterable[bytes]) -> None:
        self._channel.settimeout(None)
        with _as_os_error():
            for chunk in chunks:
                self._channel.sendall(chunk)
            self._channel.shutdown_write()

    def read(self, timeout: float) -> tuple[bytes, bytes] | None:
        channel = self._channel
        threading.Event.clear(self._activity)
        ended = channel.closed or channel.eof_received
        if not (ended or channel.recv_ready() or channel.recv_stderr_ready()):
            self._activity.wait(timeout)
        with _as_os_error():
            stdout = channel.recv(1 << 20) if channel.recv_ready() else b""
            stderr = channel.recv_stderr(1 << 20) if channel.recv_stderr_ready() else b""
        return None if ended and not (stdout or stderr) else (stdout, stderr)

    def close(self) -> None:
        with contextlib.suppress(OSError), _as_os_error():
            self._channel.close()


class ParamikoLink(Link):
    def __init__(
        self, settings: SshSettings, sock: Any, secrets: Secrets, timeouts: Timeouts
    ) -> None:
        self._settings = settings
        self._timeouts = timeouts
        self._sock = sock
        self._transport = paramiko.Transport(sock)
        with contextlib.ExitStack() as on_failure:
            on_failure.callback(self.close)
            try:
                threads.within(timeouts.connect + timeouts.probe, lambda: self._log_in(secrets))
            except paramiko.ssh_exception.IncompatiblePeer as error:
                fix = "Install OpenSSH's client, which sshcluster then uses for this host."
                raise login_errors.IncompatibleError("login", str(error), fix) from error
            except (paramiko.SSHException, OSError, EOFError) as error:
                silent = isinstance(error, EOFError) or "No existing session" in str(error)
                cause = "banner" if silent else str(error)
                raise login_errors.unreachable(settings.port, cause) from error
            on_failure.pop_all()

    def _log_in(self, secrets: Secrets) -> None:
        settings = self._settings
        transport = self._transport
        # Ask for a kind of host key that we know, or an unchanged host would look changed.
        known = {entry.kind for entry in known_hosts.entries_for(settings) if not entry.marker}
        if "ssh-rsa" in known:
            known |= {"rsa-sha2-512", "rsa-sha2-256"}
        security = transport.get_security_options()
        security.key_types = sorted(security.key_types, key=lambda kind: kind not in known)
        # GCM needs no second pass for a checksum, which shows when an environment is sent.
        security.ciphers = sorted(security.ciphers, key=lambda cipher: "-gcm" not in cipher)
        transport.banner_timeout = self._timeouts.connect
        transport.auth_timeout = self._timeouts.probe
        transport.start_client(timeout=self._timeouts.connect)
        host_key = transport.get_remote_server_key()
        known_hosts.check(settings, host_key.get_name(), host_key.get_base64())
        _authenticate(transport, settings, secrets)
        transport.set_keepalive(30)
        # Each transport's thread would wake ten times a second. `close` wakes it when it has to.
        self._sock.settimeout(5)

    @property
    def alive(self) -> bool:
        return self._transport.is_active()

    def ping(self) -> bool:
        with contextlib.suppress(OSError):
            self._session(lambda _: None).close()
            return True
        return False

    def spawn(self) -> Pipe:
        return self._session(self._exec_without_waiting)

    def _exec_without_waiting(self, channel: paramiko.Channel) -> None:
        """So that the script goes in the same round trip. A refusal closes the channel."""
        request = paramiko.Message()
        request.add_byte(cMSG_CHANNEL_REQUEST)
        request.add_int(channel.remote_chanid)
        request.add("exec", True, BOOTSTRAP_COMMAND)
        channel.get_transport()._send_user_message(request)  # type: ignore[attr-defined]

    def spawn_sftp(self) -> Pipe:
        return self._session(lambda channel: channel.invoke_subsystem("sftp"))

    def dial(self, host: str, port: int) -> Pipe:
        return ChannelPipe(self.tunnel(host, port))

    def _session(self, start: Callable[[paramiko.Channel], None]) -> Pipe:
        with _as_os_error():
            channel = _safe_for_threads(
                self._transport.open_session(timeout=self._timeouts.silence)
            )
            channel.settimeout(self._timeouts.probe)
            if self._settings.forwards_agent and "SSH_AUTH_SOCK" in os.environ:
                channel.request_forward_agent(paramiko.agent.AgentClientProxy)
            threads.within(self._timeouts.silence, lambda: start(channel))
        return ChannelPipe(channel)

    def tunnel(self, host: str, port: int) -> paramiko.Channel:
        with _as_os_error():
            channel = self._transport.open_channel(
                "direct-tcpip", (host, port), ("127.0.0.1", 0), timeout=self._timeouts.connect
            )
        return _safe_for_threads(channel)

    def close(self) -> None:
        with contextlib.suppress(OSError):
            if isinstance(self._sock, socket.socket):
                self._sock.shutdown(socket.SHUT_RDWR)  # frees any thread that is blocked in it
        with contextlib.suppress(OSError), _as_os_error():
            self._transport.close()
            self._sock.close()


def _authenticate(transport: paramiko.Transport, settings: SshSettings, secrets: Secrets) -> None:
    with contextlib.closing(paramiko.Agent()) as agent:
        keys = list(_keys(agent, settings, secrets))
        # Asking first costs two round trips. Many keys could use up the tries before we had asked.
        methods = _methods(transport, settings.user) if len(keys) > 2 else None
        for key in keys if methods is None or "publickey" in methods else ():
            if transport.is_authenticated() or not transport.is_active():
                break
            # A refused RSA key is a plain SSHException.
            with contextlib.suppress(paramiko.SSHException, EOFError):
                if further := transport.auth_publickey(settings.user, key):
                    methods = further
                    break
    if methods is None:
        methods = [] if transport.is_authenticated() else _methods(transport, settings.user)
    if secrets.password and not transport.is_authenticated():
        with contextlib.suppress(paramiko.SSHException, EOFError):
            transport.auth_password(settings.user, secrets.password)
    if not transport.is_authenticated():
        locked = locked_keys(settings, secrets) if "publickey" in methods else []
        raise login_errors.RejectedError(settings.user, methods, locked)


def _methods(transport: paramiko.Transport, user: str) -> list[str]:
    try:
        return transport.auth_none(user)
    except paramiko.BadAuthenticationType as answer:
        return list(answer.allowed_types)
    except (paramiko.SSHException, EOFError):
        return ["publickey"]


def _keys(agent: paramiko.Agent, settings: SshSettings, secrets: Secrets) -> Iterator[Any]:
    """Listed keys first: a full agent would use up the server's MaxAuthTries."""
    held = list(agent.get_keys())
    for key in held:
        # Before 5.1, paramiko reads this attribute from a FIDO key that lacks it.
        key.public_blob = getattr(key, "public_blob", None)
    for path in settings.key_files:
        public = ""
        with contextlib.suppress(OSError):
            public = Path(f"{path}.pub").read_text(errors="replace")
        if in_agent := next((key for key in held if key.get_base64() in public), None):
            held.remove(in_agent)
            yield in_agent
        elif isinstance(loaded := _load(path, secrets.passphrase), paramiko.PKey):
            yield loaded
    if not settings.only_listed_keys:
        yield from held


def locked_keys(settings: SshSettings, secrets: Secrets) -> list[str]:
    return [path for path in settings.key_files if _load(path, secrets.passphrase) == "locked"]


def _load(path: str, passphrase: str | None) -> paramiko.PKey | str | None:
    with _LOADING_KEY:
        return _load_once(path, passphrase)


@functools.cache
def _load_once(path: str, passphrase: str | None) -> paramiko.PKey | str | None:
    """The key, "locked", or None for a file that is absent or that only OpenSSH can read."""
    locked = False
    for secret in dict.fromkeys([None, passphrase]) if os.path.isfile(path) else ():
        for kind in (paramiko.Ed25519Key, paramiko.ECDSAKey, paramiko.RSAKey):
            try:
                return kind.from_private_key_file(path, secret)
            except paramiko.PasswordRequiredException:
                locked = True
            except (paramiko.SSHException, OSError, ValueError, IndexError):
                continue
    return "locked" if locked else None


class _PipeAsSocket:
    def __init__(self, pipe: Pipe, silence: float) -> None:
        self._pipe = pipe
        self._silence = silence
        self._unread = b""
        self.close = pipe.close

    def send(self, data: bytes) -> int:
        self._pipe.write(data)
        return len(data)

    def recv(self, size: int) -> bytes:
        deadline = threads.Deadline(self._silence)
        while not self._unread and (received := self._pipe.read(0.2)) is not None:
            self._unread = received[0]
            if deadline.passed:
                raise TimeoutError("timed out")
        data = self._unread[:size]
        self._unread = self._unread[size:]
        return data

    def recv_ready(self) -> bool:
        return bool(self._unread)

    def get_name(self) -> str:
        return "sftp"


@contextlib.contextmanager
def sftp_over(pipe: Pipe, silence: float) -> Iterator[paramiko.SFTPClient]:
    sock: Any = _PipeAsSocket(pipe, silence)
    with contextlib.closing(pipe), _as_os_error():
        yield paramiko.SFTPClient(sock)
