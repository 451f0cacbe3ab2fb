"""Failures, classified once, where they are first understood."""

import contextlib
import os
import traceback
from collections.abc import Iterator, Sequence

from sshcluster.model import Finding, Report

_BUGS = (ArithmeticError, AssertionError, AttributeError, LookupError, TypeError, ValueError)


class HostError(Exception):
    """A failure on one host. It is permanent unless a subclass says otherwise."""

    def __init__(self, check: str, message: str, fix: str, output: Sequence[str] = ()) -> None:
        super().__init__(message)
        self.check = check
        self.message = message
        self.fix = fix
        self.output = tuple(output)

    def finding(self, host: str, step: str) -> Finding:
        return Finding(self.check, "error", (host,), self.message, self.fix, step, self.output)


class TransientError(HostError):
    """Trying again may help."""


class CrashError(TransientError):
    """The raylet died. Slow hosts do that to it, and there one try outlasts the retry deadline."""


class UnreachableError(TransientError):
    """No connection could be made, so nothing ran."""


class LinkLostError(TransientError):
    """The link fell mid-command. The outcome is unknown: observe before acting."""

    def __init__(self, cause: str) -> None:
        super().__init__(
            "link",
            f"the connection was lost in the middle of a command ({cause})",
            "Check the host and the network, then run this again.",
        )


class BugError(HostError):
    """Our own fault. It says nothing about the host's Ray, which is therefore left alone."""


def not_running() -> HostError:
    return HostError("not-running", "Ray is not running", "`sshcluster up` starts it.")


@contextlib.contextmanager
def containing_bugs() -> Iterator[None]:
    """An unforeseen answer fails its host alone. It may not recur, so the trace is kept."""
    try:
        yield
    except _BUGS as error:
        frames = traceback.extract_tb(error.__traceback__)[1:]
        places = [f"{os.path.basename(f.filename)}:{f.lineno} in {f.name}" for f in frames]
        kind = type(error).__name__
        raise BugError(
            "internal",
            f"a bug in sshcluster raised {kind} at {places[-1]}",
            "Run this again, and please report these lines.",
            [*places[-8:], f"{kind}: {error}"],
        ) from error


class ConfigError(Exception):
    """The cluster file cannot be used; carries everything that is wrong with it."""

    def __init__(self, findings: Sequence[Finding]) -> None:
        super().__init__("; ".join(finding.message for finding in findings))
        self.findings = tuple(findings)


class ClusterError(Exception):
    """`Cluster.running` could not start or stop the cluster; carries the report."""

    def __init__(self, report: Report) -> None:
        errors = (finding for finding in report.findings if finding.severity == "error")
        lines = (f"{', '.join(f.hosts) or report.cluster}: {f.message}. {f.fix}" for f in errors)
        super().__init__("\n".join(lines))
        self.report = report


class AbortError(Exception):
    """The command cannot go on. The findings that say why are already recorded."""


class CancelledError(Exception):
    """The run is over; raised in threads that are still at work."""
