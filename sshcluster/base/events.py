"""What the logic tells, and asks, whoever is watching."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from sshcluster.base.model import Report


def ignore(*_: object) -> None:
    """The callback of a caller that does not want to be told."""


@dataclass(frozen=True)
class Event:
    host: str
    text: str


class Progress(Event):
    """A host has moved on to something new."""


class Warned(Progress):
    """A warning, told as it is found. The report has it again, with its fix."""


class Measured(Progress):
    """How far a long transfer has come. Even a command that is otherwise quiet shows it."""


class Output(Event):
    """A line for that host's log: a command, or something it printed."""


@dataclass(frozen=True)
class Operator:
    """The person at the keyboard. The questions are None when there is no terminal."""

    emit: Callable[[Event], None] = ignore
    confirm: Callable[[str, Sequence[str]], bool] | None = None
    ask_secret: Callable[[str], str] | None = None
    # Hosts that have rejected a login. `watch` shares this among its commands, to avoid a ban.
    rejections: dict[Any, Any] | None = None


@dataclass(frozen=True)
class Notice:
    """Something that `watch` saw or did."""

    event: str
    host: str | None
    message: str
    report: Report
    advice: str = ""  # follows the message, for someone who runs `watch` themselves
