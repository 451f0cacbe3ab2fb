"""Results: findings on stderr, and a table or one JSON object on stdout."""

import json
import time
from collections.abc import Iterable, Iterator
from dataclasses import asdict
from typing import Any

import click

from sshcluster.base import quoting
from sshcluster.base.amounts import counted, size
from sshcluster.base.model import ClusterSpec, Finding, NodeReport, Outcome, Report, State
from sshcluster.cli.tables import card_table, group_hosts, node_table
from sshcluster.config.hosts import host_list

_TRAFFIC = {
    "transfers": "transfers of environments and data",
    "storage": "the storage",
    "ray": "Ray's own traffic",
    "collectives": "NCCL and Gloo",
}
_SHOWN_RESTARTS = 5
_COLOURS = {"error": "red", "warning": "yellow"}


def tell(text: str) -> None:
    click.echo(text, err=True)


def printable(text: str) -> str:
    return "".join(c if c.isprintable() or c == "\n" else repr(c)[1:-1] for c in text)


def show_findings(findings: Iterable[Finding]) -> None:
    # Errors last, where the eye is when the command ends.
    for finding in sorted(findings, key=lambda finding: finding.severity == "error"):
        label = click.style(finding.severity, fg=_COLOURS[finding.severity], bold=True)
        where = f"{host_list(finding.hosts)}: " if finding.hosts else ""
        tags = ", ".join(dict.fromkeys(filter(None, [finding.step, finding.check])))
        lines = [f"{where}{finding.message}" + (f" [{tags}]" if finding.hosts else "")]
        lines += [f"  | {line.expandtabs()[:400]}" for line in finding.output]
        fix = finding.fix.replace("\n", "\n       ")
        tell(f"{label}: " + printable("\n".join([*lines, f"  fix: {fix}"])))


def show_json(report: Report, **extra: Any) -> None:
    fields = asdict(report)
    del fields["outcome"]
    click.echo(json.dumps({"ok": report.ok, **fields, **extra}))


def show_outcome(report: Report, as_json: bool, **extra: Any) -> None:
    show_findings(report.findings)
    if as_json:
        show_json(report, **extra)


def show_report(
    command: str, spec: ClusterSpec, report: Report, logs: str | None, as_json: bool
) -> None:
    if as_json:
        show_json(report, logs=logs)
    else:
        click.echo("\n".join(_lines(command, spec, report)))
    show_findings(report.findings)
    if report.outcome is not Outcome.OK and logs:
        tell(f"Each host's full log is in {logs}")


def _lines(command: str, spec: ClusterSpec, report: Report) -> Iterator[str]:
    nodes = report.nodes
    yield node_table(report)
    if any(node.cards for node in nodes):
        yield f"\n{printable(card_table(nodes))}"
    for hosts, note in group_hosts((n.name, note) for n in nodes for note in n.adjustments):
        yield f"Set on {host_list(hosts)}: {note}"
    for hosts, ports in group_hosts((n.name, n.open_ports) for n in nodes if n.open_ports):
        yield f"TCP ports to open on {host_list(hosts)}, to the other nodes: {', '.join(ports)}"
    for hosts, reason in group_hosts((n.name, n.waiting_for) for n in nodes if n.waiting_for):
        yield f"Waiting: {host_list(hosts)} ({printable(reason)})"
    for hosts, amount in group_hosts((n.name, size(n.bytes_sent)) for n in nodes if n.bytes_sent):
        yield f"Sent to {host_list(hosts)}: {amount} for the environment {report.environment}"
    lacking = ((n.name, size(n.bytes_to_send)) for n in nodes if n.bytes_to_send)
    for hosts, amount in group_hosts(lacking):
        yield f"To send to {host_list(hosts)}: {amount} for the environment {report.environment}"
    for hosts, (verb, what) in group_hosts((n.name, x) for n in nodes for x in _data_amounts(n)):
        yield f"{verb} {host_list(hosts)}: {printable(what)}"
    for node in nodes:
        yield from (f"{node.name}: {printable(line)}" for line in node.plan)
        if earlier := len(node.restarts[:-_SHOWN_RESTARTS]):
            yield f"{node.name}: restarted {counted(earlier, 'time')} before these; --json has them"
        for restart in node.restarts[-_SHOWN_RESTARTS:]:
            when = time.strftime("%m-%d %H:%M:%S", time.localtime(restart.time))
            yield f"{node.name}: restarted at {when}: {printable(restart.cause)}"
        if node.away_until:
            when = time.strftime("%Y-%m-%d %H:%M", time.localtime(node.away_until))
            yield f"{node.name}: away until {when}"
        if node.death_reason:
            yield f"{node.name}: dead, says Ray: {printable(node.death_reason)}"
    for is_on, label in ((True, "Encrypted"), (False, "Not encrypted")):
        names = [text for kind, text in _TRAFFIC.items() if report.encrypted.get(kind) is is_on]
        if names and command == "status":
            yield f"{label}: {'; '.join(names)}"
    if command == "status" or any(node.plan for node in nodes):
        yield from (f"running job: {printable(job)}" for job in report.jobs)
    if report.job_script and command == "up":
        yield f"\nThe job script, and how it is submitted:\n{report.job_script}"
    if summary := _summary(command, spec, report):
        yield f"\n{summary}"


def _data_amounts(node: NodeReport) -> Iterator[tuple[str, str]]:
    for each in node.data:
        if each.bytes_sent:
            yield "Sent to", f"{size(each.bytes_sent)} of {each.source}"
        if each.bytes_to_send:
            yield "To send to", f"{size(each.bytes_to_send)} of {each.source}"


def _summary(command: str, spec: ClusterSpec, report: Report) -> str | None:
    if report.outcome is Outcome.INTERRUPTED:
        return "Interrupted. `sshcluster up` and `sshcluster down` both work from here."
    if command != "clean" and any(node.plan for node in report.nodes):
        return "Dry run: nothing was changed."
    if report.address:
        joined = sum(node.state is State.JOINED for node in report.nodes)
        proof = f"{joined} of {max(joined, 1 + spec.wanted_workers)} nodes ran a task."
        head = f"{proof} Ray {report.ray_version} is at {report.address}."
        if command == "status" or report.outcome is Outcome.FAILED:
            return head
        hint = "Run your project with `sshcluster submit SCRIPT`, or a script on the head with:"
        return f"{head}\n{hint}\n  {_how_to_run(spec, report)}"
    if report.outcome is Outcome.OK and command == "verify":
        if any(node.bytes_to_send for node in report.nodes):
            return "Every check passed. `up` runs those that need Python once it has sent one."
        return "Every check passed."
    stopped = [node.name for node in report.nodes if node.state is State.STOPPED]
    if report.outcome is Outcome.OK and command == "down" and stopped:
        gone = f"No process of the cluster {spec.name!r} is left on {host_list(stopped)}"
        if any(finding.check == "other-cluster" for finding in report.findings):
            return f"{gone}. The warnings say what else still runs."
        return f"{gone}, and the ports that it held there are free."
    return None


def _how_to_run(spec: ClusterSpec, report: Report) -> str:
    login = spec.head.login
    container = spec.head.container
    words = ["ssh", *(["-F", spec.ssh.config_file] if spec.ssh.config_file else [])]
    words += ["-i", login.key] if login.key else []
    words += ["-J", login.jump] if login.jump else []
    words += ["-o", f"ProxyCommand={login.proxy_command}"] if login.proxy_command else []
    words += ["-p", str(login.port)] if login.port else []
    words.append(f"{login.user}@{login.host}" if login.user else login.host)
    remote = [container.engine, "exec", container.name] if container else []
    # A client has to be in the cluster's modes, and Ray takes those from these variables alone.
    variables = {"RAY_AUTH_MODE": spec.auth_mode, **report.tls}
    if assignments := [f"{name}={value}" for name, value in variables.items() if value]:
        remote += ["env", *assignments]
    remote.append(report.python or "python")
    return quoting.join([*words, *map(quoting.quote, remote), "job.py"])
