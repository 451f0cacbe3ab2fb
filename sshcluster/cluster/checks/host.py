"""GPUs, logind, what starts at boot, and the clock."""

from collections.abc import Container, Iterator, Sequence

from sshcluster.base.model import Finding
from sshcluster.cluster.checks.node_facts import NodeFacts, is_true

MAX_SKEW_SECONDS = 5


def check_gpus(node: NodeFacts) -> Iterator[Finding]:
    machine = node.machine
    stated = node.stated("GPU")
    # Beside an NVIDIA card, AMD's is most likely the CPU's own graphics.
    is_amd = machine.amd_gpus and not machine.gpus
    cards = machine.amd_gpus if is_amd else machine.gpus or 0
    variable = "HIP_VISIBLE_DEVICES" if is_amd else "CUDA_VISIBLE_DEVICES"
    visible = node.environment.variables.get(variable)
    allowed = None if visible is None else len([each for each in visible.split(",") if each])
    if machine.gpu_error and stated != 0:
        otherwise = "waive this check to use AMD's GPUs" if is_amd else "pass --num-gpus=0"
        fix = f"Reboot or repair the driver, or {otherwise}."
        yield node.warning("gpus", f"nvidia-smi fails ({machine.gpu_error})", fix)
    if stated and allowed is not None and stated > allowed:
        message = f"Ray is told of {stated} GPUs, but {variable} lists {allowed}"
        yield node.error("gpus", message, f"Pass --num-gpus={allowed}, or unset that variable.")
    elif machine.mig_devices:
        yield from _check_mig(node, cards, allowed)
    elif stated and not machine.gpu_error and stated > cards:
        found = f"it has {cards} of AMD's" if is_amd else f"nvidia-smi lists {cards}"
        fix = f"Pass --num-gpus={cards}, or waive this check if they are of another make."
        message = f"Ray is told of {stated} GPUs, but {found if cards else 'none was found'}"
        yield node.warning("gpus", message, fix)


def _check_mig(node: NodeFacts, cards: int, allowed: int | None) -> Iterator[Finding]:
    """Ray counts whole cards, and can hand a task a slice only by its UUID."""
    stated = node.stated("GPU")
    devices = node.machine.mig_devices
    message = f"MIG makes {devices} devices of its GPUs, and Ray sees only the {cards} whole ones"
    if allowed is None and (devices if stated is None else stated) > cards:
        fix = f"Pass --num-gpus={devices}, with their UUIDs in CUDA_VISIBLE_DEVICES."
        yield node.warning("gpus", message, fix)
    elif allowed and stated is None and allowed > cards:
        yield node.warning("gpus", message, f"Pass --num-gpus={allowed}.")


def check_joined_gpus(
    node: NodeFacts, in_ray: float, variables: Container[str]
) -> Iterator[Finding]:
    chosen = node.stated("GPU") is not None or "CUDA_VISIBLE_DEVICES" in variables
    if not chosen and node.machine.gpus and node.machine.gpus != in_ray:
        message = f"nvidia-smi lists {node.machine.gpus} GPUs, but Ray found {in_ray:g}"
        yield node.warning("gpus", message, f"Pass --num-gpus={node.machine.gpus}.")


def check_logind(node: NodeFacts) -> Iterator[Finding]:
    logind = node.host.logind
    if logind is None or node.engine == "docker":  # a container of docker's is its daemon's child
        return
    user = logind.user
    settings = logind.settings
    linger = f"Run `loginctl enable-linger {user}` there."
    only = settings.get("KillOnlyUsers", "").split()
    kills = user in only if only else is_true(settings.get("KillUserProcesses", ""))
    if node.engine == "podman":
        if user != "root" and not logind.lingers:
            yield node.error("logind", "logind would end podman's container at logout", linger)
    elif kills and user not in settings.get("KillExcludeUsers", "root").split():
        fix = (
            f"Add KillExcludeUsers={user} to /etc/systemd/logind.conf, and restart systemd-logind."
        )
        yield node.error("logind", "logind would kill Ray as soon as we log out", fix)
    elif is_true(settings.get("RemoveIPC", "")) and not logind.lingers:
        message = "logind is set to remove this user's shared memory at logout (RemoveIPC)"
        yield node.warning("logind", message, linger)


def check_clock(node: NodeFacts, head: NodeFacts) -> Iterator[Finding]:
    (earliest, latest) = node.host.clock
    (heads_earliest, heads_latest) = head.host.clock
    ahead = earliest - heads_latest
    behind = heads_earliest - latest
    if max(ahead, behind) > MAX_SKEW_SECONDS:
        skew = f"{ahead:.0f} s ahead of" if ahead > 0 else f"{behind:.0f} s behind"
        message = f"its clock is {skew} the head's, which puts logs and timelines out of order"
        yield node.warning("clock", message, "Run `sudo timedatectl set-ntp true` on both.")


def check_neighbours(
    host: str, others: Sequence[str], name: str, is_replaced: bool
) -> Iterator[Finding]:
    """`others` are the Ray clusters that run where this one's would, and are not this one."""
    for other in others:
        if is_replaced:
            message = f"another Ray cluster ({other}) runs in the container that would be replaced"
            fix = "Choose another container_name."
            yield Finding("other-cluster", "error", (host,), message, fix)
        elif other.rpartition("@")[0] == name:
            message = f"a cluster of the same name, with another head or port, runs here ({other})"
            fix = "If that is this cluster before an edit, pass --all-ray. If not, rename one."
            yield Finding("other-cluster", "warning", (host,), message, fix)
