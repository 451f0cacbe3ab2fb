"""Child processes on the operator's machine as pipes, and that machine as a host."""

import contextlib
import os
import pwd
import selectors
import socket
import subprocess
import threading
from collections.abc import Iterable, Mapping, Sequence

from sshcluster.base import quoting, threads
from sshcluster.remote.link import Link

_WRITE_SECONDS = 60
_LOGIN_PATH = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"


class ProcessPipe:
    def __init__(
        self, argv: Sequence[str], env: Mapping[str, str] | None = None, cwd: str | None = None
    ) -> None:
        # A socket takes a time-out where a pipe does not.
        self._input, theirs = socket.socketpair()
        self._input.settimeout(_WRITE_SECONDS)
        with theirs:
            # In a session of its own it gets neither our terminal nor our Ctrl-C.
            self._process = subprocess.Popen(
                argv,
                stdin=theirs.fileno(),
                stdout=subprocess.PIPE,
                stderr=subprocess.PIPE,
                env=env,
                cwd=cwd,
                start_new_session=True,
            )
        self._reading = threading.Lock()
        self._open = selectors.PollSelector()
        for index, file in enumerate((self._process.stdout, self._process.stderr)):
            assert file is not None
            self._open.register(file, selectors.EVENT_READ, index)

    @property
    def running(self) -> bool:
        return self._process.poll() is None

    def write(self, data: bytes) -> None:
        # What a process that has ended left behind explains more than a broken pipe.
        with contextlib.suppress(BrokenPipeError, ConnectionResetError):
            self._input.sendall(data)

    def feed(self, chunks: Iterable[bytes]) -> None:
        self._input.settimeout(None)
        for chunk in chunks:
            self._input.sendall(chunk)
        self._input.shutdown(socket.SHUT_WR)

    def read(self, timeout: float) -> tuple[bytes, bytes] | None:
        with self._reading:
            if not self._open.get_map():
                return None
            ended = not self.running
            received = [b"", b""]
            ready = self._open.select(0 if ended else timeout)
            for key, _ in ready:
                received[key.data] = os.read(key.fd, 65536)
                if not received[key.data]:
                    self._open.unregister(key.fileobj)
            return None if ended and not ready else (received[0], received[1])

    def close(self) -> None:
        with contextlib.suppress(OSError):
            self._input.shutdown(socket.SHUT_RDWR)
        threads.background(self._reap)

    def _reap(self) -> None:
        try:
            self._process.wait(1)
        except subprocess.TimeoutExpired:
            self._process.kill()
        with self._reading:
            self._open.close()
            self._input.close()
            self._process.__exit__(None, None, None)


class LocalLink(Link):
    """The operator's own machine. It starts from a login's environment, not from ours."""

    def __init__(self) -> None:
        account = pwd.getpwuid(os.getuid())
        self._env = {
            "HOME": os.path.expanduser("~"),
            "USER": account.pw_name,
            "LOGNAME": account.pw_name,
            "SHELL": account.pw_shell,
            "PATH": _LOGIN_PATH,
            **_inherited("LANG", "XDG_RUNTIME_DIR", "SSH_AUTH_SOCK", "KRB5CCNAME"),
        }

    def spawn(self) -> ProcessPipe:
        return ProcessPipe(quoting.BOOTSTRAP, self._env, self._env["HOME"])

    def dial(self, host: str, port: int) -> ProcessPipe:
        relay = 'exec 3<>"/dev/tcp/$0/$1" 4<&0; cat <&4 >&3 2>&- & exec cat <&3'
        return ProcessPipe(["bash", "-c", relay, host, str(port)])

    def terminal(self, script: str) -> list[str]:
        variables = (f"{name}={value}" for name, value in (self._env | _inherited("TERM")).items())
        return ["env", "-i", *variables, "bash", "--norc", "-c", script]


def _inherited(*names: str) -> dict[str, str]:
    return {name: os.environ[name] for name in names if name in os.environ}


def is_this_machine(host: str) -> bool:
    """Only an address of our own can be bound."""
    try:
        found = socket.getaddrinfo(host, 0, type=socket.SOCK_DGRAM)
    except (OSError, UnicodeError):
        return False
    for family, kind, _, _, address in found:
        with contextlib.suppress(OSError), socket.socket(family, kind) as probe:
            probe.bind(address)
            # With ip_nonlocal_bind any address binds, but only our own can be sent from.
            probe.connect((address[0], 9, *address[2:]))
            return True
    return False
