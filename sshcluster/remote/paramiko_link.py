"""SSH inside our own process. The one module that imports fabric and paramiko."""

import contextlib
import functools
import logging
import os
import socket
import threading
from collections.abc import Callable, Iterable, Iterator
from typing import Any

import fabric
import paramiko

from sshcluster import quoting, threads
from sshcluster.errors import HostError
from sshcluster.model import Timeouts
from sshcluster.remote import known_hosts, login_errors
from sshcluster.remote.credentials import Secrets
from sshcluster.remote.link import Pipe
from sshcluster.remote.ssh_settings import Options, SshSettings

# Without a handler, paramiko's thread prints a traceback for every missing banner.
logging.getLogger("paramiko").addHandler(logging.NullHandler())
_LOADING_KEY = threading.Lock()


def read_ssh_config(host: str, config_file: str | None) -> Options:
    """For machines with no OpenSSH to ask."""
    config = fabric.Config(runtime_ssh_path=config_file, lazy=True)
    config.load_ssh_config()
    found = {"user": config.user, **config.base_ssh_config.lookup(host)}
    return {k: v if isinstance(v, list) else [v] for k, v in found.items() if v is not None}


def _empty_config() -> Any:
    """It must read no files. A connection writes to it, so threads cannot share one."""
    return fabric.Config(ssh_config=paramiko.SSHConfig(), lazy=True)


@contextlib.contextmanager
def _as_os_error() -> Iterator[None]:
    try:
        yield
    except (paramiko.SSHException, paramiko.SFTPError, EOFError) as error:
        raise OSError(str(error) or "connection closed") from error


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


class ParamikoLink:
    def __init__(
        self, settings: SshSettings, sock: Any, secrets: Secrets, timeouts: Timeouts
    ) -> None:
        self._timeouts = timeouts
        self._sock = sock
        self._connection = fabric.Connection(
            "host",  # fabric would take a name apart again; the socket is already connected
            user=settings.user,
            config=_empty_config(),
            connect_timeout=timeouts.connect,
            connect_kwargs={
                "sock": sock,
                "banner_timeout": timeouts.connect,
                "auth_timeout": timeouts.probe,
                "auth_strategy": _Authentication(settings, secrets),
                "transport_factory": functools.partial(_transport, settings),
            },
        )
        self._connection.client.set_missing_host_key_policy(_HostKeyPolicy(settings))
        try:
            threads.within(timeouts.connect + timeouts.probe, self._connection.open)
        except paramiko.ssh_exception.IncompatiblePeer as error:
            self.close()
            fix = "Install OpenSSH's client, which sshcluster then uses for this host."
            raise login_errors.IncompatibleError("login", str(error), fix) from error
        except (paramiko.SSHException, OSError, EOFError) as error:
            self.close()
            silent = isinstance(error, EOFError) or "No existing session" in str(error)
            raise login_errors.unreachable(
                settings.port, "banner" if silent else str(error)
            ) from error
        except HostError:
            self.close()
            raise
        self._transport: paramiko.Transport = self._connection.transport
        self._transport.set_keepalive(30)

    @property
    def alive(self) -> bool:
        return self._transport.is_active()

    def spawn(self) -> Pipe:
        return self._session(
            lambda channel: channel.exec_command(f"exec {quoting.join(quoting.BOOTSTRAP)}")
        )

    def spawn_sftp(self) -> Pipe:
        return self._session(lambda channel: channel.invoke_subsystem("sftp"))

    def dial(self, host: str, port: int) -> Pipe:
        return ChannelPipe(self.tunnel(host, port))

    def terminal(self, script: str) -> list[str]:
        raise OSError("a terminal needs the system's ssh")

    def _session(self, start: Callable[[paramiko.Channel], None]) -> Pipe:
        with _as_os_error():
            channel = self._transport.open_session(timeout=self._timeouts.silence)
            channel.settimeout(self._timeouts.probe)
            threads.within(self._timeouts.silence, lambda: start(channel))
        return ChannelPipe(channel)

    def tunnel(self, host: str, port: int) -> paramiko.Channel:
        with _as_os_error():
            return self._transport.open_channel(
                "direct-tcpip", (host, port), ("127.0.0.1", 0), timeout=self._timeouts.connect
            )

    def close(self) -> None:
        # Shutting the socket first frees any thread that is blocked in it.
        with contextlib.suppress(OSError), _as_os_error():
            if isinstance(self._sock, socket.socket):
                self._sock.shutdown(socket.SHUT_RDWR)
        with contextlib.suppress(OSError), _as_os_error():
            self._connection.client.close()
            self._sock.close()


def _transport(settings: SshSettings, sock: Any, **options: Any) -> paramiko.Transport:
    """Ask for a kind of host key that we know, or an unchanged host would look changed."""
    transport = paramiko.Transport(sock, **options)
    known = {entry.kind for entry in known_hosts.entries_for(settings) if not entry.marker}
    if "ssh-rsa" in known:
        known |= {"rsa-sha2-512", "rsa-sha2-256"}
    security = transport.get_security_options()
    security.key_types = sorted(security.key_types, key=lambda kind: kind not in known)
    return transport


class _HostKeyPolicy(paramiko.MissingHostKeyPolicy):
    def __init__(self, settings: SshSettings) -> None:
        self._settings = settings

    def missing_host_key(self, client: Any, hostname: str, key: paramiko.PKey) -> None:
        known_hosts.check(self._settings, key.get_name(), key.get_base64())


class _Authentication:
    def __init__(self, settings: SshSettings, secrets: Secrets) -> None:
        self._settings = settings
        self._secrets = secrets

    def authenticate(self, transport: paramiko.Transport) -> None:
        user, password = self._settings.user, self._secrets.password
        try:
            methods = transport.auth_none(user)
        except paramiko.BadAuthenticationType as answer:
            methods = list(answer.allowed_types)
        except paramiko.AuthenticationException:
            methods = ["publickey"]
        with contextlib.closing(paramiko.Agent()) as agent:
            for key in self._keys(agent) if "publickey" in methods else ():
                if transport.is_authenticated() or not transport.is_active():
                    break
                # A refused RSA key is a plain SSHException.
                with contextlib.suppress(paramiko.SSHException, EOFError):
                    if further := transport.auth_publickey(user, key):
                        methods = further
                        break
        if password and not transport.is_authenticated():
            with contextlib.suppress(paramiko.SSHException, EOFError):
                transport.auth_password(user, password)
        if not transport.is_authenticated():
            locked = locked_keys(self._settings, self._secrets) if "publickey" in methods else []
            raise login_errors.RejectedError(user, methods, locked)

    def _keys(self, agent: paramiko.Agent) -> Iterator[paramiko.PKey]:
        """Listed keys first: a full agent would use up the server's MaxAuthTries."""
        held = list(agent.get_keys())
        for path in self._settings.key_files:
            public = _public_half(path)
            from_agent = next((key for key in held if key.get_base64() in public), None)
            if from_agent:
                held.remove(from_agent)
            if isinstance(
                key := from_agent or _load(path, self._secrets.passphrase), paramiko.PKey
            ):
                yield key
        if not self._settings.only_listed_keys:
            yield from held


def locked_keys(settings: SshSettings, secrets: Secrets) -> list[str]:
    return [path for path in settings.key_files if _load(path, secrets.passphrase) == "locked"]


def _public_half(path: str) -> list[str]:
    with contextlib.suppress(OSError), open(path + ".pub", errors="replace") as file:
        return file.read().split()
    return []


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

    def send(self, data: bytes) -> int:
        self._pipe.write(data)
        return len(data)

    def recv(self, size: int) -> bytes:
        deadline = threads.Deadline(self._silence)
        while not self._unread and (received := self._pipe.read(0.2)) is not None:
            self._unread = received[0]
            if deadline.passed:
                raise TimeoutError("timed out")
        data, self._unread = self._unread[:size], self._unread[size:]
        return data

    def recv_ready(self) -> bool:
        return bool(self._unread)

    def get_name(self) -> str:
        return "sftp"

    def close(self) -> None:
        self._pipe.close()


@contextlib.contextmanager
def sftp_over(pipe: Pipe, silence: float) -> Iterator[paramiko.SFTPClient]:
    sock: Any = _PipeAsSocket(pipe, silence)
    with contextlib.closing(pipe), _as_os_error():
        yield paramiko.SFTPClient(sock)
