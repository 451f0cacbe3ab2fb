"""A cluster file and the command line's overrides -> ClusterSpec."""

import re
from dataclasses import dataclass, replace

from sshcluster.base.errors import ConfigError
from sshcluster.base.model import (
    ClusterSpec,
    Mount,
    NodeSpec,
    RetryPolicy,
    SshOptions,
    Timeouts,
    WatchPolicy,
    fold,
)
from sshcluster.config import commands, hosts, shell_syntax
from sshcluster.config.data import read_data
from sshcluster.config.document import Document
from sshcluster.config.environment import read_environment, with_environment
from sshcluster.config.nodes import folder_on_node, local_path, read_login, read_nodes
from sshcluster.config.pool import read_pool

DEFAULT_PORT = 6379
DEFAULT_LOG_BUDGET_MB = 2000
MIN_PINNED_PORTS = 20


@dataclass(frozen=True)
class Overrides:
    cluster_name: str | None = None
    min_workers: int | None = None
    max_workers: int | None = None
    waive: tuple[str, ...] = ()
    hosts: tuple[str, ...] = ()  # those of a scheduler's job
    no_usage_stats: bool = False
    folder: str = ""  # where relative paths start, in place of the current folder


def load(path: str | None, overrides: Overrides | None = None) -> ClusterSpec:
    overrides = overrides or Overrides()
    document = Document(path, overrides.hosts, overrides.folder)
    data = document.data
    nodes = read_nodes(document)
    name = overrides.cluster_name or data.get("cluster_name") or "default"
    if re.search(r"[\x00-\x1f\x7f-\x9f\u2028\u2029]", name) or len(name) > 200:
        document.error(("cluster_name",), "is not a short line of text", "Choose a plain name.")
    provider = data.get("provider", {})
    outside = provider.get("external_head_ip")
    external = outside and read_login(document, ("provider", "external_head_ip"), outside)
    pool = read_pool(document)
    if overrides.hosts and nodes and nodes[0].container:
        document.error(("docker",), "is not supported inside a job", "Remove it.")
    _check_keep_alive(document, nodes)
    _check_syntax(document)
    for node in {node.role: node for node in (*([pool.template] if pool else []), *nodes)}.values():
        _check_start_commands(document, node)
    mounts = _mounts(document)
    ports = _pinned_ports(document)
    environment = read_environment(document)
    storage = folder_on_node(document, ("provider", "sshcluster", "storage"), document.settings)
    _refuse_errors(document)

    head, *workers = nodes
    head_name = head.login.host
    if external:
        user = external.user or head.login.user
        port = external.port or head.login.port
        head = replace(head, login=replace(head.login, host=external.host, user=user, port=port))
    if overrides.no_usage_stats:  # only the head reports
        head = replace(head, env={**head.env, "RAY_USAGE_STATS_ENABLED": "0"})
    own = document.settings
    port_text = _port_as_written(head, workers, own.get("ray_port"))
    least, most = _worker_counts(document, overrides, len(workers) + (pool.workers if pool else 0))
    ssh_config = own.get("ssh_config") and local_path(document, own["ssh_config"])
    spec = ClusterSpec(
        name=name,
        identity=f"{name}@{head_name}:{port_text}",
        head=head,
        head_name=head_name,
        workers=tuple(workers),
        min_workers=least,
        max_workers=min(most, len(workers)),
        pool=pool and replace(pool, workers=max(0, most - len(workers))),
        environment=None,
        storage=storage,
        tls=own.get("tls", False),
        gpus=own.get("gpus", "free"),
        keep_alive=own.get("keep_alive", False) and not overrides.hosts,
        on_event=own.get("on_event"),
        ray_port=int(port_text) if port_text.isdecimal() else None,
        ports=ports,
        waived=frozenset({*own.get("waive", ()), *overrides.waive}),
        auth_mode=data.get("auth_mode"),
        mounts=mounts,
        synced_files=tuple(data.get("cluster_synced_files", ())),
        rsync_exclude=tuple(data.get("rsync_exclude", ())),
        rsync_filter=tuple(data.get("rsync_filter", ())),
        no_restart=data.get("no_restart", False),
        ssh=SshOptions(own.get("transport", "auto"), ssh_config),
        retry=RetryPolicy(**own.get("retry", {})),
        timeouts=Timeouts(**own.get("timeouts", {})),
        watch=WatchPolicy(**own.get("watch", {})),
        log_budget=own.get("log_budget_mb", DEFAULT_LOG_BUDGET_MB) * 1_000_000,
        warnings=fold(document.findings),
    )
    spec = replace(spec, data=read_data(document, spec, in_job=bool(overrides.hosts)))
    _refuse_errors(document)
    return with_environment(spec, environment, bool(overrides.hosts)) if environment else spec


def _refuse_errors(document: Document) -> None:
    if any(finding.severity == "error" for finding in document.findings):
        raise ConfigError(fold(document.findings))


def _mounts(document: Document) -> tuple[Mount, ...]:
    mounts = []
    for target, source in document.data.get("file_mounts", {}).items():
        if not source or not target or not target.isprintable():
            fix = "Write each as `path on the node: path here`."
            document.error(("file_mounts", target), "needs two paths", fix)
        mounts.append(Mount(local_path(document, source), target))
    return tuple(mounts)


def _pinned_ports(document: Document) -> range | None:
    if (text := document.settings.get("ports")) is None:
        return None
    match = re.fullmatch(r" *([0-9]{4,5}) *- *([0-9]{4,5}) *", text)
    ports = range(int(match[1]), int(match[2]) + 1) if match else range(0)
    if len(ports) < MIN_PINNED_PORTS or ports[0] < 1024 or ports[-1] > 65535:
        message = f"should be a range of {MIN_PINNED_PORTS} or more ports from 1024 to 65535"
        document.error(("provider", "sshcluster", "ports"), message, "For example: 20000-20999.")
    return ports


def _port_as_written(head: NodeSpec, workers: list[NodeSpec], setting: int | None) -> str:
    if call := commands.start_call(head.start):
        port = call.option("--port", "--redis-port")
        return port.value if port else "$" if call.has_hidden_flags else str(DEFAULT_PORT)
    joining = commands.start_call(workers[0].start) if workers else None
    address = joining.option("--address") if joining else None
    return str(setting or (address and hosts.split_address(address.value)[1]) or DEFAULT_PORT)


def _worker_counts(document: Document, overrides: Overrides, listed: int) -> tuple[int, int]:
    """Both default to the number of workers listed and are capped by it, as in Ray."""
    least = overrides.min_workers
    most = overrides.max_workers
    if most is None:
        most = document.data.get("max_workers", listed)
        if most < listed:
            effect = f"only {most} of the {listed} listed workers start"
            message = f"is {most}, so {effect if most else 'no worker starts'}"
            document.warn(("max_workers",), message, "Remove it to start them all.")
    if least is None:
        least = document.data.get("min_workers", listed)
    return min(least, most, listed), min(most, listed)


def _check_keep_alive(document: Document, nodes: list[NodeSpec]) -> None:
    own = document.settings
    key = ("provider", "sshcluster")
    if own.get("keep_alive") and any(node.container for node in nodes):
        fix = "A container does not outlast a reboot. Use `environment`, or `sshcluster watch`."
        document.error((*key, "keep_alive"), "cannot go with `docker`", fix)
    if own.get("on_event") and not own.get("keep_alive"):
        fix = "Set `keep_alive: true`. For a command on your own machine, use watch.on_event."
        document.error((*key, "on_event"), "is run by the head's keeper, and there is none", fix)


def _check_syntax(document: Document) -> None:
    for name, entries in document.data.items():
        for index, entry in enumerate(entries if name.endswith("_commands") else ()):
            if problem := shell_syntax.exceeded_limit(entry):
                document.error((name, index), problem, "Move it into a script under file_mounts.")
                raise ConfigError(fold(document.findings))
            if commands.hides_a_stop(entry):
                message = "this `ray stop` cannot be replaced, and will kill every Ray of this user"
                fix = "Remove it: sshcluster stops the old Ray itself."
                document.warn((name, index), message, fix)
            if not commands.read(entry)[0].well_formed:
                fix = "Check its quotes and brackets. It is run as written."
                document.warn((name, index), "does not parse as a bash command", fix)


def _check_start_commands(document: Document, node: NodeSpec) -> None:
    key = (f"{node.role}_start_ray_commands",)
    call = commands.start_call(node.start)
    if call is None:
        document.warn(
            key,
            "no `ray start` is in sight, so the checks of the environment, the versions and "
            "--address are skipped, and a `ray stop` inside a script still runs",
            "To have them, activate the environment and call `ray start` in this file.",
        )
        return
    if sum(bool(commands.start_calls(entry)) for entry in node.start) > 1:
        message = "starts Ray more than once, and a node with two raylets counts as failed"
        document.warn(key, message, "Keep one `ray start`.")
    for flag, fix in commands.RETIRED_FLAGS.items():
        if flag in call.flags:
            document.warn(key, f"Ray 2 has no {flag}, and will refuse it", fix)
    if node.role == "worker" and "--head" in call.flags:
        document.error(key, "a worker cannot start with --head", "Use --address=$RAY_HEAD_IP:6379.")
    port = call.option("--port") if node.role == "head" else None
    if port and port.literal and not hosts.is_port(port.value):
        document.error(key, f"--port={port.value} is no fixed port", "Choose one from 1 to 65535.")
