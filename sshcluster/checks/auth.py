"""Will the nodes accept each other, and nobody else?"""

from collections.abc import Iterator

from sshcluster.checks.environment import release
from sshcluster.model import Finding
from sshcluster.probes.environment import Environment

_FIRST_WITH_TOKENS = (2, 52)


def check_token(host: str, worker: Environment, head: Environment) -> Iterator[Finding]:
    """We can supply a token, but not overrule one that the user's environment chooses."""
    in_use = worker.knows_tokens and worker.variables.get("RAY_AUTH_MODE") != "disabled"
    if (
        in_use
        and worker.picks_own_token
        and worker.token
        and head.token not in (None, worker.token)
    ):
        message = "RAY_AUTH_TOKEN or RAY_AUTH_TOKEN_PATH gives it a token that is not the head's"
        fix = "Unset that variable on this host, or give it the head's token."
        yield Finding("token", "error", (host,), message, fix)


def open_cluster(host: str, version: str) -> Finding:
    can_check_tokens = release(version) >= _FIRST_WITH_TOKENS
    message = (
        f"Ray {version} checks no token, so anyone who can reach its ports can run code as you"
    )
    remedy = "Set `auth_mode: token`" if can_check_tokens else "Upgrade Ray"
    fix = f"{remedy}, or keep the ports behind a firewall and say so with `auth_mode: disabled`."
    return Finding("open-cluster", "warning", (host,), message, fix)
