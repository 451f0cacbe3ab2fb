"""Makes a job's folder on the head."""

import tarfile
import tempfile
from collections.abc import Collection
from functools import partial
from pathlib import Path

from sshcluster.base import quoting, threads
from sshcluster.base.errors import HostError
from sshcluster.base.events import ignore
from sshcluster.base.scripts import Scripts
from sshcluster.cluster.engine.node import Node
from sshcluster.cluster.facts.raylet import beside_raylet
from sshcluster.cluster.observe.judge import Observation
from sshcluster.features.jobs.dispatcher.rank import REQUEST, SENT
from sshcluster.features.jobs.project.request import Request
from sshcluster.features.jobs.records import CHANGES, folder_of
from sshcluster.remote.command import StreamedCommand
from sshcluster.remote.shell import clean_lines

_SCRIPTS = Scripts(__file__)
_FIX = "Make room in the head's home, and check its permissions."


def ship_job(
    head: Node, seen: Observation, job: str, request: Request, logins: Collection[str]
) -> None:
    """As one archive, since the folder is new, and rsync takes longer to start than this to run."""
    script = beside_raylet(
        seen.raylets[0], _SCRIPTS, "unpack_job.py", quoting.quote(folder_of(job))
    )
    said = bytearray()
    with (
        tempfile.TemporaryDirectory(prefix="sshcluster-") as copy,
        tempfile.TemporaryFile() as file,
    ):
        request.pack(Path(copy), job, logins)
        with tarfile.open(fileobj=file, mode="w:gz", compresslevel=1) as archive:
            for path in Path(copy).iterdir():
                archive.add(path, path.name, filter=_without_owner)
        file.seek(0)
        chunks = iter(partial(file.read, 1 << 20), b"")
        send = partial(StreamedCommand(head.ray_shell(), script).run, ignore, said.extend, chunks)
        try:
            status = threads.within(head.timeouts.setup, send)
        except TimeoutError:
            message = f"sending the project took over {head.timeouts.setup:g} s"
            raise HostError("job", message, "Raise provider.sshcluster.timeouts.setup.") from None
    if status:
        raise HostError("job", "its folder cannot be written", _FIX, clean_lines(said)[-1:])


def _without_owner(member: tarfile.TarInfo) -> tarfile.TarInfo:
    member.uid = member.gid = 0
    member.uname = member.gname = ""
    return member


def copy_job(head: Node, earlier: str, job: str) -> None:
    """What was shipped, without what the earlier job has written."""
    source, target = (quoting.quote_path(folder_of(each)) for each in (earlier, job))
    names = f"{REQUEST} {SENT} {CHANGES} .sshcluster-variables .sshcluster-modules"
    script = f"""cd {source} && mkdir -m 700 {target} || exit
        for name in {names}; do [ ! -e $name ] || cp -a --reflink=auto $name {target} || exit; done
        cd {target}/{SENT} && mv {quoting.join(f".sshcluster-{each}" for each in (earlier, job))}"""
    if (result := head.ray_shell().run(script, head.timeouts.setup)).status:
        raise HostError("job", f"{folder_of(earlier)} cannot be copied", _FIX, result.lines[-2:])
