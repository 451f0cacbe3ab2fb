"""What a failed start's output and Ray's logs mean."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from sshcluster.base.errors import CrashError, HostError, TransientError


@dataclass(frozen=True)
class Signature:
    check: str
    pattern: str
    cause: str
    fix: str
    kind: type[HostError] = HostError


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
        "address-space",
        r"mmap failed",
        "the object store could not be mapped into memory",
        "Raise `ulimit -v`, or pass a smaller --object-store-memory.",
    ),
    Signature(
        "threads",
        r"pthread_create failed|can't start new thread|"
        r"(thread|fork|what\(\)|get node info).*temporarily unavailable",
        "Ray could not create a thread",
        "Raise `ulimit -u`, or pass a smaller --num-cpus.",
    ),
    Signature(
        "open-files",
        r"Too many open files|errno=24\b",
        "Ray ran out of open files",
        "Raise `ulimit -n` on the host.",
    ),
    Signature(
        "disk-space",
        r"No space left on device",
        "a disk that Ray writes to is full",
        "Free some space, or pass a --temp-dir elsewhere.",
    ),
    Signature(
        "port-held",
        r"[Aa]ddress already in use",
        "a port that Ray needs is in use",
        "Stop what holds it, or give `ray start` another port.",
        kind=TransientError,
    ),
    Signature(
        "gpus",
        r"Attempting to start raylet with \d+ GPU",
        "Ray is told of more GPUs than it may use, or than are free",
        "Move the count from the start script to the host's `gpus`, or remove it.",
    ),
    Signature(
        "command",
        r"command not found",
        "a start command was not found",
        "Correct it, or activate its environment in the same entry.",
    ),
    # Last, since any of the above may be what held an agent up.
    Signature(
        "slow-agents",
        r"Timed out waiting for file \S+_port",
        "Ray's agents took longer to load than the 15 s that its raylet allows",
        "Free the host's CPUs, move Ray's environment to a local disk, "
        "and see that `nvidia-smi` answers at once.",
        kind=CrashError,
    ),
)

_TROUBLE = re.compile(r"^\[[^\]]* [ECF] \d+ \d+\]|\b(ERROR|CRITICAL|\w+Error:|terminate called)")
_STACK_FRAME = re.compile(r"\] .*(  @ |PC: @|Stack trace:)")


def explain(error: HostError, logs: Mapping[str, Sequence[str]]) -> HostError:
    """Lead with the cause, if the output or the logs show a known one."""
    output = _without_frames(error.output)
    logged = [f"{name}: {line}" for name, lines in sorted(logs.items()) for line in lines]
    for signature in SIGNATURES:
        matches = re.compile(signature.pattern).search
        said = next((output[i : i + 6] for i, line in enumerate(output) if matches(line)), None)
        if evidence := said or list(filter(matches, logged))[:2]:
            return signature.kind(signature.check, signature.cause, signature.fix, evidence)
    trouble = [
        line
        for line in logged
        if _TROUBLE.search(line.partition(": ")[2]) and not _STACK_FRAME.search(line)
    ]
    return TransientError(error.check, error.message, error.fix, [*output[-6:], *trouble[:5]])


def _without_frames(lines: Sequence[str]) -> list[str]:
    """Drops the frames of Python tracebacks, and keeps their last lines."""
    kept = []
    inside = False
    for line in lines:
        inside = line.startswith(("Traceback (", '  File "')) or (inside and line.startswith(" "))
        if not inside:
            kept.append(line)
    return kept
