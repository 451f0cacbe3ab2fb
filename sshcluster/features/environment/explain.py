"""What a failure of uv or rattler means, and which of the user's lines it is about."""

import re
from collections.abc import Sequence

from sshcluster.base.errors import HostError
from sshcluster.base.quoting import without_passwords
from sshcluster.features.environment.lock import Platform
from sshcluster.features.environment.requirements import Line

Note = tuple[str, str]  # a choice that the user should know of, and how to make another

PREBUILT = "List a prebuilt wheel of it, by path or URL, or take it from conda-forge with `conda:`."
NEEDS_TORCH = "No module named 'torch'"
_MOST_LINES = 4
# These advise changes to uv's own settings, or to install a part of an older Python.
_UVS_GUESSES = re.compile(r"hint: (This error likely|Build failures usually).*?(?=hint: |\Z)", re.S)
_NO_SOLUTION = re.compile("No solution found|SolverError")
_BUILD_FAILURE = re.compile(r"Failed to (download and )?build|build backend returned an error")
# The first that matches holds. A pattern's groups fill in its message and its fix.
_CAUSES = [
    (
        NEEDS_TORCH,
        "packages",
        "a package has to be built against torch, which sshcluster does not do",
        PREBUILT,
    ),
    (
        r"Failed to (fetch|download `)|error sending request|could not be queried|GatewayError"
        r"|failed to fetch|network was disabled",
        "index",
        "a package index cannot be reached, or refuses us",
        "Check the network, and the index, proxy and certificate settings of pip, uv or conda.",
    ),
    (
        r"Git operation failed",
        "index",
        "a git repository cannot be fetched",
        "Check its URL and revision, and that `git clone` of it works on this machine.",
    ),
    (
        r"build backend returned an error",
        "packages",
        "a source package fails to build",
        f"Its own error is above. Choose another version of it, or another `python:`. {PREBUILT}",
    ),
    (
        r"no version of [\w.-]*torch[\w.-]*(\[\S+])?==[\w.]+\+(?P<build>cu\d+|cpu|rocm[\d.]*\d)",
        "packages",
        "+{build} builds are only in PyTorch's own index",
        "Add this line to the list: --extra-index-url https://download.pytorch.org/whl/{build}",
    ),
    (
        r"not found in the (package registry|provided package)|No candidates were found for"
        r"|there is no version of",
        "packages",
        "a package was not found",
        "Check its spelling and version, and that it is in an index that you have set up.",
    ),
    (
        r"has invalid metadata",
        "packages",
        "a package describes itself in a way that neither uv nor a current pip accepts",
        "Choose a later version of it.",
    ),
    (
        r"no (usable )?wheels|matching (platform|Python)|wheel is not compatible|__glibc|__archspec"
        r"|doesn't have a source distribution or wheel|does not satisfy Python",
        "platform",
        "a package has no build for {platform}",
        "Choose a version of it, or a `python:`, that has one. The lines above may name them.",
    ),
    (
        r"__cuda",
        "platform",
        "a package needs a newer NVIDIA driver than the nodes have, or they have none",
        "Choose its build for the CPU or for an older CUDA. If the GPUs are on hosts that are off, "
        "set provider.sshcluster.environment.cuda.",
    ),
    (
        _NO_SOLUTION.pattern,
        "packages",
        "the packages conflict",
        "Loosen or remove one of the versions that the lines above name.",
    ),
]


class NoSolutionError(HostError):
    """No set of versions meets all that was asked."""


class BuildError(HostError):
    """A source package's own build code has failed."""


def explain(said: str, platform: Platform, written: Sequence[Line]) -> HostError:
    said = _UVS_GUESSES.sub("", said)
    text = " ".join(said.split())
    check = "packages"
    message = "the environment cannot be built"
    fix = "Correct what the lines above name."
    for pattern, *cause in _CAUSES:
        if found := re.search(pattern, text):
            check, message, fix = (t.format(platform=platform, **found.groupdict()) for t in cause)
            break
    kind = HostError
    if check != "index" and _BUILD_FAILURE.search(text):
        kind = BuildError
    elif check != "index" and _NO_SOLUTION.search(text):
        kind = NoSolutionError
    # A build's output has many words that are also names of packages. uv puts its own in backticks.
    about = text if kind is NoSolutionError else " ".join(re.findall(r"`([^`]*)`", text))
    return kind(check, message + naming(about, written), fix, excerpt(said))


def excerpt(output: str) -> list[str]:
    lines = [line.rstrip() for line in without_passwords(output).splitlines() if line.strip()]
    return lines if len(lines) <= 20 else [*lines[:6], "...", *lines[-13:]]


def naming(text: str, written: Sequence[Line]) -> str:
    """The end of a message, with the user's lines for the packages that the text speaks of."""
    words = {re.sub(r"[_.]", "-", word) for word in re.findall(r"[\w.-]*\w", text.lower())}
    lines = [line for line in written if line.name in words]
    return ": " + ", ".join(map(str, lines[:_MOST_LINES])) if lines else ""
