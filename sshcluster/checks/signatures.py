"""What a failed start's output and Ray's logs mean."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from sshcluster.errors import HostError, TransientError


@dataclass(frozen=True)
class Signature:
    check: str
    pattern: str
    cause: str
    fix: str
    permanent: bool = True


SIGNATURES = (
    Signature(
        "ray-flag",
        r"No such option|Invalid value for '--|Got unexpected extra argument|requires an argument",
        "this Ray refuses an argument of `ray start`",
        "Correct the start command; `ray start --help` on the host lists what it takes.",
    ),
    Signature(
        "version-mismatch",
        r"Version mismatch",
        "its Ray or Python version is not the head's",
        "Install the same versions of both on every node.",
    ),
    Signature(
        "token",
        r"AuthenticationError|InvalidAuthToken|no authentication token was found|"
        r"[Uu]nauthenticated",
        "its token is missing or is not the head's",
        "Unset RAY_AUTH_TOKEN, RAY_AUTH_TOKEN_PATH and RAY_AUTH_MODE on the nodes, "
        "and use auth_mode.",
    ),
    Signature(
        "memory-limit",
        r"mmap failed",
        "the object store could not be mapped into memory",
        "Raise `ulimit -v`, or pass a smaller --object-store-memory.",
    ),
    Signature(
        "thread-limit",
        r"pthread_create failed|thread: Resource temporarily unavailable|can't start new thread",
        "Ray could not create a thread",
        "Raise `ulimit -u`, or pass a smaller --num-cpus.",
    ),
    Signature(
        "open-files",
        r"Too many open files",
        "Ray ran out of open files",
        "Raise `ulimit -n` on the host.",
    ),
    Signature(
        "disk",
        r"No space left on device",
        "a disk that Ray writes to is full",
        "Free some space, or pass a --temp-dir elsewhere.",
    ),
    Signature(
        "port-in-use",
        r"[Aa]ddress already in use",
        "a port that Ray needs is in use",
        "Stop what holds it, or give `ray start` another port.",
        permanent=False,
    ),
    Signature(
        "command",
        r"command not found",
        "a start command was not found",
        "Correct it, or activate its environment in the same entry.",
    ),
)

_TROUBLE = re.compile(
    r"^\[[^\]]* [ECF] \d+ \d+\]|\b(ERROR|CRITICAL|\w+Error:|Check failed|terminate called)"
)


def explain(error: HostError, logs: Mapping[str, Sequence[str]]) -> HostError:
    """Lead with the cause, if the output or the logs show a known one."""
    logged = [f"{name}: {line}" for name, lines in sorted(logs.items()) for line in lines]
    for signature in SIGNATURES:
        if evidence := [
            line for line in (*error.output, *logged) if re.search(signature.pattern, line)
        ]:
            kind = HostError if signature.permanent else TransientError
            shown = dict.fromkeys([*evidence[:2], *error.output[-4:]])
            return kind(signature.check, signature.cause, signature.fix, list(shown))
    trouble = [line for line in logged if _TROUBLE.search(line.partition(": ")[2])]
    return TransientError(
        error.check, error.message, error.fix, [*error.output[-8:], *trouble[-6:]]
    )
