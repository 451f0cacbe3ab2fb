"""Failures, classified once, where they are first understood."""

import contextlib
import os
import traceback
from collections.abc import Iterator, Sequence

from sshcluster.base.model import Finding, Report

_BUGS = (ArithmeticError, AssertionError, AttributeError, LookupError, TypeError, ValueError)


class HostError(Exception):
    """A failure on one host. It is permanent unless a subclass says otherwise."""

    is_unknown = False  # it says nothing about the host's Ray, which is therefore left alone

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
    """The raylet died. The retry deadline does not apply: on a slow host one try outlasts it."""


class UnknownError(TransientError):
    """No answer came."""

    is_unknown = True


class UnreachableError(UnknownError):
    """No connection could be made, so nothing ran."""


class LinkLostError(UnknownError):
    """The link fell mid-command. The outcome is unknown: observe before acting."""

    def __init__(self, cause: str) -> None:
        super().__init__(
            "link",
            f"the connection was lost in the middle of a command ({cause})",
            "Check the host and the network, then run this again.",
        )


class BugError(HostError):
    """Our own fault."""

    is_unknown = True


def not_running() -> HostError:
    return HostError("not-running", "Ray is not running", "`sshcluster up` starts it.")


@contextlib.contextmanager
def as_host_error() -> Iterator[None]:
    """Turns an unforeseen exception into one host's failure, with its trace for a bug report."""
    try:
        yield
    except BrokenPipeError:
        raise  # whoever read our output has closed it
    except (OSError, RuntimeError) as error:  # such as a file or a thread that cannot be had
        fix = "Check this machine's disk, memory and `ulimit -a`."
        raise UnknownError("operator", f"sshcluster's own machine failed: {error}", fix) from error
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
    """The cluster file or a job's settings cannot be used; carries all that is wrong."""

    def __init__(self, findings: Sequence[Finding]) -> None:
        super().__init__("; ".join(finding.message for finding in findings))
        self.findings = tuple(findings)


def bad_input(check: str, message: str, fix: str) -> ConfigError:
    return ConfigError([Finding(check, "error", (), message, fix)])


class ClusterError(Exception):
    """A method of `Cluster` or `Job` has failed; carries the report."""

    def __init__(self, report: Report) -> None:
        errors = (finding for finding in report.findings if finding.severity == "error")
        lines = (f"{', '.join(f.hosts) or report.cluster}: {f.message}. {f.fix}" for f in errors)
        super().__init__("\n".join(lines))
        self.report = report


class AbortError(Exception):
    """The command cannot go on. It carries the findings that say why and are not recorded yet."""

    def __init__(self, *findings: Finding) -> None:
        self.findings = findings


class CancelledError(Exception):
    """The run is over; raised in threads that are still at work."""
