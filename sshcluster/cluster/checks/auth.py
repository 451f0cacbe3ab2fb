"""Will the nodes accept each other, and nobody else?"""

import ipaddress
from collections.abc import Iterator
from dataclasses import replace

from sshcluster.base.model import Finding
from sshcluster.cluster.checks.installation import release
from sshcluster.cluster.checks.node_facts import NodeFacts
from sshcluster.cluster.facts.ray_environment import Environment
from sshcluster.config.hosts import is_address

_FIRST_WITH_TOKENS = (2, 52)
_FIRST_WITH_TOKENS_BY_DEFAULT = (2, 61)


def _mode(environment: Environment) -> str:
    version = release(environment.ray_version or "")
    if not environment.knows_tokens:
        return "disabled"
    default = "token" if version >= _FIRST_WITH_TOKENS_BY_DEFAULT else "disabled"
    return environment.variables.get("RAY_AUTH_MODE", "").lower() or default


def check_open(node: NodeFacts, head: NodeFacts | None) -> Iterator[Finding]:
    """Only the file can allow a Ray that lets anyone in. `head` is None on the head itself."""
    own = node.environment
    if node.auth_mode == "disabled" or not own.ray_version or _mode(own) != "disabled":
        return
    if head and head.environment.ray_version and _mode(head.environment) != "disabled":
        return  # other checks report that its mode differs from the head's
    yield replace(open_cluster(node.name, own.ray_version), severity="error")


def check_agreement(node: NodeFacts, head_node: NodeFacts) -> Iterator[Finding]:
    own = node.environment
    head = head_node.environment
    mode = _mode(own)
    heads_mode = _mode(head)
    differ = own.token and head.token and own.token != head.token
    if own.ray_version == head.ray_version and mode != heads_mode:
        message = f"its auth mode is {mode}, and the head's is {heads_mode}"
        fix = "Take RAY_AUTH_MODE out of the commands and dotfiles, and set auth_mode."
        yield node.error("auth-mode", message, fix)
    # We can supply a token, but not overrule one that the user's environment chooses.
    elif mode != "disabled" and own.picks_own_token and differ:
        message = "RAY_AUTH_TOKEN or RAY_AUTH_TOKEN_PATH gives it a token that is not the head's"
        fix = "Unset that variable on this host, or give it the head's token."
        yield node.error("token", message, fix)
    if bool(own.tls) != bool(head.tls):
        message = f"TLS is {'on here and off' if own.tls else 'off here and on'} on the head"
        yield node.error("tls", message, "Set RAY_USE_TLS alike on every node.")


def check_tls_files(node: NodeFacts) -> Iterator[Finding]:
    for variable, problem in node.environment.tls.items():
        if problem:
            path = node.environment.variables.get(variable)
            message = f"RAY_USE_TLS is on, but {variable}{f' ({path})' if path else ''} {problem}"
            fix = f"Point {variable} at a current, readable file, or correct this host's clock."
            yield node.error("tls", message, fix)


def check_certificate(node: NodeFacts, address: str) -> Iterator[Finding]:
    """`address` is this node's IP address, or the head's name in a worker's --address."""
    if node.environment.certificate_names is None:
        return
    names = {_canonical(name) for name in node.environment.certificate_names}
    path = node.environment.variables.get("RAY_TLS_SERVER_CERT")

    def fix(name: str) -> str:
        kind = "IP" if is_address(name) else "DNS"
        return f"Issue {path} again, with {kind}:{name} in its subjectAltName."

    wanted = _canonical(address)
    by_wildcard = not is_address(address) and f"*.{wanted.partition('.')[2]}" in names
    if wanted not in names and not by_wildcard:
        message = f"its TLS certificate lacks {address}, which Ray connects to"
        yield node.error("tls", message, fix(address))
    if not names & {"127.0.0.1", "::1"}:  # tasks run without it
        message = "its TLS certificate lacks 127.0.0.1, which Ray's metrics and Ray Client use"
        yield node.warning("tls", message, fix("127.0.0.1"))


def _canonical(name: str) -> str:
    return str(ipaddress.ip_address(name)) if is_address(name) else name.lower().rstrip(".")


def open_cluster(host: str, version: str) -> Finding:
    """A warning, for a Ray that is running already."""
    can_check_tokens = release(version) >= _FIRST_WITH_TOKENS
    message = (
        f"Ray {version} checks no token, so anyone who can reach its ports can run code as you"
    )
    remedy = "Set `auth_mode: token`" if can_check_tokens else "Upgrade Ray"
    fix = (
        f"{remedy}, or keep the ports behind a firewall and say so with `auth_mode: disabled` "
        "in the cluster file."
    )
    return Finding("open-cluster", "warning", (host,), message, fix)
