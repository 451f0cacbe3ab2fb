"""Can a node run a keeper, and start it at boot?"""

from collections.abc import Iterator

from sshcluster.base.model import Finding
from sshcluster.cluster.checks.installation import release
from sshcluster.cluster.facts.ray_environment import Environment


def check_keeper(host: str, service: str, found: Environment | None) -> Iterator[Finding]:
    if not service:
        message = "nothing can start its keeper at boot: this user has no lingering and no cron"
        fix = "Run `loginctl enable-linger` there, or have cron installed and allowed for the user."
        yield Finding("keep-alive", "error", (host,), message, fix)
    if found and release(found.python_version) < (3, 10):
        message = f"its keeper needs Python 3.10, and Ray's is {found.python_version}"
        yield Finding("keep-alive", "error", (host,), message, "Use a newer Python there.")
