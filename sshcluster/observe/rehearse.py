"""Runs the start command with a probe in Ray's place, to see what Ray would see."""

import contextlib
from dataclasses import replace

from sshcluster.checks import installation
from sshcluster.cluster import launch
from sshcluster.cluster.node import Node
from sshcluster.cluster.session import Session
from sshcluster.config import commands
from sshcluster.config.cluster_file import DEFAULT_PORT
from sshcluster.config.rehearsal import builds_own_environment, rehearsal
from sshcluster.errors import HostError
from sshcluster.model import Finding
from sshcluster.probes import source
from sshcluster.probes.ray_environment import Environment, parse_environment, probe_command
from sshcluster.remote.login_shell import in_login_shell
from sshcluster.remote.shell import Result, Shell

_PRELUDE = f"export SSHCLUSTER_OPEN_FILES=$(ulimit -Sn)\n{launch.DEFAULTS}"


def read_environment(session: Session, node: Node, setup_has_run: bool) -> list[Finding]:
    """Sets `node.environment` as far as it can be seen, and returns what kept it from more."""
    shell = node.runtime.upcoming()
    if shell is None:
        message = "its container is not running yet, so the environment in it was not checked"
        fix = "`sshcluster up` checks it before it stops anything."
        return [Finding("environment", "warning", (node.name,), message, fix)]
    findings = []
    if command := rehearsal(node.spec.start, probe_command()):
        node.environment, result = _probe(session, node, shell, command)
        if node.environment:
            _take_port(session, node, node.environment)
            return [] if node.environment.is_rays else [installation.not_rehearsed(node.name)]
        failed = result.status or installation.lacks_ray(result.lines)
        if failed and not builds_own_environment(node.spec.start):
            findings.append(installation.activation_failure(node.spec, result.lines, setup_has_run))
        else:
            findings.append(installation.not_rehearsed(node.name))
    node.environment, result = _probe(session, node, shell, f"{probe_command()} ''")
    if not (node.environment or result.status):
        return [installation.hijacked_shell(node.name)]
    if node.environment:
        node.environment = replace(node.environment, is_rays=False, ray_version=None)
    return findings


def learn_port(session: Session) -> None:
    """A port that a variable sets is needed to know a Ray that we did not start."""
    if session.ray_port is None and session.head.facts:
        with contextlib.suppress(HostError):
            read_environment(session, session.head, setup_has_run=True)
        if session.ray_port is None:
            message = "the variable in --port cannot be read, so a Ray started by hand is not seen"
            session.note(
                Finding(
                    "head-port",
                    "warning",
                    (session.head.name,),
                    message,
                    "`sshcluster verify` says why.",
                )
            )


def _take_port(session: Session, node: Node, found: Environment) -> None:
    if node.is_head and session.ray_port is None:
        port = found.flags.get("--port", str(DEFAULT_PORT))
        if not port.isdecimal() or not int(port):
            raise HostError(
                "head-port", f"--port comes out as {port!r}", "Set that variable on the head."
            )
        session.ray_port = int(port)


def _probe(
    session: Session, node: Node, shell: Shell, command: str
) -> tuple[Environment | None, Result]:
    variables = launch.variables(session.spec, node.spec, session.likely_head_address)
    script = in_login_shell(
        commands.activated(node.spec, command), {**variables, **node.spec.env}, _PRELUDE
    )
    result = shell.run(script, node.timeouts.probe)
    found = parse_environment(result.lines)
    if found and found.token:
        session.secrets.add(found.token)
    for line in result.lines:
        if source.ANSWER not in line:
            node.log(line)
    if found:  # its flags and variables may hold passwords
        node.log(f"Ray {found.ray_version}, Python {found.python_version} at {found.python}")
        node.log(str(found.machine))
    return found, result
