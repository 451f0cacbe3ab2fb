"""Login -> Link: which route to take, and which SSH implementation to take it with."""

import contextlib
import os
import pwd
import resource
import socket
import subprocess
import tempfile
import threading
from collections import defaultdict
from collections.abc import Callable, Iterator
from concurrent.futures import Future
from contextlib import AbstractContextManager, contextmanager, nullcontext
from dataclasses import dataclass, replace
from functools import cache
from typing import Any

from sshcluster.base import threads
from sshcluster.base.errors import HostError, UnreachableError
from sshcluster.base.model import Login, SshOptions, Timeouts
from sshcluster.config.hosts import parse_login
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
# After a rejected login. A booting host rejects for a moment; by default, fail2ban bans whoever
# fails five times in ten minutes, and each of our logins may try two SSH clients.
_PAUSES = (30, 660, 1320, 3600)
# A proxy command may log in to one jump host each time; sshd's MaxStartups drops from 10 on.
_PROXY_LOGINS_AT_ONCE = 8
_LOGINS_THROUGH_HEAD_AT_ONCE = 32  # one thread carries them all, and more would time out
_SSH_QUESTIONS_AT_ONCE = 12  # each takes eight descriptors as it starts
_SPARE_DESCRIPTORS = 2 * threads.MAX_PARALLEL + 10 * _SSH_QUESTIONS_AT_ONCE


@dataclass(frozen=True)
class Route:
    settings: SshSettings
    via: "Route | None"


class Connector:
    def __init__(
        self,
        options: SshOptions,
        timeouts: Timeouts,
        ask_secret: Callable[[str], str] | None,
        rejections: dict[Route, tuple[RejectedError, threads.Deadline]] | None = None,
    ) -> None:
        self._rejections = {} if rejections is None else rejections
        self._options = options
        self._wants_openssh = options.transport == "openssh" or options.for_terminal
        self._timeouts = timeouts
        self._credentials = Credentials(ask_secret)
        self._gateways: dict[tuple[Route, bool], SshLink] = {}
        self._gateway_failures: dict[tuple[Route, bool], tuple[HostError, threads.Deadline]] = {}
        self._gateway_locks: dict[tuple[Route, bool], threading.Lock] = defaultdict(threading.Lock)
        self._routes: dict[tuple[Login, int], Route] = {}
        self._route_locks: dict[tuple[Login, int], threading.Lock] = defaultdict(threading.Lock)
        self._direct: set[Route] = set()
        self._asking_ssh = threading.Semaphore(_SSH_QUESTIONS_AT_ONCE)
        self._proxy_logins = threading.Semaphore(_PROXY_LOGINS_AT_ONCE)
        self._logins_through_head = threading.Semaphore(_LOGINS_THROUGH_HEAD_AT_ONCE)

    def connect(self, login: Login, head: Login | None = None) -> Link:
        """Reach a host; failing that, reach it through `head`."""
        route = self._route(login)
        if self._is_local(route):
            return LocalLink()
        if login.key and not os.path.isfile(login.key):
            fix = "Correct auth.ssh_private_key, or remove it to use your agent and default keys."
            raise HostError("key-file", f"the key file {login.key} was not found", fix)
        if head is None:
            return self._open(route)
        if not (route.via or self._has_descriptor_for(route)):
            # A channel of the head's connection needs no file descriptor.
            with self._logins_through_head, contextlib.suppress(UnreachableError, UnresolvedError):
                if not self._is_local(gateway := self._route(head)):
                    return self._open(Route(replace(route.settings, proxy_command=None), gateway))
        reached = threading.Event()
        direct = threads.background(lambda: self._open(route, reached=reached))
        direct.add_done_callback(lambda _: reached.set())
        if reached.wait(_DIRECT_HEAD_START) and not _has_no_route(direct):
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
        head_led_on = isinstance(error, HostError) and error.check != "jump"
        if head_led_on and _has_no_route(direct) and not _has_no_route(through_head):
            return through_head.result()
        return direct.result()

    def close(self) -> None:
        for link in list(self._gateways.values()):
            link.close()

    def _has_descriptor_for(self, route: Route) -> bool:
        limit = resource.getrlimit(resource.RLIMIT_NOFILE)[0]
        if len(self._direct) < limit - min(_SPARE_DESCRIPTORS, limit // 2) or limit < 0:
            self._direct.add(route)
        return route in self._direct or self._wants_openssh

    def _route(self, login: Login, depth: int = 0) -> Route:
        with self._route_locks[login, depth]:  # a jump host's is asked for by every host behind it
            if (login, depth) not in self._routes:
                self._routes[login, depth] = self._find_route(login, depth)
            return self._routes[login, depth]

    def _find_route(self, login: Login, depth: int) -> Route:
        config = self._options.config_file
        if ssh_settings.has_openssh():
            with self._asking_ssh:
                options = ssh_settings.ask_openssh(login, config)
        elif self._wants_openssh:
            raise _bad_config("there is no `ssh` on this machine", "Install OpenSSH's client.")
        else:
            options = read_ssh_config(login.host, config)
        settings = ssh_settings.settings_from(options, login, config)
        if not settings.jump:
            return Route(settings, None)
        if depth > _MAX_HOPS:
            raise _bad_config("its jump hosts form a loop")
        earlier, _, last = settings.jump.rpartition(",")
        try:
            hop = parse_login(last.removeprefix("ssh://"))
        except ValueError as error:
            raise _bad_config(str(error)) from error
        hop = replace(hop, key=login.key, jump=earlier or None)
        return Route(settings, self._route(hop, depth + 1))

    def _is_local(self, route: Route) -> bool:
        settings = route.settings
        return (
            self._options.transport == "auto"
            and not (route.via or settings.proxy_command)
            and settings.port == 22
            and settings.user == _own_user()
            and is_this_machine(settings.hostname)
        )

    def _open(
        self, route: Route, openssh: bool = False, reached: threading.Event | None = None
    ) -> SshLink:
        user = route.settings.user
        host = route.settings.login.host
        rejection, pause = self._rejections.get(route, (None, threads.Deadline(0)))
        if rejection and not pause.passed:
            raise rejection.with_traceback(None)
        self._rejections.pop(route, None)
        questions_left = MAX_QUESTIONS
        while True:
            secrets = self._credentials.known(user)
            try:
                with self._proxy_logins if route.settings.proxy_command else nullcontext():
                    return self._log_in(route, secrets, openssh, reached or threading.Event())
            except RejectedError as error:
                if not (questions_left and self._credentials.ask(user, host, secrets, error)):
                    seconds = next((each for each in _PAUSES if each > pause.seconds), _PAUSES[-1])
                    self._rejections[route] = error, threads.Deadline(seconds)
                    raise
                questions_left -= 1

    def _log_in(
        self, route: Route, secrets: Secrets, openssh: bool, reached: threading.Event
    ) -> SshLink:
        settings = route.settings
        may_switch = self._options.transport == "auto" and ssh_settings.has_openssh()
        if not (openssh or self._wants_openssh or (may_switch and _needs_openssh(settings))):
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

    def _socket(self, route: Route) -> AbstractContextManager[Any]:
        address = route.settings.hostname, route.settings.port
        gateway = self._gateway(route.via, openssh=False) if route.via else None
        if isinstance(gateway, OpenSshLink):
            return _proxied(gateway.tunnel_command(*address))
        if route.settings.proxy_command:
            return _proxied(route.settings.proxy_command)
        try:
            if gateway:
                return nullcontext(gateway.tunnel(*address))
            sock = socket.create_connection(address, self._timeouts.connect)
            sock.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            return nullcontext(sock)
        except (socket.gaierror, UnicodeError) as error:
            raise UnresolvedError from error
        except OSError as error:
            raise login_errors.unreachable(address[1], error.strerror or str(error)) from error


@cache
def _own_user() -> str:
    """Asked once, since with no descriptor left the answer would be that there is no such user."""
    return pwd.getpwuid(os.getuid()).pw_name


def _bad_config(message: str, fix: str = "Check your ProxyJump lines.") -> HostError:
    return HostError("ssh-config", message, fix)


def _has_no_route(attempt: Future[SshLink]) -> bool:
    """A host whose login files hang counts as unreachable, but another route would not help."""
    error = attempt.exception()
    return isinstance(error, UnreachableError | UnresolvedError) and error.check != "shell"


def _needs_openssh(settings: SshSettings) -> bool:
    by_authority = any(e.marker == "@cert-authority" for e in known_hosts.entries_for(settings))
    return settings.needs_openssh or by_authority or has_users_master(settings)


@contextmanager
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
            message = "the proxy did not lead to sshd"
            said = clean_lines(complaints.read())[-4:]
            raise UnreachableError("connect", message, fix, said) from error
