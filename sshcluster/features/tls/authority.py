"""A cluster's authority, which is a secret on the head, and each node's files from it."""

import secrets
from collections.abc import Mapping

from sshcluster.base import paths, quoting, script_output
from sshcluster.base.credential import Credential
from sshcluster.base.digest import digest
from sshcluster.base.errors import HostError
from sshcluster.cluster.engine.node import Node
from sshcluster.remote.shell import Shell


def cluster_secret(head: Node) -> str:
    """It is made once, so that a worker that was off during an `up` is still let in."""
    name = f"authority-{digest(head.cluster.identity)}"
    script = f"""umask 077; mkdir -p {paths.NOTES} && cd {paths.NOTES} || exit
        if [ ! -s {name} ]; then
            printf %s {secrets.token_hex(32)} >{name}.$$ &&
                {{ sync {name}.$$ || :; }} && mv {name}.$$ {name}
            rm -f {name}.$$
        fi
        printf '\\0secret:%s\\0' "$(<{name})" """
    result = head.host.ask(script)
    if not (secret := dict(script_output.records(result.output)).get("secret")):
        raise _unwritable(result.lines)
    head.reporter.secrets.add(secret)
    return secret


def files_of(credential: Credential) -> dict[str, str]:
    return {f"{name}.pem": text for name, text in credential._asdict().items()}


def place_files(shell: Shell, secret: str, holder: str, files: Mapping[str, str]) -> str:
    """Returns their folder. A holder's key never changes, so a running Ray is not disturbed."""
    folder = f"{paths.NOTES}/tls-{digest(secret, length=12)}/{digest(holder, length=8)}"
    steps = ["umask 077", f"mkdir -p {folder}", f"cd {folder}"]
    for name, text in files.items():
        draft = f"{name}.{secrets.token_hex(4)}"
        steps += [
            f"printf %s {quoting.quote(text)} >{draft}",
            f"{{ sync {draft} || :; }}",
            f"mv {draft} {name}",
        ]
    result = shell.ask(" && ".join([*steps, """printf '\\0folder:%s\\0' "$PWD" """]))
    if not (placed := dict(script_output.records(result.output)).get("folder")):
        raise _unwritable(result.lines)
    return placed


def _unwritable(said: list[str]) -> HostError:
    fix = "Make room in the home folder, and check that folder's permissions."
    return HostError("state", f"a key for TLS cannot be kept in {paths.STATE}", fix, said[-2:])
