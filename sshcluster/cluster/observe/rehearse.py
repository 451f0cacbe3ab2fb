"""Runs the start command with a probe in Ray's place, to see what Ray would see."""

import contextlib
from collections.abc import Mapping
from dataclasses import replace
from posixpath import dirname

from sshcluster.base import paths, script_output
from sshcluster.base.errors import HostError
from sshcluster.base.model import Finding
from sshcluster.cluster.checks import installation
from sshcluster.cluster.checks.head_address import candidates
from sshcluster.cluster.engine.node import Node
from sshcluster.cluster.facts.ray_environment import (
    Environment,
    parse_environment,
    probe_command,
)
from sshcluster.cluster.observe import ownership
from sshcluster.cluster.observe.observer import Observer
from sshcluster.cluster.recipe import RAY_DEFAULTS
from sshcluster.config import commands
from sshcluster.config.cluster_file import DEFAULT_PORT
from sshcluster.config.ray_variables import ray_variables
from sshcluster.config.rehearsal import builds_own_environment, rehearsal
from sshcluster.remote.login_shell import in_login_shell
from sshcluster.remote.shell import Result

_PRELUDE = f"export SSHCLUSTER_REHEARSAL=1 SSHCLUSTER_OPEN_FILES=$(ulimit -Sn)\n{RAY_DEFAULTS}"


def likely_address(head: Node) -> str:
    """The head's likeliest address, for use before pre-flight has chosen one."""
    name = head.cluster.head_name
    found = candidates(head.facts, [name]) if head.is_reached else []
    return head.spec.address or next(iter(found), name)


def read_environment(
    node: Node, head_address: str, setup_has_run: bool = True, more: Mapping[str, str] | None = None
) -> tuple[Environment | None, list[Finding]]:
    """The environment that Ray would get, and findings on what could not be seen of it."""
    variables = {**ray_variables(node.cluster, node.spec, head_address), **(more or {})}
    if node.runtime.upcoming() is None:
        message = "its container is not running yet, so the environment in it was not checked"
        fix = "`sshcluster up` checks it before it stops anything."
        return None, [Finding("environment", "warning", (node.name,), message, fix)]
    findings = []
    if command := rehearsal(node.spec.start, probe_command()):
        found, result = _probe(node, variables, command)
        if found:
            return found, [] if found.is_rays_python else [installation.not_rehearsed(node.name)]
        failed = result.status or installation.lacks_ray(result.lines)
        if failed and not builds_own_environment(node.spec.start):
            findings.append(installation.activation_failure(node.spec, result.lines, setup_has_run))
        else:
            findings.append(installation.not_rehearsed(node.name))
    found, result = _probe(node, variables, f"{probe_command()} ''")
    if not (found or result.status):
        return None, [installation.hijacked_shell(node.name)]
    return found and replace(found, is_rays_python=False, ray_version=None), findings


def take_port(observer: Observer, head: Environment | None) -> None:
    """Takes the head's port from its environment, if a variable there sets it."""
    if observer.port is None and head and head.is_rays_python:
        port = head.flags.get("--port", str(DEFAULT_PORT))
        if not port.isdecimal() or not int(port):
            message = f"--port comes out as {port!r}"
            raise HostError("head-port", message, "Set that variable on the head.")
        observer.port = int(port)
        observer.head.reporter.describe(ray_port=observer.port)


def learn_port(observer: Observer) -> None:
    """Finds the head's port, by which we recognise a Ray that we did not start."""
    head = observer.head
    if observer.port is None and head.is_reached:
        with contextlib.suppress(HostError):
            take_port(observer, read_environment(head, likely_address(head))[0])
        if observer.port is None:
            message = "the variable in --port cannot be read, so a Ray started by hand is not seen"
            head.warn("head-port", message, "`sshcluster verify` says why.")


def find_temp_dir(observer: Observer, node: Node) -> str:
    """Ray's temp dir on a node, whether or not Ray is running."""
    for folder in ownership.sessions(observer.processes(node).ours):
        return dirname(folder)
    found, _ = read_environment(node, likely_address(observer.head))
    if node.is_head or (found and "--temp-dir" in found.flags):
        return found.temp_dir if found else paths.RAY_TEMP
    return find_temp_dir(observer, observer.head)


def _probe(
    node: Node, variables: Mapping[str, str], command: str
) -> tuple[Environment | None, Result]:
    variables = {**variables, **node.spec.env}
    prelude = "\n".join([_PRELUDE, *node.spec.start_hooks])
    script = in_login_shell(commands.activated(node.spec, command), variables, prelude)
    result = node.upcoming_shell().run(script)
    found = parse_environment(result.lines)
    if found and found.token:
        node.reporter.secrets.add(found.token)
    for line in result.lines:
        if script_output.ANSWER not in line:
            node.log(line)
    if found:  # its flags and variables may hold passwords
        node.log(f"Ray {found.ray_version}, Python {found.python_version} at {found.python}")
        node.log(str(found.machine))
    return found, result
