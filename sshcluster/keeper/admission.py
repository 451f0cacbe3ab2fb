"""Which workers may join. The head's keeper says so in Ray's store, and a worker's asks there."""

from collections.abc import Sequence
from typing import Any

from sshcluster.base import quoting, script_output
from sshcluster.base.errors import TransientError
from sshcluster.features.keep_alive.folder import OUT_OF_DATE, KeeperSettings
from sshcluster.remote.shell import Shell

_ASKING_SECONDS = 45


def publish(settings: KeeperSettings, shell: Shell, dismissed: Sequence[str]) -> None:
    _exchange(settings, shell, quoting.exports({"SSHCLUSTER_DISMISSED": " ".join(dismissed)}))


def refusal(settings: KeeperSettings, shell: Shell) -> str | None:
    """Why this worker must not join, if it must not."""
    answer = _exchange(settings, shell)
    if settings.recipe.host in answer["dismissed"]:
        return "it has left the file, or was taken out"
    return None if answer["generation"] == settings.generation else OUT_OF_DATE


def _exchange(settings: KeeperSettings, shell: Shell, prelude: str = "") -> dict[str, Any]:
    result = shell.run(prelude + settings.admission_script, _ASKING_SECONDS)
    if "generation" not in (answer := script_output.answer(result.lines)):
        raise TransientError("ray", "the head does not answer", "", result.lines[-5:])
    return answer
