"""`config`: what was understood from a cluster file."""

from collections.abc import Iterable
from dataclasses import asdict
from typing import Any

import click

from sshcluster.base import quoting
from sshcluster.base.model import ClusterSpec, EnvironmentSpec, NodeSpec, Outcome, PoolSpec, Report
from sshcluster.cli import render
from sshcluster.cli.tables import group_hosts
from sshcluster.cluster.recipe import with_flags
from sshcluster.config import commands
from sshcluster.config.document import SCHEMA_FILE


def show_schema() -> Outcome:
    click.echo(SCHEMA_FILE.read_text(), nl=False)
    return Outcome.OK


def show(spec: ClusterSpec, as_json: bool) -> Outcome:
    nodes = [_describe(spec, index, node) for index, node in enumerate(spec.nodes)]
    cluster = {
        "min_workers": spec.min_workers,
        "max_workers": spec.wanted_workers,
        "auth_mode": spec.auth_mode,
        "ports": spec.ports and f"{spec.ports[0]}-{spec.ports[-1]}",
        "waive": sorted(spec.waived),
        "file_mounts": {mount.target: mount.source for mount in spec.mounts},
        "scheduler": spec.pool and _describe_pool(spec.pool),
        "storage": spec.storage,
        "gpus": spec.gpus,
        "keep_alive": spec.keep_alive,
        "on_event": spec.on_event and quoting.without_tokens(spec.on_event),
        "environment": spec.environment and _describe_environment(spec.environment),
        "data": [entry.source for entry in spec.data.entries],
    }
    if as_json:
        report = Report(Outcome.OK, spec.name, spec.ray_port, findings=spec.warnings)
        render.show_json(report, nodes=nodes, **cluster)
    else:
        port = spec.ray_port or "set on the head"
        # In the JSON, a report's own field has the name `tls`.
        _show_fields({"cluster": spec.name, "ray_port": port, **cluster, "tls": spec.tls}, "")
        _show_nodes(nodes)
    render.show_findings(spec.warnings)
    return Outcome.OK


def _describe_pool(pool: PoolSpec) -> dict[str, Any]:
    shown = asdict(pool)
    del shown["template"]
    return shown | {
        "submit_host": str(pool.submit_host.login) if pool.submit_host else "the head",
        "directives": list(pool.directives),
        "start": _hidden(with_flags(commands.start_commands(pool.template), {})),
    }


def _describe_environment(environment: EnvironmentSpec) -> dict[str, Any]:
    shown = asdict(environment) | {
        "packages": list(map(quoting.without_passwords, environment.packages))
    }
    return {key: value for key, value in shown.items() if value and key != "owner"}


def _hidden(entries: Iterable[str]) -> list[str]:
    return [quoting.without_tokens(entry) for entry in entries]


def _describe(spec: ClusterSpec, index: int, node: NodeSpec) -> dict[str, Any]:
    container = node.container and asdict(node.container)
    if container:
        container["run_options"] = _hidden(container["run_options"])
    added = {"--node-ip-address": node.address} if node.address else {}
    return {
        "host": node.login.host if index else spec.head_name,
        "role": node.role,
        "state": "listed" if index <= spec.max_workers else "spare",
        "attempts": 0,
        "login": str(node.login),
        **{name: value for name, value in asdict(node.login).items() if name != "host"},
        "container": container,
        "address": node.address,
        "interface": node.interface,
        "env": {k: "***" if k == "RAY_AUTH_TOKEN" else v for k, v in node.env.items()},
        "resources": node.resources,
        "labels": node.labels,
        "initialization": _hidden(commands.final_commands(node.initialization)),
        "setup": _hidden(commands.final_commands(node.setup)),
        "start": _hidden(with_flags(commands.start_commands(node), added)),
    }


def _show_nodes(nodes: list[dict[str, Any]]) -> None:
    """Nodes that differ only in their logins share one block."""
    own = ("host", "login", "user", "port", "attempts")
    pairs = ((node["login"], {k: v for k, v in node.items() if k not in own}) for node in nodes)
    for logins, shared in group_hosts(pairs):
        role = shared.pop("role") + ("s" if len(logins) > 1 else "")
        title = f"spare {role}" if shared.pop("state") == "spare" else role
        click.secho(f"\n{title}: {', '.join(logins)}", bold=True)
        _show_fields(shared, "  ")


def _show_fields(fields: dict[str, Any], indent: str) -> None:
    for name, value in fields.items():
        if isinstance(value, dict):
            value = [f"{key}: {each}" for key, each in value.items()]
        if isinstance(value, list) and value:
            entries = (entry.strip().replace("\n", f"\n{indent}  ") for entry in value)
            click.echo(f"{indent}{name}:" + "".join(f"\n{indent}  {entry}" for entry in entries))
        elif value not in (None, []):
            click.echo(f"{indent}{name}: {value}")
