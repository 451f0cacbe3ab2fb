"""A lock of format 1 may hold other packages than the user's files mean. This finds out, once."""

from dataclasses import replace

from sshcluster.base.digest import digest
from sshcluster.base.errors import HostError
from sshcluster.features.environment import indexes
from sshcluster.features.environment.cache import cache_folder
from sshcluster.features.environment.lock import Lock
from sshcluster.features.environment.resolve import Resolution, resolve
from sshcluster.features.environment.tools import Tools

_MOST_NAMES = 8


def recheck(tools: Tools, old: Lock) -> Resolution | None:
    """None if the lock was made for these inputs, and is right."""
    inputs = tools.inputs
    is_for_these = old.is_for(inputs)
    found_right = cache_folder() / "right-locks" / digest(old.text, tools.platform.cuda)
    suspects = _maybe_passed_over(old)
    is_doubtful = suspects or inputs.conda or inputs.project.poetry or indexes.pip_flag("no-index")
    if is_for_these and (found_right.exists() or not is_doubtful):
        return None
    try:
        newest = resolve(tools, old, suspects).lock.packages if suspects else []
        wrong = {each["name"] for each in newest if "wheels" not in each} & suspects
        found = resolve(tools, old, wrong)
    except HostError as error:
        if is_for_these and error.check == "index":  # it still serves, and the next `up` asks again
            return None
        raise
    if found.lock.name != old.name:
        cause = "was made by an older sshcluster, and is renewed"
        note = (f"the lock {cause}: {_changes(old, found.lock)}", "Commit the new one.")
        return replace(found, notes=[note, *found.notes])
    if not is_for_these:
        return found
    found_right.parent.mkdir(parents=True, exist_ok=True)
    found_right.touch()
    return None


def _maybe_passed_over(lock: Lock) -> set[str]:
    """Format 1 shunned a source archive with wheels for Windows alone, and took an older version.

    That left a plain wheel with no source archive, from an index that has some.
    """
    if not any("sdist" in each for each in lock.packages):
        return set()
    return {
        each["name"]
        for each in lock.packages
        if "sdist" not in each and "-none-any.whl" in str(each.get("wheels"))
    }


def _changes(old: Lock, new: Lock) -> str:
    before, after = _builds(old), _builds(new)
    changes = [
        f"{n} {before[n]} becomes {after[n]}"
        for n in before
        if after.get(n, before[n]) != before[n]
    ]
    changes += (f"{name} goes" for name in before if name not in after)
    changes += (f"{name} comes" for name in after if name not in before)
    if len(changes) > _MOST_NAMES:
        changes[_MOST_NAMES:] = [f"and {len(changes) - _MOST_NAMES} more"]
    return ", ".join(changes) or "the same versions, with other files"


def _builds(lock: Lock) -> dict[str, str]:
    conda = {each["name"]: f"{each['version']} {each['build']}" for each in lock.conda}
    return conda | {
        each["name"]: each.get("vcs", {}).get("commit-id", "")[:8] or each.get("version", "")
        for each in lock.packages
    }
