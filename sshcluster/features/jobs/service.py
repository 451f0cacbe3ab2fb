"""The dispatcher, as a service beside the head's Ray. A cluster has it from its first job on."""

import base64
import io
import zipfile
from functools import cache
from pathlib import Path

from sshcluster.base import paths, quoting
from sshcluster.base.digest import digest
from sshcluster.base.scripts import Scripts
from sshcluster.cluster.observe import ownership
from sshcluster.cluster.observe.judge import Observation
from sshcluster.cluster.services import Service
from sshcluster.features.jobs.records import BOOT

_SCRIPTS = Scripts(__file__)
DISPATCHER = "queue"  # the name of its process, its log and its check


def queue_note(cluster: str) -> str:
    """The name of an empty file in the state folder, which says that jobs have been submitted."""
    return f"queue-{digest(cluster)}"


def dispatcher(head: Observation, cluster: str, keeper: str) -> Service:
    raylet = head.raylets[0]
    session = min(ownership.sessions([raylet]))
    first = quoting.join([session, cluster, paths.JOBS, f"{paths.STATE}/{keeper}", raylet.pid])
    addresses = quoting.join([raylet.option("--gcs-address"), head.address])
    return Service(
        DISPATCHER,
        "the jobs' dispatcher",
        _SCRIPTS.text("start_dispatcher.py"),
        arguments=f'{first} "$(boot)" {addresses}',
        prelude=BOOT + quoting.exports({"SSHCLUSTER_CODE": _code()}),
        listens=False,
    )


@cache
def _code() -> str:
    here = Path(__file__).parent
    top = here.parents[2]
    with zipfile.ZipFile(packed := io.BytesIO(), "w", zipfile.ZIP_DEFLATED) as archive:
        for package in (here, *here.parents[:2]):
            archive.writestr(f"{package.relative_to(top)}/__init__.py", "")
        for file in (here / "history.py", *here.glob("dispatcher/*.py")):
            archive.writestr(str(file.relative_to(top)), file.read_bytes())
    return base64.b64encode(packed.getvalue()).decode()
