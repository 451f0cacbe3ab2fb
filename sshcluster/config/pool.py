"""`provider.sshcluster.scheduler`: workers that come from a queue."""

import re
from dataclasses import replace

from sshcluster.base.amounts import bytes_of
from sshcluster.base.model import STORE_RESOURCE, PoolSpec
from sshcluster.config import hosts
from sshcluster.config.document import Document
from sshcluster.config.nodes import parsed, unlisted_worker

_KEY = ("provider", "sshcluster", "scheduler")
_SMALLEST_MEMORY = 300 << 20
_LONGEST_OVERLAP = 1800


def seconds_of(text: str) -> int | None:
    """Parses [D-]H:MM:SS. A bare `30` is refused: the two schedulers read it differently."""
    match = re.fullmatch(r"(?:([0-9]{1,4})-)?([0-9]{1,5}):([0-5][0-9]):([0-5][0-9])", text.strip())
    if not match:
        return None
    days, hours, minutes, seconds = (int(part or 0) for part in match.groups())
    return ((days * 24 + hours) * 60 + minutes) * 60 + seconds


def slurm_cluster(pool: PoolSpec) -> str:
    """The value of the last --clusters among the directives, or nothing."""
    option = r"""(?:^|\s)(?:-M\s*|--clusters?[=\s]+)["']?([^\s"']+)"""
    return "".join(re.findall(option, " ".join(pool.directives))[-1:])


def read_pool(document: Document) -> PoolSpec | None:
    """Only meaningful if the document has no errors afterwards."""
    own = document.data.get("provider", {}).get("sshcluster", {})
    section = dict(own.get("scheduler", {}))
    if not {"type", "workers", "walltime"} <= section.keys():
        return None
    times = {key: seconds_of(section.pop(key)) for key in ("walltime", "overlap") if key in section}
    for key in (key for key, seconds in times.items() if not seconds):
        document.error((*_KEY, key), "is no length of time", "Write it as [DAYS-]HH:MM:SS.")
    walltime = times["walltime"] or 0
    overlap = times.get("overlap") or min(walltime // 4, _LONGEST_OVERLAP)
    if 0 < walltime <= overlap:
        document.error((*_KEY, "overlap"), "is not shorter than walltime", "Shorten it.")
    memory = bytes_of(section["memory"]) if "memory" in section else 0
    if "memory" in section and (memory or 0) < _SMALLEST_MEMORY:
        document.error((*_KEY, "memory"), "is not a size of 300M or more", "For example: 4G.")
    written = section.get("directives", ())
    directives = tuple(re.sub(r"^#(SBATCH|\$) *", "", line.strip()) for line in written)
    for index, line in enumerate(directives):
        if not (line.startswith("-") and line.isprintable()):
            fix = "Give one line of options in each entry, such as --account=lab."
            document.error((*_KEY, "directives", index), "is not an option", fix)
    template = unlisted_worker(document)
    if memory and template.resources.get(STORE_RESOURCE, 0) >= memory:
        message = 'is no more than the object_store_memory under hosts."*"'
        document.error((*_KEY, "memory"), message, "Raise it, or make the store smaller.")
    if "ports" in own or template.container:
        what = "`ports`" if "ports" in own else "`docker`"
        document.error(
            _KEY, f"cannot go with {what}: jobs share machines", "Remove one of the two."
        )
    name = section.pop("submit_host", None)
    login = name and parsed(document, (*_KEY, "submit_host"), hosts.parse_login, name)
    if not name and document.data.get("worker_setup_commands"):
        message = "the queue's workers share the head's home, and do not run these"
        document.warn(("worker_setup_commands",), message, "Move them to setup_commands.")
    section |= {"walltime": walltime, "memory": memory or 0, "directives": directives}
    pool = PoolSpec(
        **section,
        overlap=overlap,
        template=replace(template, initialization=(), setup=(), shares_host=True),
        submit_host=unlisted_worker(document, login) if login else None,
    )
    if pool.type == "slurm" and re.search(",|^all$", slurm_cluster(pool)):
        message = "name several clusters, whose job ids can clash; of a list, the first is used"
        document.warn((*_KEY, "directives"), message, "Give --clusters one name.")
    return pool
