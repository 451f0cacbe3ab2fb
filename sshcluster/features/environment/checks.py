"""Can one environment serve every node, is there room for it, and does Ray run in it?"""

from collections.abc import Iterator

from sshcluster.base.errors import HostError
from sshcluster.base.model import Finding
from sshcluster.cluster.facts.host import HostFacts
from sshcluster.cluster.facts.ray_environment import Environment

CPUS = ("x86_64", "aarch64")  # that Ray has wheels for
OLDEST_GLIBC = (2, 17)


def require_platform(facts: HostFacts, heads_cpu: str) -> None:
    glibc = ".".join(map(str, facts.glibc))
    if facts.cpu not in CPUS:
        message = f"its CPU is {facts.cpu or 'unknown'}, and Ray is built for {' and '.join(CPUS)}"
        fix = "Take it out of the file."
    elif heads_cpu in CPUS and facts.cpu != heads_cpu:
        message = f"its CPU is {facts.cpu} and the head's is {heads_cpu}"
        fix = "One environment runs on one kind of CPU. Make a cluster of each kind."
    elif facts.glibc < OLDEST_GLIBC:
        found = f"glibc {glibc}" if glibc else "not glibc"
        message = f"its C library is {found}, and Python and Ray need glibc 2.17 or later"
        fix = "Install a newer Linux there, or take it out of the file."
    else:
        return
    raise HostError("platform", message, fix)


def check_use(host: str, found: Environment, name: str) -> Iterator[Finding]:
    if f"/{name}/bin/" not in found.python:
        message = f"the start commands run Ray with {found.python}, and not in the environment"
        fix = "Remove what they activate, and call a bare `ray start`."
        yield Finding("environment", "error", (host,), message, fix)
