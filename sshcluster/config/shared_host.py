"""Start commands for a node that shares its machine with other people's jobs, and with our own."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

from sshcluster.base import paths, quoting
from sshcluster.base.model import STORE_RESOURCE, ClusterSpec, NodeSpec, PoolSpec
from sshcluster.config import commands

# The agent makes this folder for each job, and removes it.
_OWN_TEMP_DIR = '--temp-dir="$SSHCLUSTER_TEMP/ray"'
_OWN_SOCKETS = (
    '--raylet-socket-name="$SSHCLUSTER_TEMP/raylet"',
    '--plasma-store-socket-name="$SSHCLUSTER_TEMP/store"',
)
# Workers in one temp dir take the first free names for their sockets, so two that start together
# take the same ones. The trap is for a child that outlives the command with the file open.
_TAKE_TURNS = f"""exec 9>>{paths.START_LOCK}; trap 'flock -u 9' EXIT; flock 9\n"""
# Where the file asks for no memory, the agent may know the queue's default.
_GRANTED_MEMORY = "${SSHCLUSTER_MEMORY:+--memory=$((SSHCLUSTER_MEMORY * 7 / 10))}"
_ANY_PORTS = ("--min-worker-port=0", "--max-worker-port=0", "--dashboard-agent-listen-port=0")
# The dotfiles would undo what the batch script has set up, so the agent keeps that in a file.
_JOBS_ENVIRONMENT = 'source "$SSHCLUSTER_TEMP/environment"'
_OURS = ("OMP_NUM_THREADS", "PYTHONWARNINGS", "RAY_AUTH_MODE", "RAY_ADDRESS")


def in_slot(pool: PoolSpec, ray: tuple[int, ...]) -> NodeSpec:
    """The node that each of a pool's jobs is. `ray` is Ray's release, and empty if unknown."""
    flags = [f"--num-cpus={pool.cpus}", f"--num-gpus={pool.gpus}", *_ANY_PORTS]
    if pool.memory:
        store = int(pool.template.resources.get(STORE_RESOURCE, 0.3 * pool.memory))
        flags += [f"--object-store-memory={store}", f"--memory={pool.memory - store}"]
    else:
        flags.append(_GRANTED_MEMORY)
        if () < ray < (2, 38):  # it does not read the agent's variable
            flags.append("--object-store-memory=$RAY_DEFAULT_OBJECT_STORE_MAX_MEMORY_BYTES")
    # Before 2.55 a worker ignores --temp-dir, and from 2.48 its sockets cannot be named.
    names_sockets = () < ray < (2, 48)
    flags += _OWN_SOCKETS if names_sockets else [_OWN_TEMP_DIR]
    start = commands.with_flags(pool.template.start, flags, ())
    if not names_sockets and ray < (2, 55):
        start = tuple(_TAKE_TURNS + each if commands.start_calls(each) else each for each in start)
    return replace(pool.template, start=start)


def in_allocation(
    spec: ClusterSpec,
    shares: Mapping[str, tuple[int, int]],
    free_ports: Sequence[int],
    temp: str,
    flags: Sequence[str],
) -> ClusterSpec:
    """`shares` has each node's CPUs and GPUs. The user's flags overrule all but the head's port."""
    port, dashboard, *metrics = free_ports
    env = {"RAY_AUTH_TOKEN_PATH": f"{temp}/token"}
    if not spec.ports:
        names = ("DASHBOARD_METRIC_PORT", "AUTOSCALER_METRIC_PORT")
        env |= dict(zip(names, map(str, metrics), strict=True))

    def fitted(node: NodeSpec) -> NodeSpec:
        cpus, gpus = shares[node.name]
        defaults = [f"--num-cpus={cpus}", f"--num-gpus={gpus}", _OWN_TEMP_DIR]
        if not spec.ports:
            defaults += _ANY_PORTS
        final = [*map(quoting.quote, flags), f'--address="$RAY_HEAD_IP:{port}"']
        if node.role == "head":
            call = commands.start_call(node.start)
            if call and any("dashboard" in flag for flag in call.flags):
                defaults.append(f"--dashboard-port={dashboard}")
            else:
                defaults.append("--include-dashboard=false")
            final[-1] = f"--port={port}"
        start = commands.with_flags(node.start, defaults, final)
        own = {**env, **node.env}
        own["SSHCLUSTER_KEPT"] = f" {' '.join([*_OURS, *own])} "
        activate = "\n".join(filter(None, [_JOBS_ENVIRONMENT, node.activate]))
        return replace(node, start=start, env=own, activate=activate, shares_host=True)

    return replace(
        spec,
        identity=f"{spec.name}@{spec.head_name}:{port}",
        ray_port=port,
        head=fitted(spec.head),
        workers=tuple(map(fitted, spec.workers)),
        auth_mode=spec.auth_mode or "token",
    )
