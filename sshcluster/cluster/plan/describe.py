"""A plan in words, for --dry-run."""

from collections.abc import Sequence

from sshcluster.base import quoting
from sshcluster.base.model import ClusterSpec, NodeSpec
from sshcluster.cluster.observe import ownership
from sshcluster.cluster.plan.actions import Action, Plan
from sshcluster.cluster.plan.quota import N


def describe_setup(spec: ClusterSpec, node: NodeSpec, skip_setup: bool) -> list[str]:
    setup = () if skip_setup else (*node.initialization, *node.setup)
    lines = [f"copy {mount.source} to {mount.target}" for mount in spec.mounts]
    return lines + [f"unless done already: {quoting.without_tokens(entry)}" for entry in setup]


def describe_action(plan: Plan[N], node: N, all_ray: bool, starts: Sequence[str] = ()) -> list[str]:
    action = plan.actions[node]
    seen = plan.seen[node]
    reason = plan.reason(node)
    if action is Action.KEEP:
        return ["keep it as it is"]
    if action is Action.LEAVE:
        return [f"leave it alone: {reason}"]
    processes = ownership.all_ray(seen.snapshot) if all_ray else seen.ours
    daemons = [str(process) for process in processes if process.name in ownership.DAEMONS]
    among = f", among them {' and '.join(daemons)}" if daemons else ""
    stop = f"end {len(processes)} Ray processes{among} ({reason})"
    runs = (
        f"run: {quoting.without_tokens(command)}" for command in starts if action is not Action.STOP
    )
    return [stop if processes else "nothing to stop", *runs]
