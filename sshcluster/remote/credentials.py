"""Passphrases and passwords: asked for once, shared by all hosts, kept in memory only."""

import threading
from collections.abc import Callable
from dataclasses import dataclass, field

from sshcluster.remote.login_errors import RejectedError

MAX_QUESTIONS = 3


@dataclass(frozen=True)
class Secrets:
    passphrase: str | None = field(default=None, repr=False)
    password: str | None = field(default=None, repr=False)


class Credentials:
    def __init__(self, ask: Callable[[str], str] | None) -> None:
        self._ask = ask
        self._asking = threading.Lock()
        self._passwords: dict[str, str] = {}  # by user
        self._passphrase: str | None = None
        self._declined: set[str] = set()

    def known(self, user: str) -> Secrets:
        return Secrets(self._passphrase, self._passwords.get(user))

    def ask(self, user: str, host: str, tried: Secrets, rejection: RejectedError) -> bool:
        """Ask for what might get us in, unless another host's question already brought it."""
        if self._ask is None:
            return False
        with self._asking:
            if self.known(user) != tried:
                return True
            for key in rejection.locked_keys:
                if key not in self._declined:
                    if answer := self._ask(f"Passphrase for {key}: "):
                        self._passphrase = answer
                        return True
                    self._declined.add(key)
            if rejection.takes_password and user not in self._declined:
                if answer := self._ask(f"Password for {user}@{host}: "):
                    self._passwords[user] = answer
                    return True
                self._declined.add(user)
            return False
