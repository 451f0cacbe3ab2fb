"""Does each node's environment activate, and is it the same as the head's?"""

import difflib
import re
from collections.abc import Iterator

from sshcluster.base.model import Finding, NodeSpec
from sshcluster.cluster.checks.limits import wants_dashboard
from sshcluster.cluster.checks.node_facts import NodeFacts
from sshcluster.config import commands
from sshcluster.config.commands import RETIRED_FLAGS

OLDEST_RAY = (2, 9)
_OR_SHIP = (
    "# Or have sshcluster send every node one Python and one Ray: set provider.sshcluster."
    "environment to {packages: [ray]}, and take the activation out of the start commands."
)


def release(version: str) -> tuple[int, ...]:
    return tuple(map(int, re.findall(r"\d+", version)[:2]))


def lacks_ray(output: list[str]) -> bool:
    return any(re.search(r"(^|/)ray: command not found", line) for line in output[-1:])


def not_rehearsed(host: str) -> Finding:
    message = "its environment was not checked: a wrapper, a branch or an install stands before Ray"
    fix = "Install in setup_commands, and call the environment's own `ray start` unconditionally."
    return Finding("environment", "warning", (host,), message, fix)


def hijacked_shell(host: str) -> Finding:
    message = "`bash --login -i -c COMMAND` ends without running the command"
    fix = 'In ~/.bashrc and ~/.profile, guard `exec` and `exit`: [ -z "$BASH_EXECUTION_STRING" ].'
    return Finding("environment", "error", (host,), message, fix)


def activation_failure(node: NodeSpec, output: list[str], setup_has_run: bool) -> Finding:
    """Why the rehearsal of the start command never got as far as Ray."""
    may_come = node.setup and not setup_has_run
    later = " If the setup commands install it, `up` runs them first." if may_come else ""
    check = "ray-missing"
    shown = output[-1:]
    if "ulimit" in "".join(output[-1:]):
        check = "ulimit"
        message = "a `ulimit` before `ray start` is refused, so Ray would never start"
        fix = "Drop that ulimit, or follow it with `;` instead of `&&`."
    elif not lacks_ray(output):
        check = "environment"
        message = "the environment does not activate"
        shown = output[-6:]
        fix = f"Correct the start commands, or repair the environment on the host.{later}"
    elif node.activate or commands.activation([e for e in node.start if commands.start_call([e])]):
        message = "`ray` is not in the environment that was activated"
        fix = (
            "Activate it, and run `python -m pip install 'ray[default]'`; "
            f"if uv made it, `uv pip install 'ray[default]'`.{later}"
        )
    elif elsewhere := commands.activation([*node.initialization, *node.setup, *node.start]):
        message = (
            f"`ray` is not found: `{elsewhere}` is in another entry, and each has its own shell"
        )
        fix = f"In the start commands, write `{elsewhere} && ray start ...`."
    else:
        message = "`ray` is not on the PATH"
        fix = f"In the start commands, write `source VENV/bin/activate && ray start ...`.{later}"
    return Finding(check, "error", (node.name,), message, fix, output=tuple(shown))


def _install(node: NodeFacts, version: str = "") -> str:
    command = f"{node.environment.installer} 'ray[default]{version}'"
    # What is installed by hand in a container goes with it.
    return f"In the image, or in setup_commands: {command}" if node.engine else command


def check_ray(node: NodeFacts) -> Iterator[Finding]:
    found = node.environment
    if found.ray_version is None:
        yield node.error("ray-missing", f"{found.python} has no Ray", _install(node))
        return
    if release(found.ray_version) < OLDEST_RAY:
        message = f"Ray {found.ray_version} is older than 2.9, the oldest that we test with"
        yield node.warning("ray-version", message, _install(node, ">=2.9"))
    if wants_dashboard(node) and not found.has_dashboard:
        report = node.error if node.switch("--include-dashboard") else node.warning
        message = "the dashboard is asked for, but its packages are not installed"
        yield report("dashboard", message, _install(node, f"=={found.ray_version}"))
    for flag in found.flags:
        if found.known_flags and flag not in found.known_flags:
            close = difflib.get_close_matches(flag, found.known_flags, 1)
            fix = RETIRED_FLAGS.get(flag, f"Did you mean {close[0]}?" if close else "Remove it.")
            yield node.error("ray-flag", f"Ray {found.ray_version} has no `ray start {flag}`", fix)


def check_versions(node: NodeFacts, head_node: NodeFacts) -> Iterator[Finding]:
    own = node.environment
    head = head_node.environment
    if own.ray_version and head.ray_version and own.ray_version != head.ray_version:
        message = f"Ray is {own.ray_version} here and {head.ray_version} on the head"
        yield node.error(
            "ray-version", message, f"{_install(node, f'=={head.ray_version}')}\n{_OR_SHIP}"
        )
    parts = 2 if own.variables.get("RAY_DEFAULT_PYTHON_VERSION_MATCH_LEVEL") == "minor" else 3
    if own.python_version.split(".")[:parts] != head.python_version.split(".")[:parts]:
        message = f"Python is {own.python_version} here and {head.python_version} on the head"
        fix = f"Rebuild with Python {head.python_version}; Ray wants the same patch level."
        yield node.error("python-version", message, f"{fix}\n{_OR_SHIP}")
