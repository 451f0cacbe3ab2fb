"""GPUs, logind and the clock."""

from collections.abc import Iterator, Sequence

from sshcluster.checks.subject import Subject, is_true
from sshcluster.model import Finding

MAX_SKEW_SECONDS = 5


def check_gpus(node: Subject) -> Iterator[Finding]:
    machine, stated = node.machine, node.stated("GPU")
    visible = node.environment.variables.get("CUDA_VISIBLE_DEVICES")
    allowed = None if visible is None else len([each for each in visible.split(",") if each])
    if machine.gpu_error and stated != 0:
        fix = "Reboot or repair the driver; pass --num-gpus=0 to go without."
        yield node.warning("gpus", f"nvidia-smi fails ({machine.gpu_error})", fix)
    if stated and allowed is not None and stated > allowed:
        message = f"Ray is told of {stated} GPUs, but CUDA_VISIBLE_DEVICES lists {allowed}"
        yield node.error("gpus", message, f"Pass --num-gpus={allowed}, or unset that variable.")
    elif stated and not machine.gpu_error and stated > (machine.gpus or 0):
        found = (
            "there is no nvidia-smi" if machine.gpus is None else f"nvidia-smi lists {machine.gpus}"
        )
        fix = (
            f"Pass --num-gpus={machine.gpus or 0}, or waive this check if they are of another make."
        )
        yield node.warning("gpus", f"Ray is told of {stated} GPUs, but {found}", fix)


def check_joined_gpus(node: Subject, in_ray: float) -> Iterator[Finding]:
    chosen = node.stated("GPU") is not None or "CUDA_VISIBLE_DEVICES" in node.environment.variables
    if not chosen and node.machine.gpus and node.machine.gpus != in_ray:
        message = f"nvidia-smi lists {node.machine.gpus} GPUs, but Ray found {in_ray:g}"
        yield node.warning("gpus", message, f"Pass --num-gpus={node.machine.gpus}.")


def check_logind(node: Subject) -> Iterator[Finding]:
    settings = node.machine.logind
    user, only = settings.get("user"), settings.get("KillOnlyUsers", "").split()
    kills = user in only if only else is_true(settings.get("KillUserProcesses", ""))
    if kills and user not in settings.get("KillExcludeUsers", "root").split():
        fix = (
            f"Add KillExcludeUsers={user} to /etc/systemd/logind.conf, and restart systemd-logind."
        )
        yield node.error("logind", "logind would kill Ray as soon as we log out", fix)
    elif is_true(settings.get("RemoveIPC", "")) and not is_true(settings["linger"]):
        message = "logind is set to remove this user's shared memory at logout (RemoveIPC)"
        yield node.warning("logind", message, f"Run `loginctl enable-linger {user}` there.")


def check_clock(node: Subject, head: Subject) -> Iterator[Finding]:
    (earliest, latest), (heads_earliest, heads_latest) = node.host.clock, head.host.clock
    ahead, behind = earliest - heads_latest, heads_earliest - latest
    if max(ahead, behind) > MAX_SKEW_SECONDS:
        skew = f"{ahead:.0f} s ahead of" if ahead > 0 else f"{behind:.0f} s behind"
        message = (
            f"its clock is {skew} the head's; within {MAX_SKEW_SECONDS} s keeps logs and "
            "timelines in order"
        )
        yield node.warning("clock", message, "Run `sudo timedatectl set-ntp true` on both.")


def check_neighbours(
    host: str, others: Sequence[str], name: str, is_replaced: bool
) -> Iterator[Finding]:
    """`others` are the Ray clusters that run where this one's would, and are not this one."""
    for other in others:
        if is_replaced:
            message = f"another Ray cluster ({other}) runs in the container that would be replaced"
            yield Finding(
                "other-cluster", "error", (host,), message, "Choose another container_name."
            )
        elif other.rpartition("@")[0] == name:
            message = f"a cluster of the same name, with another head or port, runs here ({other})"
            fix = "If that is this cluster before an edit, pass --all-ray. If not, rename one."
            yield Finding("other-cluster", "warning", (host,), message, fix)
