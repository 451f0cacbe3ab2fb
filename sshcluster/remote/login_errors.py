"""Why a login failed, in the same words for paramiko and for the system's ssh."""

from collections.abc import Sequence

from sshcluster.base import quoting
from sshcluster.base.errors import HostError, UnreachableError


class UnresolvedError(HostError):
    """A name that is not known here; the head may still know it."""

    def __init__(self) -> None:
        fix = "Check its spelling, or use its IP address."
        super().__init__("resolve", "the name does not resolve", fix)


class RejectedError(HostError):
    """The server accepted nothing that we could offer without asking the user."""

    def __init__(self, user: str, methods: Sequence[str], locked_keys: Sequence[str]) -> None:
        self.locked_keys = tuple(locked_keys)
        self.takes_password = bool({"password", "keyboard-interactive"}.intersection(methods))
        if locked_keys:
            message = f"the key {locked_keys[0]} needs its passphrase"
            fix = f"Run `ssh-add {quoting.quote(locked_keys[0])}`, or run this in a terminal."
        else:
            message = f"the login as {user} was rejected (the host takes: {', '.join(methods)})"
            fix = "Check auth.ssh_user and auth.ssh_private_key; `ssh-copy-id` installs a key."
            if self.takes_password:
                fix += " A password can only be asked for in a terminal."
        super().__init__("login", message, fix)


class IncompatibleError(HostError):
    """paramiko and the server have nothing in common; the system's ssh may."""


def unreachable(port: int, cause: str, output: Sequence[str] = ()) -> HostError:
    if "refused" in cause.lower():
        message = "refuses connections"
        fix = "Start sshd there, or correct the port."
    elif "banner" in cause.lower() or "kex_exchange" in cause:
        message = "is open, but no SSH greeting came"
        fix = "Check that it is sshd's port, and that sshd is not overloaded or banning you."
    else:
        silent = "timed out" in cause.lower()
        message = "does not answer" if silent else f"cannot be reached ({cause})"
        fix = "Check that the host is on, that its address is right, and your firewalls."
    return UnreachableError("connect", f"SSH port {port} {message}", fix, output)


def login_files_hang(output: Sequence[str]) -> HostError:
    fix = (
        "Find the line of ~/.bashrc or ~/.bash_profile that waits: `ssh HOST bash -lixc true`. "
        "If they are only slow, raise provider.sshcluster.timeouts.silence."
    )
    return UnreachableError("shell", "its login files hang", fix, output[-4:])


def host_key_changed(name: str, file: str) -> HostError:
    command = quoting.join(["ssh-keygen", "-f", file, "-R", name])
    fix = f"If it was reinstalled, run `{command}`. If not, someone may be listening in."
    return HostError("host-key", "its host key has changed", fix)


def host_key_unknown() -> HostError:
    message = "its host key is not known, and StrictHostKeyChecking forbids adding it"
    return HostError("host-key", message, "Check the key and add it to your known_hosts.")


def host_key_revoked() -> HostError:
    return HostError("host-key", "its host key is revoked", "Ask its administrator for a new one.")
