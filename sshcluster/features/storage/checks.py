"""Can a node write to the storage that the head serves?"""

from collections.abc import Iterator, Mapping

from sshcluster.base import paths
from sshcluster.base.errors import HostError
from sshcluster.base.model import Finding
from sshcluster.cluster.checks.installation import release
from sshcluster.cluster.checks.node_facts import NodeFacts
from sshcluster.features.storage import variables as storage

OLDEST_PYARROW = (21,)  # the first that takes a URI of fsspec's


def check_client(node: NodeFacts) -> Iterator[Finding]:
    found = node.environment
    if not found.is_rays_python:
        return
    pyarrow = found.packages.get("pyarrow", "") if "fsspec" in found.packages else ""
    if release(found.python_version) < (3, 10):
        message = f"the storage's client needs Python 3.10, and this is {found.python_version}"
        yield node.error(
            "storage", message, "Use a newer Python, or a folder that the nodes share."
        )
    elif paths.in_home(paths.STORAGE_CLIENT) not in found.variables.get("PYTHONPATH", ""):
        message = "the start commands replace PYTHONPATH, which has the storage's client on it"
        yield node.error("storage", message, "Add to it instead: PYTHONPATH=FOLDER:$PYTHONPATH")
    elif release(pyarrow) < OLDEST_PYARROW:
        has = f"pyarrow {pyarrow}" if pyarrow else "no pyarrow or no fsspec"
        message = f"it has {has}, so Tune and Train cannot use the storage"
        yield node.warning("storage", message, "Add `ray[tune]` and `pyarrow>=21` to its packages.")


def unwritable(cause: str, variables: Mapping[str, str], is_head: bool) -> HostError:
    fix = f"Check that {variables.get(storage.PATH)} is mounted there, and has room."
    if (url := variables.get(storage.URL)) and is_head:
        fix = "Check that the folder named by `storage` can be written, and that its disk has room."
    elif url:
        port = url.rpartition(":")[2]
        fix = f"Allow TCP to port {port} on the head, and check that the folder's disk has room."
    return HostError("storage", f"it cannot write to the storage: {cause}", fix)
