"""Which workers may join. The head's keeper says so in Ray's store, and a worker's asks there."""

import json
import os
from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any

from sshcluster.base import quoting, script_output
from sshcluster.base.errors import TransientError
from sshcluster.features.data.catch_up import catch_up
from sshcluster.features.keep_alive.folder import OUT_OF_DATE, KeeperSettings
from sshcluster.keeper import folder
from sshcluster.remote.shell import Shell

_ASKING_SECONDS = 45


def publish(
    settings: KeeperSettings, shell: Shell, dismissed: Sequence[str], data: Mapping[str, Any]
) -> None:
    folder.write("data-offer", json.dumps(data))  # it may be too long for a variable
    told = {
        "SSHCLUSTER_DISMISSED": " ".join(dismissed),
        "SSHCLUSTER_DATA_OFFER": os.path.abspath("data-offer"),
    }
    _exchange(settings, shell, quoting.exports(told))


def refusal(settings: KeeperSettings, shell: Shell) -> str | None:
    """Why this worker must not join, if it must not. Otherwise it now has its data."""
    answer = _exchange(settings, shell)
    host = settings.recipe.host
    if host in answer["dismissed"]:
        return "it has left the file, or was taken out"
    if answer["generation"] != settings.generation:
        return OUT_OF_DATE
    trust = (settings.head_address, settings.credential, settings.data_owner)
    catch_up(answer["data"], host, *trust, partial(folder.write, "state"))
    return None


def _exchange(settings: KeeperSettings, shell: Shell, prelude: str = "") -> dict[str, Any]:
    result = shell.run(prelude + settings.admission_script, _ASKING_SECONDS)
    if "generation" not in (answer := script_output.answer(result.lines)):
        raise TransientError("ray", "the head does not answer", "", result.lines[-5:])
    return answer
