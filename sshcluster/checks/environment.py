"""Does each node's environment activate, and is it the same as the head's?"""

import re
from collections.abc import Iterator

from sshcluster.config import commands
from sshcluster.errors import HostError
from sshcluster.model import Finding, NodeSpec
from sshcluster.probes.environment import Environment

OLDEST_RAY = (2, 9)


def release(version: str) -> tuple[int, ...]:
    return tuple(map(int, re.findall(r"\d+", version)[:2]))


def lacks_ray(output: list[str]) -> bool:
    return any(re.search(r"(^|/)ray: command not found", line) for line in output[-1:])


def not_rehearsed(host: str) -> Finding:
    message = (
        "its start command takes a branch without `ray start`, so its environment was not checked"
    )
    fix = "Call `ray start` unconditionally: sshcluster has always stopped the old Ray by then."
    return Finding("environment", "warning", (host,), message, fix)


def activation_failure(node: NodeSpec, output: list[str], setup_has_run: bool) -> HostError:
    """Why the rehearsal of the start command never got as far as Ray."""
    key = "the start commands"
    last = output[-1] if output else ""
    later = (
        ""
        if setup_has_run or not node.setup
        else " If the setup commands install it, `up` runs them first."
    )
    if "ulimit" in last:
        message = "a `ulimit` before `ray start` is refused, so Ray would never start"
        fix = f"In {key}, drop that ulimit or follow it with `;` instead of `&&`."
        return HostError("ulimit", message, fix, output[-3:])
    if not lacks_ray(output):
        fix = f"Correct {key}, or repair the environment on the host.{later}"
        return HostError("environment", "the environment does not activate", fix, output[-6:])
    if commands.activation([entry for entry in node.start if commands.start_call([entry])]):
        fix = f"Install it there: pip install 'ray[default]'.{later}"
        return HostError("ray-missing", "`ray` is not in the environment that was activated", fix)
    if elsewhere := commands.activation([*node.initialization, *node.setup, *node.start]):
        message = (
            f"`ray` is not found: `{elsewhere}` is in another entry, and each has its own shell"
        )
        return HostError("ray-missing", message, f"In {key}, write `{elsewhere} && ray start ...`.")
    fix = (
        f"In {key}, activate Ray's environment first: "
        f"`source VENV/bin/activate && ray start ...`.{later}"
    )
    return HostError("ray-missing", "`ray` is not on the PATH", fix, output[-1:])


def check_ray(host: str, environment: Environment) -> Iterator[Finding]:
    version = environment.ray_version
    if version is None:
        message = f"{environment.python} has no Ray"
        yield Finding("ray-missing", "error", (host,), message, "pip install 'ray[default]' there.")
    elif release(version) < OLDEST_RAY:
        message = f"Ray {version} is older than 2.9, the oldest that sshcluster is tested with"
        yield Finding("ray-version", "warning", (host,), message, "pip install -U 'ray[default]'.")


def check_versions(host: str, worker: Environment, head: Environment) -> Iterator[Finding]:
    if not (worker.is_rays and head.is_rays):
        return
    if worker.ray_version and head.ray_version and worker.ray_version != head.ray_version:
        message = f"Ray is {worker.ray_version} here and {head.ray_version} on the head"
        fix = f"{worker.python} -m pip install 'ray[default]=={head.ray_version}'"
        yield Finding("ray-version", "error", (host,), message, fix)
    lenient = worker.variables.get("RAY_DEFAULT_PYTHON_VERSION_MATCH_LEVEL") == "minor"
    parts = 2 if lenient else 3
    if worker.python_version.split(".")[:parts] != head.python_version.split(".")[:parts]:
        message = f"Python is {worker.python_version} here and {head.python_version} on the head"
        fix = (
            f"Rebuild the environment with Python {head.python_version}; "
            "Ray wants the same patch level."
        )
        yield Finding("python-version", "error", (host,), message, fix)
