"""What this machine keeps of its downloads and builds. The user may delete all of it."""

import contextlib
import os
import shutil
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

_KEPT = 4
_ABANDONED_SECONDS = 86400


def cache_folder() -> Path:
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache", "sshcluster").resolve()


@contextlib.contextmanager
def scratch_folder() -> Iterator[Path]:
    """Beside the caches, so that their files can be linked into it and need not be copied."""
    cache_folder().mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(prefix="scratch-", dir=cache_folder()) as name:
        yield Path(name)


def mark_as_used(entry: Path) -> None:
    with contextlib.suppress(OSError):
        os.utime(entry)


def keep(draft: Path, entry: Path) -> None:
    """Moves a finished folder into the cache. The least recently used ones beside it go."""
    entry.parent.mkdir(parents=True, exist_ok=True)
    if not entry.exists():  # another command may have been quicker
        draft.rename(entry)
    mark_as_used(entry)
    with contextlib.suppress(OSError):
        old = sorted(entry.parent.iterdir(), key=os.path.getmtime)[:-_KEPT]
        for scratch in cache_folder().glob("scratch-*"):  # of a command that was killed
            old += [scratch] if time.time() - scratch.stat().st_mtime > _ABANDONED_SECONDS else []
        for folder in old:
            shutil.rmtree(folder)
