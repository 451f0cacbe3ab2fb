"""Reads what a script on a node has answered, among whatever else was printed."""

import contextlib
import json
from collections.abc import Iterable, Iterator
from typing import Any

from sshcluster.base.errors import UnknownError

ANSWER = "sshcluster-answer "


@contextlib.contextmanager
def reading(what: str) -> Iterator[None]:
    """Makes a parse error retryable: another program's output may have got into the answer."""
    try:
        yield
    except (ValueError, LookupError, TypeError, OverflowError) as error:
        fix = "Run this again. If it recurs, see that no login file prints in the background."
        said = [f"{type(error).__name__}: {error}"[:200]]
        raise UnknownError("probe", f"its answer about {what} cannot be read", fix, said) from error


def answer(lines: Iterable[str]) -> dict[str, Any]:
    """The Python probes' JSON answers among whatever else was printed, merged."""
    merged: dict[str, Any] = {}
    for line in lines:
        if ANSWER in line:
            merged |= json.JSONDecoder().raw_decode(line.partition(ANSWER)[2])[0]
    return merged


def records(output: bytes) -> list[tuple[str, str]]:
    """A bash probe's answer: `key:value` records, with NULs to part them from stray output."""
    parts = (record.decode(errors="replace").partition(":") for record in output.split(b"\0"))
    return [(key, value) for key, colon, value in parts if colon]


def clock(answer: Iterable[tuple[str, str]]) -> int | None:
    """The `now` among these records. It is empty on a host that had no room to run `date`."""
    return next((int(value) for key, value in answer if key == "now" and value.isdecimal()), None)
