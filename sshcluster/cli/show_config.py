"""`config`: what was understood from a cluster file."""

from dataclasses import asdict
from typing import Any

import click

from sshcluster import quoting
from sshcluster.cli import render
from sshcluster.cli.loading import load_spec
from sshcluster.config import commands
from sshcluster.config.document import SCHEMA_FILE
from sshcluster.model import ClusterSpec, NodeSpec, Outcome, PoolSpec, Report


def show_schema() -> Outcome:
    click.echo(SCHEMA_FILE.read_text(), nl=False)
    return Outcome.OK


def show(file: str | None, as_json: bool, **overrides: Any) -> Outcome:
    spec = load_spec(file, **overrides)
    nodes = [_describe(spec, index, node) for index, node in enumerate(spec.nodes)]
    cluster = {
        "min_workers": spec.min_workers,
        "max_workers": spec.wanted_workers,
        "auth_mode": spec.auth_mode,
        "ports": spec.ports and f"{spec.ports[0]}-{spec.ports[-1]}",
        "waive": sorted(spec.waived),
        "file_mounts": {mount.target: mount.source for mount in spec.mounts},
        "scheduler": spec.pool and _describe_pool(spec.pool),
    }
    if as_json:
        report = Report(Outcome.OK, spec.name, spec.ray_port, findings=spec.warnings)
        render.show_json(report, nodes=nodes, **cluster)
    else:
        _show_fields(
            {"cluster": spec.name, "ray_port": spec.ray_port or "set on the head", **cluster}, ""
        )
        _show_nodes(spec, nodes)
    render.show_findings(spec.warnings)
    return Outcome.OK


def _describe_pool(pool: PoolSpec) -> dict[str, Any]:
    desk = pool.submit_host and str(pool.submit_host.login)
    shown = asdict(pool) | {"submit_host": desk or "the head"}
    del shown["template"]
    shown["directives"] = list(pool.directives)
    starts = commands.start_commands(pool.template, {})
    shown["start"] = [quoting.without_tokens(command) for command in starts]
    return shown


def _describe(spec: ClusterSpec, index: int, node: NodeSpec) -> dict[str, Any]:
    def hidden(entries: list[str]) -> list[str]:
        return [quoting.without_tokens(entry) for entry in entries]

    container = node.container and asdict(node.container) | {
        "run_options": hidden(list(node.container.run_options))
    }
    return {
        "host": node.login.host if index else spec.head_name,
        "role": node.role,
        "state": "listed" if index <= spec.max_workers else "spare",
        "attempts": 0,
        "login": str(node.login),
        "user": node.login.user,
        "port": node.login.port,
        "key": node.login.key,
        "jump": node.login.jump,
        "proxy_command": node.login.proxy_command,
        "container": container,
        "address": node.address,
        "interface": node.interface,
        "env": {k: "***" if k == "RAY_AUTH_TOKEN" else v for k, v in node.env.items()},
        "resources": node.resources,
        "labels": node.labels,
        "initialization": hidden(commands.final_commands(node.initialization)),
        "setup": hidden(commands.final_commands(node.setup)),
        "start": hidden(
            commands.start_commands(
                node, {"--node-ip-address": node.address} if node.address else {}
            )
        ),
    }


def _show_nodes(spec: ClusterSpec, nodes: list[dict[str, Any]]) -> None:
    """Nodes that differ only in their logins share one block."""
    blocks: dict[str, tuple[dict[str, Any], list[str]]] = {}
    for node in nodes:
        shared = {
            k: v for k, v in node.items() if k not in ("host", "login", "user", "port", "attempts")
        }
        blocks.setdefault(repr(shared), (shared, []))[1].append(node["login"])
    for shared, logins in blocks.values():
        role, spare = shared.pop("role"), shared.pop("state") == "spare"
        click.secho(
            f"\n{'spare ' * spare}{role}{'s' * (len(logins) > 1)}: {', '.join(logins)}", bold=True
        )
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
