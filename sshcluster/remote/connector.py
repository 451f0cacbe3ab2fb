"""Login -> Link: which route to take, and which SSH implementation to take it with."""

import contextlib
import os
import pwd
import socket
import subprocess
import tempfile
import threading
from collections import defaultdict
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from typing import Any

from sshcluster import threads
from sshcluster.config.hosts import parse_login
from sshcluster.errors import HostError, UnreachableError
from sshcluster.model import Login, SshOptions, Timeouts
from sshcluster.remote import known_hosts, login_errors, ssh_settings
from sshcluster.remote.credentials import MAX_QUESTIONS, Credentials, Secrets
from sshcluster.remote.link import Link
from sshcluster.remote.login_errors import IncompatibleError, RejectedError, UnresolvedError
from sshcluster.remote.openssh_link import OpenSshLink, has_users_master
from sshcluster.remote.paramiko_link import ParamikoLink, read_ssh_config
from sshcluster.remote.process import LocalLink, is_this_machine
from sshcluster.remote.shell import clean_lines
from sshcluster.remote.ssh_settings import SshSettings

SshLink = ParamikoLink | OpenSshLink

_DIRECT_HEAD_START = 2.0
_MAX_HOPS = 8
# A proxy command may log in to one jump host each time; sshd's MaxStartups drops from 10 on.
_PROXY_LOGINS_AT_ONCE = 8


@dataclass(frozen=True)
class Route:
    settings: SshSettings
    via: "Route | None"


class Connector:
    def __init__(
        self, options: SshOptions, timeouts: Timeouts, ask_secret: Callable[[str], str] | None
    ) -> None:
        self._options = options
        self._timeouts = timeouts
        self._credentials = Credentials(ask_secret)
        self._gateways: dict[tuple[Route, bool], SshLink] = {}
        self._gateway_failures: dict[tuple[Route, bool], tuple[HostError, threads.Deadline]] = {}
        self._gateway_locks: dict[tuple[Route, bool], threading.Lock] = defaultdict(threading.Lock)
        self._routes: dict[tuple[Login, int], Route] = {}
        self._route_locks: dict[tuple[Login, int], threading.Lock] = defaultdict(threading.Lock)
        self._proxy_logins = threading.Semaphore(_PROXY_LOGINS_AT_ONCE)

    def connect(self, login: Login, head: Login | None = None) -> Link:
        """Reach a host; failing that, reach it through `head`."""
        route = self._route(login)
        if self._is_local(route):
            return LocalLink()
        if login.key and not os.path.isfile(login.key):
            raise login_errors.key_missing(login.key)
        if head is None:
            return self._open(route)
        reached = threading.Event()
        direct = threads.background(lambda: self._open(route, reached=reached))
        direct.add_done_callback(lambda _: reached.set())
        if reached.wait(_DIRECT_HEAD_START) and not _no_way(direct.exception()):
            return direct.result()
        gateway = self._route(head)
        if self._is_local(gateway):
            return direct.result()
        detour = Route(replace(route.settings, proxy_command=None), gateway)
        through_head = threads.background(lambda: self._open(detour))
        if winner := threads.first_success([direct, through_head], lambda link: link.close()):
            return winner.result()
        # Where only the head got as far as the host's sshd, its answer is the one that helps.
        error = through_head.exception()
        got_further = isinstance(error, HostError) and not _no_way(error) and error.check != "jump"
        return (through_head if got_further and _no_way(direct.exception()) else direct).result()

    def close(self) -> None:
        for link in list(self._gateways.values()):
            link.close()

    def _route(self, login: Login, depth: int = 0) -> Route:
        with self._route_locks[login, depth]:  # a jump host's is asked for by every host behind it
            if (login, depth) not in self._routes:
                self._routes[login, depth] = self._find_route(login, depth)
            return self._routes[login, depth]

    def _find_route(self, login: Login, depth: int) -> Route:
        config = self._options.config_file
        if ssh_settings.has_openssh():
            options = ssh_settings.ask_openssh(login, config)
        elif self._options.transport == "openssh" or self._options.for_terminal:
            raise HostError(
                "ssh-config", "there is no `ssh` on this machine", "Install OpenSSH's client."
            )
        else:
            options = read_ssh_config(login.host, config)
        settings = ssh_settings.settings_from(options, login, config)
        if not settings.jump:
            return Route(settings, None)
        if depth > _MAX_HOPS:
            raise HostError(
                "ssh-config", "its jump hosts form a loop", "Check your ProxyJump lines."
            )
        earlier, _, last = settings.jump.rpartition(",")
        try:
            hop = replace(
                parse_login(last.removeprefix("ssh://")), key=login.key, jump=earlier or None
            )
        except ValueError as error:
            raise HostError("ssh-config", str(error), "Check your ProxyJump lines.") from error
        return Route(settings, self._route(hop, depth + 1))

    def _is_local(self, route: Route) -> bool:
        settings = route.settings
        return (
            self._options.transport == "auto"
            and not (route.via or settings.proxy_command)
            and settings.port == 22
            and settings.user == pwd.getpwuid(os.getuid()).pw_name
            and is_this_machine(settings.hostname)
        )

    def _open(
        self, route: Route, openssh: bool = False, reached: threading.Event | None = None
    ) -> SshLink:
        settings = route.settings
        for questions_left in range(MAX_QUESTIONS, -1, -1):
            secrets = self._credentials.known(settings.user)
            try:
                with self._proxy_logins if settings.proxy_command else contextlib.nullcontext():
                    return self._log_in(route, secrets, openssh, reached or threading.Event())
            except RejectedError as rejection:
                asked = questions_left and self._credentials.improve(
                    settings.user, settings.login.host, secrets, rejection
                )
                if not asked:
                    raise
        raise AssertionError("the last round returns or raises")

    def _log_in(
        self, route: Route, secrets: Secrets, openssh: bool, reached: threading.Event
    ) -> SshLink:
        settings, transport = route.settings, self._options.transport
        may_switch = transport == "auto" and ssh_settings.has_openssh()
        openssh = openssh or transport == "openssh" or self._options.for_terminal
        if not (openssh or (may_switch and _needs_openssh(settings))):
            try:
                with self._socket(route) as sock:
                    reached.set()
                    return ParamikoLink(settings, sock, secrets, self._timeouts)
            except (RejectedError, IncompatibleError):
                # Kerberos, a hardware key or a key format that paramiko lacks may still work.
                if not may_switch:
                    raise
        proxy_command = settings.proxy_command
        if route.via:
            gateway = self._gateway(route.via, openssh=True)
            assert isinstance(gateway, OpenSshLink)
            proxy_command = gateway.tunnel_command(settings.hostname, settings.port)
        return OpenSshLink(settings, proxy_command, secrets, self._timeouts)

    def _gateway(self, route: Route, openssh: bool) -> SshLink:
        """One connection to a jump host serves every host behind it, and so does one failure."""
        key = (route, openssh)
        with self._gateway_locks[key]:
            error, fresh = self._gateway_failures.get(key, (None, None))
            if error and fresh and not fresh.passed:
                raise error
            if key not in self._gateways or not self._gateways[key].alive:
                try:
                    self._gateways[key] = self._open(route, openssh)
                except HostError as cause:
                    kind = UnreachableError if isinstance(cause, UnreachableError) else HostError
                    message = f"its jump host {route.settings.login.host}: {cause.message}"
                    error = kind("jump", message, cause.fix, cause.output)
                    self._gateway_failures[key] = (error, threads.Deadline(0.5))
                    raise error from cause
            return self._gateways[key]

    @contextlib.contextmanager
    def _socket(self, route: Route) -> Iterator[Any]:
        settings = route.settings
        gateway = self._gateway(route.via, openssh=False) if route.via else None
        command = settings.proxy_command
        if isinstance(gateway, OpenSshLink):
            command = gateway.tunnel_command(settings.hostname, settings.port)
        if command:
            with _proxied(command) as sock:
                yield sock
            return
        try:
            if isinstance(gateway, ParamikoLink):
                connected: Any = gateway.tunnel(settings.hostname, settings.port)
            else:
                connected = _dial(settings.hostname, settings.port, self._timeouts.connect)
        except (socket.gaierror, UnicodeError) as error:
            raise login_errors.unresolved() from error
        except OSError as error:
            raise login_errors.unreachable(settings.port, error.strerror or str(error)) from error
        yield connected


def _no_way(error: BaseException | None) -> bool:
    return isinstance(error, UnreachableError | UnresolvedError)


def _needs_openssh(settings: SshSettings) -> bool:
    by_authority = any(e.marker == "@cert-authority" for e in known_hosts.entries_for(settings))
    return settings.needs_openssh or by_authority or has_users_master(settings)


def _dial(host: str, port: int, timeout: float) -> socket.socket:
    sock = socket.create_connection((host, port), timeout)
    sock.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return sock


@contextlib.contextmanager
def _proxied(command: str) -> Iterator[socket.socket]:
    ours, theirs = socket.socketpair()
    with tempfile.TemporaryFile() as complaints:
        with theirs:
            process = subprocess.Popen(
                ["/bin/sh", "-c", f"exec {command}"],
                stdin=theirs.fileno(),
                stdout=theirs.fileno(),
                stderr=complaints,
                start_new_session=True,
            )
        threads.background(process.wait)
        try:
            yield ours
        except UnreachableError as error:
            process.kill()
            complaints.seek(0)
            fix = "Run the proxy command by hand to see why."
            said = clean_lines(complaints.read())[-4:]
            raise UnreachableError(
                "connect", "the proxy did not lead to sshd", fix, said
            ) from error
