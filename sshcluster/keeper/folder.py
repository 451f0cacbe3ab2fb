"""What a keeper writes in its folder, which is its working folder. A full disk must not stop it."""

import contextlib
import json
import os
import sys
import time
import traceback
from collections.abc import Iterator
from pathlib import Path

from sshcluster.base.errors import HostError

_KEPT_RESTARTS = 200
_LOG_BYTES = 500_000


def read(name: str) -> str:
    with contextlib.suppress(OSError):
        return Path(name).read_text().strip()
    return ""


def write(name: str, text: str) -> None:
    if read(name) != text or not os.path.exists(name):
        with contextlib.suppress(OSError):
            with open(f"{name}~", "w") as file:
                file.write(text)
                file.flush()
                os.fsync(file.fileno())
            os.replace(f"{name}~", name)


def log(text: str) -> None:
    with contextlib.suppress(OSError):
        if os.path.getsize("log") > _LOG_BYTES:
            Path("log").write_bytes(Path("log").read_bytes()[-_LOG_BYTES // 2 :])
        sys.stderr.write(f"{time.strftime('%F %T')} {text[-5000:]}\n")


def note_restart(cause: str) -> None:
    log(f"restarted: {cause}")
    restarts = [*json.loads(read("restarts") or "[]"), [time.time(), cause]]
    write("restarts", json.dumps(restarts[-_KEPT_RESTARTS:]))


@contextlib.contextmanager
def logging_errors() -> Iterator[None]:
    """Nobody is there to start a keeper's work again, so no failure may end it."""
    try:
        yield
    except HostError as error:
        log("\n".join([error.message, *error.output]))
    except Exception:
        log(traceback.format_exc())
