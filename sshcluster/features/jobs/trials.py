"""How a job's Tune trials ended. Tune only logs their errors, and lets the script exit with 0."""

import re
from dataclasses import dataclass

from sshcluster.base import quoting
from sshcluster.base.errors import UnknownError
from sshcluster.remote.shell import Shell

_ATTEMPT = "sshcluster: attempt "
_INCOMPLETE = "Trials did not complete: "
_STATUS = "Trial status: "  # as in "Trial status: 2 ERROR | 1 TERMINATED"; not with verbose=0
_READING_SECONDS = 120


@dataclass(frozen=True)
class Trials:
    errored: int
    have_all_failed: bool  # False where Tune has not said


def read_trials(shell: Shell, folder: str) -> Trials:
    pattern = quoting.quote(rf"{_ATTEMPT}[0-9]+$|{_INCOMPLETE}\[.*]|{_STATUS}[0-9A-Z |]+")
    log = quoting.quote_path(f"{folder}/output.log")
    found = shell.ask(f"[ ! -e {log} ] || LC_ALL=C grep -aEo {pattern} {log}", _READING_SECONDS)
    if found.status > 1:
        fix = "Check that file's permissions."
        raise UnknownError("job", f"{folder}/output.log cannot be read", fix, found.lines[-2:])
    last_attempt = "\n".join(found.lines).rpartition(_ATTEMPT)[2]
    lists = re.findall(f"{_INCOMPLETE}(.*)", last_attempt)
    states = " ".join(re.findall(f"{_STATUS}(.*)", last_attempt)).split()
    errored = sum(1 + names.count(",") for names in lists)
    return Trials(errored, bool(errored) and "ERROR" in states and "TERMINATED" not in states)
